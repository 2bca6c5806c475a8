import re

import numpy as np
import pytest
from msgspec import structs

from qinspect.model.findings import Finding
from qinspect.model.measurements import Channels, Histograms
from qinspect.rules import catalogue
from qinspect.tui.main_screen import MainScreen
from qinspect.tui.pane import Pane, View
from qinspect_kernels.histogram import Histogram
from tests.tui import results
from tests.tui.driver import LARGE, MEDIUM, SMALL, running, send_key


def listed(user):
    return re.findall(r"conv\.weight|relu|pixels|logits", user.pane("tensors"))


def selected(user):
    return re.search(r"› \W* ?(\S+)", user.pane("tensors"))[1]


async def test_the_overview_says_what_is_wrong_and_what_to_do():
    async with running(results.broken()) as user:
        for text in "This model is broken", "50.0%", "FAILED", "the scale is NaN", "check the weights":
            assert text in user.screen
        await user.press("down")
        assert "What to do: widen the range" in user.pane("why")
        await user.press("e")
        assert catalogue()["heavy-clipping"].summary[:40] in user.screen
        await user.press("escape enter")
        assert listed(user) == ["relu"] and "1 of 4 · heavy-clipping" in user.screen
        await user.press("escape")
        assert len(listed(user)) == 4 and selected(user) == "relu"


async def test_a_sound_model_opens_on_its_depth_chart_whose_cursor_jumps():
    async with running(results.of_tensors(results.measured("a", 0, 40.0), results.measured("b", 1, 25.0))) as user:
        assert "No fault found" in user.screen and "● local SQNR" in user.screen
        assert "ACCURACY NOT MEASURED" in user.lines[0]
        await user.press("right")
        assert "b · local 25.0 dB · accumulated 22.0 dB" in user.screen
        await user.press("left enter")
        assert selected(user) == "a"


async def test_strict_mode_shows_which_tensors_are_refused_and_turns_off_again():
    async with running(results.broken()) as user:
        assert "strict: off" in user.screen
        await user.press("s")
        assert "strict: ON" in user.screen and "Strict mode refuses conv.weight" in user.screen
        await user.press("2")
        assert re.search(r"⊘ conv.weight REFUSED – ", user.pane("tensors"))
        assert "channel 2 has scale nan" in user.pane("values")
        await user.press("s")
        assert "REFUSED" not in user.screen and "30.0 dB" in user.pane("tensors") and "█" in user.pane("values")


async def test_search_filter_and_sort():
    async with running(results.broken(), MEDIUM) as user:
        await user.press("2 slash G e m")
        assert listed(user) == ["logits"]
        await user.press("q s")
        assert "No tensor matches" in user.screen and "strict: off" in user.screen
        await user.press("escape f")
        await user.choose("weights")
        assert listed(user) == ["conv.weight"]
        await user.press("f")
        await user.choose("warnings")
        assert listed(user) == ["relu"]
        await user.press("escape o")
        await user.choose("SQNR")
        assert listed(user) == ["relu", "conv.weight", "pixels", "logits"]
        await user.click("SQNR↓")
        assert listed(user) == ["pixels", "conv.weight", "relu", "logits"], "what was not measured stays last"
        await user.press("o")
        await user.choose("depth")
        assert listed(user) == ["pixels", "conv.weight", "relu", "logits"] and "depth↓" in user.screen


async def test_neighbours_and_copying_a_name():
    async with running(results.broken()) as user:
        await user.press("2 c")
        assert selected(user) == "relu"
        await user.press("p enter y")
        assert selected(user) == user.app.clipboard == "pixels"
        await user.press("p")
        await user.sees("has no quantized")


async def test_a_large_terminal_shows_every_figure_with_its_guide():
    async with running(results.broken(), LARGE) as user:
        await user.press("2 down")
        details = user.pane("details")
        for text in "scale 0.01", "[-1.28, 1.27]", "[-3.9, 3.1]", "[-7.5, 9.25]", "12.5% under xnnpack", "19 of 32":
            assert text in details
        assert "input" in user.pane("values") and "output" in user.pane("values") and "┊" in user.pane("values")
        assert "19 bits spare" in user.pane("sums") and "bits to spare" in user.pane("sums")
        assert "half a step" in user.pane("error") and "staircase" in user.pane("transfer")
        await user.press("end")
        assert "Values: synthetic" in user.screen


async def test_zoom_pan_log_heights_and_the_cursor():
    spike = Histogram(np.array([-1.0, 0.5, 0.5, 3.0]), np.array([100, 9000, 900]))
    histograms = Histograms(source="inputs", unit="real", range=(-1.28, 1.27), input=spike, output=None, error=None)
    async with running(results.of_tensors(results.tensor("a", 0, histograms=histograms))) as user:
        await user.press("2 enter")
        logarithmic = user.screen.count("█")
        await user.press("l")
        assert "linear counts" in user.screen and user.screen.count("█") < logarithmic / 3
        await user.press("right")
        low, high, share = map(float, re.search(r"(\S+) to (\S+) · input \S+ \((\S+)%", user.screen).groups())
        assert low <= 0.5 <= high and 90 <= share < 91
        assert "┴" not in user.screen
        await user.press("plus plus plus plus")
        assert user.screen.count("┴") > 15, "the levels show once they can be told apart"
        zoomed = user.lines[-4]
        await user.press("full_stop")
        assert user.lines[-4] != zoomed
        await user.press("0")
        assert "┴" not in user.screen
        await user.pilot.hover(offset=(70, 10))
        await user.settle()
        assert "(outside)" in user.screen


async def test_drilling_into_a_channel():
    async with running(results.broken()) as user:
        await user.press("2 enter")
        await user.click("Channels")
        await user.press("right")
        assert "channel 2 [-3, 3] 43.0 dB" in user.screen, "the cursor starts on the flagged channel"
        await user.press("right enter")
        assert "synthetic, ch. 3" in user.screen
        await user.press("left_square_bracket")
        assert "Channel 3" in user.screen and "scale 0.04" in user.pane("details")
        await user.press("escape escape")
        assert "Channel 3" not in user.screen and selected(user) == "conv.weight"


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_the_heat_map_starts_on_the_worst_weight_and_jumps(size):
    async with running(results.checkpoint(90), size) as user:
        await user.press("4")
        assert "SQNR, dB" in user.screen and "blk.17.ffn_down.weight · Q4_0 · 9 " in user.screen
        await user.press("right up enter")
        assert selected(user) == "blk.18.attn_q.weight"
        await user.press("right_square_bracket")
        assert "entropy 3.75" in user.screen


async def test_storage_figures_do_not_make_a_model_a_checkpoint():
    checkpoint = results.checkpoint(1)
    async with running(checkpoint, LARGE) as user:
        assert not user.app.main.shown.has_graph
    network = results.of_tensors(checkpoint.tensors[0], results.measured("relu", 1, 38.0))
    async with running(network, LARGE) as user:
        assert user.app.main.shown.has_graph
        await user.press("2")
        assert "─ Codes" in user.screen and "─ Transfer" not in user.screen
        await user.press("down")
        assert "─ Transfer" in user.screen and "─ Codes" not in user.screen


async def test_two_builds_side_by_side():
    new = results.broken()
    before = results.measured(
        "relu", 2, 38.0, parameters=(results.parameter("scale", 0.03), new.tensors[1].parameters[1])
    )
    old = structs.replace(new, model="old.onnx", findings=new.findings[:1], tensors=(new.tensors[0], before))
    async with running(new, other=old) as user:
        assert "old.onnx → net.onnx" in user.screen and "New: heavy-clipping" in user.screen
        assert "SQNR 38.0 dB → 11.0 dB" in user.screen and "scale 0.03 → 0.01" in user.screen
        assert "█" in user.pane("old") and "█" in user.pane("new")
        await user.press("down")
        assert "only in the new build" in user.screen
        await user.press("d")
        assert "a fifth of the values clip" in user.screen


async def test_help_lists_every_key_and_the_palette_runs_commands():
    async with running(results.broken(), LARGE) as user:
        await user.press("question_mark")
        assert all(binding.tooltip in user.screen for binding in MainScreen.BINDINGS)
        await user.press("end")
        await user.sees("SQNR is signal over error")
        await user.press("escape ctrl+p")
        await user.type("no such command")
        await user.type("STRICT turn")
        await user.sees("strict: ON")
        dark = user.app.export_screenshot()
        await user.press("ctrl+p q i n down enter")
        assert user.app.theme == "qinspect-light"
        assert "#11151d" in dark and "#11151d" not in user.app.export_screenshot()


async def test_the_mouse_reaches_tabs_rows_and_strict_mode():
    async with running(results.broken()) as user:
        await user.click("heavy-clipping", times=2)
        assert selected(user) == "relu"
        await user.click("1 Overview")
        await user.click("strict: off")
        assert "Strict mode refuses" in user.screen
        await user.click("? Help")
        await user.sees("Everywhere")


async def test_fifty_thousand_tensors():
    one = results.tensor("", 0)
    tensors = (structs.replace(one, name=f"layer{depth}", depth=depth) for depth in range(50_000))
    async with running(results.of_tensors(*tensors)) as user:
        await user.press("2 end")
        assert selected(user) == "layer49999"
        await user.press("slash")
        await user.type("layer31415")
        assert selected(user) == "layer31415" and "1 of 50,000" in user.screen
        await user.press("escape")
        assert selected(user) == "layer31415"


@pytest.mark.parametrize(
    "name", ["x[/y] [bold]w[/] [@click=app.quit]z", "a\x1b[2J\nb\u202e", "重み\U0001f600 $primary"]
)
async def test_names_stay_text(name):
    shown = name.replace("\x1b", "\\x1b").replace("\n", "\\n").replace("\u202e", "\\u202e")
    tensor = results.measured(name, 0, 5.0, severity="error", invalid=name, op=name, producers=(name, "b"), gap=name)
    finding = Finding(name, "error", (name,), (), name, name)
    result = results.of_tensors(tensor, results.tensor("b", 1), findings=(finding,), model=name, target=name)
    async with running(result, LARGE, other=results.of_tensors(results.tensor(name, 0, shape=name))) as user:
        for keys in "5", "1 tab tab right", "enter", "y", "s", "p":
            await user.press(keys)
            assert shown in user.screen and not {"\x1b", "\u202e"} & set(user.screen)


async def test_a_figure_that_fails_says_so_in_its_pane(monkeypatch):
    monkeypatch.setattr("qinspect.analysis.results.probe.probe", lambda *_: 1 / 0)
    async with running(results.broken()) as user:
        send_key(user.app, "2")
        await user.settle()
        send_key(user.app, "end")
        await user.sees("ZeroDivisionError")
        await user.press("up")
        assert "█" in user.pane("values")


async def test_extreme_figures_draw_at_any_size():
    def odd(depth, value):
        edges = np.sort(np.nan_to_num([0.0, value], posinf=3.4e38))
        one = Histogram(edges, np.array([depth]))
        return results.measured(
            f"t{depth}", depth, value, range=(-value, value), proved=(-np.inf, np.inf), axis=0,
            parameters=(results.parameter("scale", value, value), results.parameter("zero_point", 0)),
            histograms=Histograms(source="file", unit="real", range=(-value, value), input=one, output=one, error=one),
            channels=Channels(axis=0, minimum=np.full(2, -value), maximum=np.full(2, value), sqnr_db=np.full(2, value)),
        )  # fmt: skip

    values = np.nan, np.inf, 0.0, 1e-45, -1.0, 1.33e36, 3.4e38
    async with running(results.of_tensors(*(odd(*pair) for pair in enumerate(values))), LARGE) as user:
        await user.press("right plus 2")
        for depth in range(len(values)):
            for chart in user.app.main.view.query("Chart"):
                chart.action_zoom(0.5)
            await user.settle()
            assert selected(user) == f"t{depth}" and "Quantizer" in user.screen
            await user.press("down")
        for size in (20, 6), (1, 1), (45, 15), SMALL:
            await user.pilot.resize_terminal(*size)
            await user.settle()
            await user.press("1 2")
        assert "q Quit" in user.screen and "Values" in user.screen


async def test_long_names_keep_their_mark_and_what_tells_them_apart():
    name = "/encoder/layer.{}/attention/self/{}/projection/MatMul_output_0".format
    tensors = [
        results.measured(name(n, part), 0, -104.7, severity="error") for n in (1, 11) for part in ("key", "query")
    ]
    async with running(results.of_tensors(*tensors)) as user:
        await user.press("2")
        rows = re.findall(r"✖ \S*layer\.(\d+)\S*(key|query)\S* -104\.7 dB", user.pane("tensors"))
        assert rows == [("1", "key"), ("1", "query"), ("11", "key"), ("11", "query")]


async def test_even_levels_draw_level_and_a_spike_stays_in_its_bin():
    counts = np.zeros(511)
    counts[::2], counts[256] = 100, 100_000
    levels = Histogram(np.repeat(np.arange(-128, 128) * 0.01, 2), counts)
    histograms = Histograms(source="inputs", unit="real", range=(-1.28, 1.27), input=None, output=levels, error=None)
    async with running(results.of_tensors(results.tensor("a", 0, histograms=histograms))) as user:
        await user.press("2 enter")
        rows = [line[14:-8] for line in user.lines[3:19]]
        assert rows[0].count("█") == rows[4].count("█") == 1
        assert all(len(set(row[:20])) == 1 for row in rows)


async def test_the_title_and_the_causes_tell_a_known_error_from_a_new_one():
    error, warning = results.broken().findings
    findings = structs.replace(error, known=True), warning
    async with running(structs.replace(results.broken(), findings=findings)) as user:
        assert "▲ PASSED, WITH DOUBTS" in user.lines[0]
        assert "✖ known non-finite-range" in user.pane("causes") and "✖ known error" in user.pane("why")


async def test_gaps_beyond_the_first_fifty_are_counted():
    tensors = (results.tensor(f"t{depth}", depth, gap=f"reason {depth}") for depth in range(53))
    async with running(results.of_tensors(*tensors), (200, 200)) as user:
        assert "reason 49 Gap And 3 more." in user.pane("basis")


async def test_help_has_the_keys_of_every_view_and_pane():
    def tooltips(widget):
        own = vars(widget).get("BINDINGS", ())
        return {binding.tooltip for binding in own}.union(*map(tooltips, widget.__subclasses__()))

    async with running(results.broken()) as user:
        await user.press("question_mark")
        assert tooltips(Pane) | tooltips(View) <= {line.text for line in user.app.screen.lines if line.text}
