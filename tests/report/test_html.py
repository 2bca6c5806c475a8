"""The HTML report, used in a real browser as a teammate would use it."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from msgspec import structs

from qinspect.model.measurements import OutputResult
from qinspect.report.export import write_report
from qinspect.wording import printable
from tests.report import made, made_text, test_pictures
from tests.report.browser import chromium_page

ROWS = "#tensors tbody td:first-child a"
FAULTY = "/layer.3/attention/MatMul_3"
A4_PIXELS = 703
"""186 mm, which is what the margins leave."""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with chromium_page(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    """Opens an inspection's report. Whatever the test then does, the page must stay quiet and offline."""

    def opened(inspection, address="", *, all_histograms=False, **screen):
        write_report(inspection, tmp_path / "report.html", all_histograms=all_histograms)
        browser.open(tmp_path / "report.html", address, **screen)
        return browser

    yield opened
    assert not browser.seen("Log.entryAdded", "Runtime.exceptionThrown", "Page.javascriptDialogOpening")
    addresses = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [address.split(":")[0] for address in addresses if not address.startswith("data:")] == ["file"]


def sees_card(page, title):
    page.wait(f"viewer.open && document.querySelector('#viewed h3 a').textContent == {json.dumps(title)}")


def filtered(page, control, value):
    page.run(f"byId('{control}').value = {json.dumps(value)}; byId('{control}').dispatchEvent(new Event('input'))")
    return page.texts(ROWS)


def test_any_row_opens_its_parameters_and_histograms(show):
    page = show(made.transformer())
    page.click("#tensors tbody tr:last-child td:last-child")
    sees_card(page, "/layer.11/ffn/Add")
    assert {"scale0.5", "zero point0", "local SQNR71.0 dB, on the inputs"} <= set(page.texts("#viewed .facts div"))
    assert page.texts("#viewed figure:has(svg text) strong")[:2] == ["Input and output", "Error"]
    scrolled = page.run("scrollY")
    page.press("Escape")
    page.wait("!viewer.open && !location.hash")
    assert page.run("scrollY") == scrolled > 0


def test_a_link_is_by_name_and_outlasts_a_rebuild(show):
    model = made.transformer()
    page = show(model)
    page.click("article.warning a")
    sees_card(page, FAULTY)
    link = page.run("location.hash")
    assert link == f"#tensor={FAULTY}"
    sees_card(show(structs.replace(model, tensors=model.tensors[::-1]), link), FAULTY)
    assert show(made.broken(), link).texts("#viewed h3") == [f"This report has no tensor named {FAULTY}"]


def test_the_broken_tensor_shows_its_finding_and_its_fault(show):
    page = show(made.masked(), "#tensor=scores")
    (text,) = page.texts("#viewed")
    assert "a mask set the range" in text and "leave it in float" in text
    assert "Most others lie in [-6, 6], and all become one number" in text
    assert "764.0 dB, of the sentinels only" in text and "cosine" not in text and "Ideally" not in text


def test_an_impact_is_a_share_of_the_loss_and_every_bar_shows(show):
    page = show(made.transformer())
    assert page.texts(".leaders li > :last-child")[:2] == ["99.90% of the loss", "<0.01% of the loss"]
    widths = page.run("[...document.querySelectorAll('.leaders .bar span')].map(bar => bar.offsetWidth)")
    assert len(widths) == 10 and min(widths) >= 2
    page.click(".leaders .bar")
    sees_card(page, FAULTY)
    assert "impact99.90% of the loss" in page.texts("#viewed .facts div") and "0.3334" not in page.texts("main")[0]


def test_only_measured_accuracy_earns_a_green_pass_and_worst_tensors(show):
    static = made.inspection(*(made.tensor(f"t{depth}", depth) for depth in range(9)))
    colour = "getComputedStyle(document.querySelector('header .badge')).backgroundColor"
    close = OutputResult(name="y", sqnr_db=40.0, cosine=1.0, max_error=0.0)
    page = show(structs.replace(static, outputs=(close,)))
    green = page.run(colour)
    assert page.texts("header .badge") == ["Passed"]
    page = show(static)
    assert page.texts("header .badge") == ["Accuracy not measured"] and page.run(colour) != green
    assert "Accuracy was not measured" in page.texts("header")[0] and "worst" not in page.texts("main")[0].lower()
    assert page.texts(".command") == ["qinspect report m.onnx --reference FLOAT_MODEL --inputs SAMPLES"]


def test_a_missed_limit_is_not_called_broken(show):
    missed = structs.replace(made.transformer(), findings=(made.finding("low-sqnr", "error", FAULTY),))
    assert "misses a limit" in show(missed).texts("h1")[0]


def test_the_filter_matches_names_labels_and_rules_but_no_figures(show):
    page = show(made.transformer())
    assert filtered(page, "find", "layer 3 attention") == ["layer.3/attention/query weight", FAULTY]
    assert page.texts("#tensors .alias") == ["onnx::MatMul_757"]
    assert filtered(page, "find", "layer.1 ffn") == ["/layer.1/ffn/Add"]
    assert filtered(page, "find", "ffn 10") == ["/layer.10/ffn/Add"]
    assert filtered(page, "find", "VALUES-zeroed") == [FAULTY]
    assert filtered(page, "find", "layer 757") == []
    assert filtered(page, "find", "45.0") == filtered(page, "find", "([") == []
    filtered(page, "find", "layer 3")
    assert filtered(page, "role", "activation") == [FAULTY, "/layer.3/ffn/Add"]
    assert filtered(page, "severity", "warning") == [FAULTY]
    assert page.texts("#count") == ["1 of 36 match “layer 3”, warning, activation"]


def test_a_heading_sorts_and_what_was_not_measured_comes_last(show):
    def sorted_by(title):
        page.click("#tensors th button", title)
        return page.texts(ROWS)

    page = show(made.broken())
    assert sorted_by("SQNR") == ["relu1", "logits", "pixels", "conv1.weight"]
    assert sorted_by("SQNR") == ["pixels", "logits", "relu1", "conv1.weight"]
    assert sorted_by("SQNR") == ["conv1.weight", "relu1", "logits", "pixels"]
    assert sorted_by("tensor") == ["conv1.weight", "logits", "pixels", "relu1"]


def test_a_sort_starts_from_the_top_and_back_restores_the_view(show):
    page = show(made.transformer(), "#find=layer", height=500)
    page.run("scrollBy(0, 600)")
    page.click("#tensors th button", "SQNR")
    assert 0 < page.run("byId('tensors').tBodies[0].getBoundingClientRect().top") < 300
    before = page.texts(ROWS)
    page.click(ROWS, before[20])
    sees_card(page, before[20])
    scrolled = page.run("scrollY")
    page.run("location.hash = '#op=Add'")
    page.wait("rows.length == 12")
    page.run("history.go(-2)")
    page.wait(f"rows.length == 36 && !viewer.open && scrollY == {scrolled}")
    assert page.texts(ROWS) == before
    assert page.run("[byId('find').value, location.hash]") == ["layer", "#find=layer&sort=SQNR"]


def test_a_block_and_an_operator_lead_to_their_rows(show):
    page = show(made.transformer())
    assert page.texts("#by-block tr:nth-child(4) td")[:4] == ["layer.3", "warning", "3", "99.90%"]
    page.click("#by-block a", "layer.1")
    page.wait("rows.length == 3")
    assert page.texts(ROWS) == ["layer.1/attention/query weight", "/layer.1/attention/MatMul_3", "/layer.1/ffn/Add"]
    assert 0 < page.run("byId('tensors').getBoundingClientRect().top") < 300
    page.run("history.back()")
    page.wait("rows.length == 36")
    page.click("#by-op a", "Add")
    page.wait("rows.length == 12")
    page.click("#group")
    assert len(page.texts(ROWS)) == 36


def test_a_long_list_of_blocks_hides_no_fault(show):
    tensors = [made.tensor(f"t{at}", at, parameters=(), block=f"blk.{at}") for at in range(40)]
    tensors[-1] = structs.replace(tensors[-1], severity="error")
    assert show(made.inspection(*tensors)).texts("#by-block > .scrolls a")[-2:] == ["blk.14", "blk.39"]


def test_a_point_names_its_tensor_and_leads_to_it(show):
    page = show(made.transformer())
    x, y = page.run("""{
        const ring = document.querySelector(".plot path[style*='--warning']");
        ring.scrollIntoView({block: "center"});
        const box = ring.getBoundingClientRect();
        new Promise(requestAnimationFrame).then(() => [box.x + box.width / 2, box.y + box.height / 2 - 2])
    }""")
    page.point(x, y)
    page.wait("!tip.hidden")
    assert page.texts("#tip") == [f"{FAULTY}local SQNR 30.0 dB"]
    page.point(x, y, click=True)
    sees_card(page, FAULTY)


def test_the_graph_shows_each_error_and_is_walked_with_clicks_and_keys(show):
    page = show(made.transformer(), f"#tensor={FAULTY}")
    assert page.texts(".graph > div:nth-of-type(2) .name") == ["/layer.2/ffn/Add", "layer.3/attention/query weight"]
    assert page.texts(".graph [aria-current] .edge-error") == ["30.0 dB, 27.0 dB so far"]
    page.wait("document.querySelectorAll('.graph > svg path').length == 5")
    for key, title in (
        ("ArrowLeft", "/layer.2/ffn/Add"),
        ("ArrowDown", "layer.3/attention/query weight"),
        ("ArrowRight", FAULTY),
        ("j", "/layer.3/ffn/Add"),
    ):
        page.press(key)
        sees_card(page, title)
    page.click(".graph .name", "/layer.4/ffn/Add")
    sees_card(page, "/layer.4/ffn/Add")


OUT_OF_SIGHT = """[...document.querySelectorAll("main *, #viewed *")]
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 80))"""
LEAST_LABEL = """Math.min(...[...document.querySelectorAll(".plot text")]
    .map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""
MODELS = pytest.mark.parametrize("inspection", [made.transformer(), made_text.ranked()], ids=["network", "checkpoint"])


@MODELS
def test_a_phone_shows_all_of_it_with_names_beside_their_figures(show, inspection):
    page = show(inspection, f"#tensor={inspection.tensors[1].name}", width=390, dark=True)
    page.run("for (const details of document.querySelectorAll('details')) details.open = true")
    assert page.run("innerWidth") == 390 and page.run(OUT_OF_SIGHT) == []
    assert page.run(LEAST_LABEL) > 10
    label = "getComputedStyle(document.querySelector('#tensors td[data-label=SQNR]'), '::before').content"
    assert page.run(label) == '"SQNR "' and page.run("byId('tensors').tBodies[0].rows[0].offsetHeight") < 150


@MODELS
def test_a4_has_every_column_and_labels_that_can_be_read(show, inspection):
    page = show(inspection, width=A4_PIXELS)
    page.call("Emulation.setEmulatedMedia", media="print")
    page.run("dispatchEvent(new Event('beforeprint'))")
    assert page.run(OUT_OF_SIGHT) == [] and page.run(LEAST_LABEL) > 9
    assert page.run("[...document.querySelectorAll('#tensors th')].every(heading => heading.offsetWidth)")


def test_a_long_table_shows_its_start_but_prints_whole(show):
    page = show(made.inspection(*(made.tensor(f"t{index}", index, parameters=()) for index in range(300))))
    assert len(page.texts(ROWS)) == 100
    page.run("addEventListener('beforeprint', () => window.printedRows = shownRows())")
    assert len(re.findall(rb"/Type /Page\b", page.print_a4())) > 3
    assert page.run("[printedRows, shownRows()]") == [300, 100]
    page.click("#more")
    page.click(ROWS, "t299")
    sees_card(page, "t299")


def test_all_histograms_lays_out_every_card(show):
    assert len(show(made.transformer()).texts("main .tensor:has(svg text)")) == 3
    assert len(show(made.transformer(), all_histograms=True).texts("main .tensor:has(svg text)")) == 36


def test_a_stored_scale_has_a_card(show):
    page = show(made_text.ranked(), "#tensor=layers.0.k_scale")
    assert "clipped4.0%" in page.texts("#viewed .facts div") and page.texts("#viewed .plot svg")


@pytest.mark.parametrize("inspection", [test_pictures.EXTREMES, made_text.odd_runs()[-1], made.inspection()])
def test_odd_figures_give_no_odd_shapes(show, inspection):
    page = show(inspection, all_histograms=True)
    assert not re.search("NaN|undefined|Infinity", page.run("document.querySelector('main').innerHTML"))


def test_hostile_names_stay_text_and_their_links_work(show):
    page = show(made.hostile())
    names = [printable(name) for name in made.HOSTILE]
    assert page.texts(ROWS) == names
    for name in names:
        for links in (ROWS, "article.error > p > a"):  # the script makes the first, and the template the second
            page.click(links, name)
            sees_card(page, name)
            page.click("#close")
    assert page.run("document.querySelectorAll('script:not([type]), [onerror], img').length") == 1


def test_writing_it_imports_no_matplotlib():
    code = "import sys, qinspect.report.writers.html; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_commands_in_a_help_are_code(show):
    finding = structs.replace(made.finding("low-sqnr", "error", "a"), help="run `qinspect <b>fix</b>` first")
    page = show(made.inspection(made.tensor("a"), findings=(finding,)), "#tensor=a")
    assert page.texts("article .remedy code") == page.texts("#viewed .finding code") == ["qinspect <b>fix</b>"]
    assert not page.run("document.querySelector('main').textContent.includes('`')")
