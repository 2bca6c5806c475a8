"""A checkpoint in the written reports: its types, its order, and its run on text."""

import re

import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from msgspec import structs

from qinspect.model.checked import Checked
from qinspect.model.measurements import Accumulated
from qinspect.model.place import Place
from qinspect.report.content.heat_map import heat_maps
from qinspect.report.content.language import largest_falls, quoted, stream_sentences
from qinspect.report.content.order import order
from qinspect.report.plots.figures import place_plot
from qinspect.report.plots.model_plots import impact_plots, model_plots
from qinspect.report.writers import pages
from qinspect.report.writers.html import to_html
from qinspect.report.writers.markdown import to_markdown
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text, report_text
from tests.report import made, made_text
from tests.report.test_hostile_names import Page


@pytest.fixture(autouse=True)
def without_tensors_plots(monkeypatch):
    """They take most of the time, and have tests of their own."""
    monkeypatch.setattr(pages, "tensor_plots", lambda *_: [])
    monkeypatch.setattr(pages, "model_plots", lambda *_: [])


def in_text(inspection):
    return report_text(inspection, Style())


def rendered(inspection):
    return Page(MarkdownIt("commonmark").enable("table").render(to_markdown(inspection)))


def in_markdown(inspection):
    return "".join(rendered(inspection).texts)


def in_html(inspection):
    return "".join(Page(to_html(inspection)).texts)


def on_pages(inspection):
    """What the PDF and the PNG draw."""
    with pages.report_style():
        figure = pages._figure(pages._stack(*pages._summary(inspection, 4, 2), *pages._appendix(inspection)), 60)
    return " ".join(text.get_text() for text in figure.texts)


FACES = pytest.mark.parametrize("face", [in_text, in_markdown, in_html, on_pages])
MAKEUP = "3.7 MB, 4.0M weights at 7.38 bits (75.0% Q4_0, 25.0% float16)"


@FACES
def test_a_run_on_text(face):
    shown = face(made_text.ranked())
    for expected in (
        MAKEUP, "falls most in block 1, by 12.0 dB", "507 (105×), 508 (19×)", "“the cat sat on the”",
        "“ mat” 62.0% -> 12.5%", "“ sofa” 1.0% -> 40.0%", "layers.0.k_scale clips most: 4.0%", "share of KL", "33.3%",
    ):  # fmt: skip
        assert expected in shown
    assert "0.3334" not in shown and "--rank" not in shown


@FACES
def test_an_unranked_checkpoint_has_no_worst_tensors_and_no_known_accuracy(face):
    base = made_text.unranked()
    shown = face(structs.replace(base, tensors=base.tensors * 2))
    assert not re.search(r"(?i)\bworst\b", shown)
    assert "lowest SQNR first" in shown and "add --reference --inputs TEXT --rank" in shown
    assert "not run on text, so how much it has lost is unknown" in shown and MAKEUP in shown


def test_a_plain_check_gives_size_and_types():
    assert f"GGUF; {MAKEUP}; 6 quantized tensors, not run on text" in check_text(
        Checked((made_text.unranked(),)), Style()
    )


def test_the_order_is_named_for_what_decides_it():
    unmeasured = made.tensor("a", role="weight")
    assert order(made.broken()) == order(made_text.ranked()) == "worst first"
    assert order(made.inspection(unmeasured)) == "by position"
    assert order(made.inspection(unmeasured, format="safetensors")) == "by position"
    flagged = made.tensor("b", severity="warning", local=made.local(20.0))
    assert order(made.inspection(flagged, format="gguf")) == "by finding, then by SQNR"


def test_a_ranking_that_reaches_no_weight_changes_no_words():
    shown = in_text(structs.replace(made_text.ranked(), tensors=made_text.unranked().tensors * 2))
    assert "lowest SQNR first" in shown and "No weight could be ranked" in shown and "From one backward pass" in shown


def test_the_plots_of_a_ranking_count_in_per_cent():
    figure = Figure((8, 6))
    with pages.report_style():
        for plot in (model_plots(made_text.ranked())[0], *impact_plots(made_text.ranked())):
            place_plot(plot, figure, 0, 0, 8)
        figure.draw_without_rendering()
    heat, bars = figure.axes
    for labels in heat.child_axes[0].get_yticklabels(), bars.get_xticklabels():
        assert "40%" in [label.get_text() for label in labels]


def test_experts_add_up_their_shares_and_the_rest_is_named():
    ranked = made_text.ranked()
    first, second, third, *_ = ranked.tensors
    experts = [structs.replace(each, place=Place(0, "experts.up")) for each in (second, first)]
    shares, _ = heat_maps(structs.replace(ranked, tensors=(*experts, structs.replace(third, name="token_embd.weight"))))
    assert shares.cells == {(0, "experts.up"): (pytest.approx(0.8334), experts[1])}
    assert "token_embd.weight 10.0%" in shares.guide


def test_a_short_table_keeps_both_ends_and_the_largest_falls():
    blocks = tuple(made_text.block(number, sqnr_db) for number, sqnr_db in enumerate([30, 29, 20, 19.5, 15, 15.5]))
    assert [row.name for row in largest_falls(made_text.ranked(blocks=blocks).text, 4)] == ["0", "2", "4", "5"]


def test_quotes_spell_out_what_is_invisible_and_cut_no_escape_in_two():
    assert quoted("a\n\\n") == r"“a\n\\n”"
    assert quoted("ab\x1bc", 5) == "“ab…”"
    assert quoted("ab\x1bc", 5, keep_end=True) == r"“…\x1bc”"


def test_the_users_text_stays_text():
    hostile = made_text.hostile()
    lines = report_text(hostile, Style(), verbose=True).split("\n")
    assert all(line.isprintable() and not line.lstrip().startswith("::") and "##[" not in line for line in lines)
    assert max(map(len, lines)) < 300
    assert rendered(hostile).tags == rendered(made_text.ranked()).tags
    page = Page(to_html(hostile))
    assert page.tags == Page(to_html(made_text.ranked())).tags
    for shown in in_markdown(hostile), "".join(page.texts):
        assert all(quoted(text) in shown for text in made.HOSTILE)
    assert on_pages(hostile).isprintable()


@pytest.mark.parametrize("inspection", made_text.odd_runs())
def test_runs_with_absent_or_non_finite_figures(inspection):
    assert all("stream" in face(inspection) for face in (in_text, in_markdown, in_html))


def test_a_stream_that_is_lost_in_its_first_block_is_not_blamed_on_a_later_one():
    run = made_text.ranked().text
    first = structs.replace(run.blocks[0], accumulated=Accumulated(4.9, 0.8))
    assert "down to 4.9 dB after block 0" in stream_sentences(structs.replace(run, blocks=(first, *run.blocks[1:])))
