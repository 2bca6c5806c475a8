"""The app on real samples, with the real job."""

import re
import subprocess
import sys

import psutil
import pytest

import qinspect
from benchmarks.terminal import Terminal
from qinspect.analysis.study.opening import resolve
from qinspect.model.request import Request
from tests.tui.driver import MEDIUM, running


def test_in_a_pseudo_terminal_without_colour():
    with Terminal(NO_COLOR="1") as terminal:
        terminal.wait_for("This model is broken")
        terminal.wait_for("top-1")
        terminal.press("s")
        terminal.wait_for("strict: ON")
        colours = re.findall(rb"[34]8;2;(\d+);(\d+);(\d+)", terminal.output)
        assert all(red == green == blue for red, green, blue in colours)
        terminal.press("q")
        terminal.settle(30)
        assert terminal.process.wait(30) == 0 and b"\x1b[?1049l" in terminal.output


def test_the_settings_apply_as_in_check(tmp_path):
    settings = tmp_path / "qinspect.toml"
    settings.write_text('select = ["axis-mismatch"]')
    with Terminal("sample:digits-cnn-broken", "--config", settings) as terminal:
        terminal.wait_for("PASSED")
        assert b"FAILED" not in terminal.output


def test_ctrl_c_leaves_no_process():
    with Terminal("sample:digits-cnn") as terminal:
        terminal.wait_for("quantized tensors")
        children = psutil.Process(terminal.process.pid).children()
        terminal.press("\x03")
        terminal.settle(30)
        terminal.process.wait(30)
        psutil.wait_procs(children, 60)
        assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]


def test_the_app_loads_no_heavy_library():
    script = "import sys, qinspect.tui; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "textual" in loaded and not loaded & {"numba", "onnx", "onnxruntime", "openvino", "matplotlib"}


async def test_a_what_if_is_checked_and_saved(tmp_path):
    async with running(size=MEDIUM, request=Request("sample:digits-cnn-clipped")) as user:
        await user.press("w right c")
        await user.wait()
        predicted, measured = re.search(r"SQNR \S+ dB → (\S+) dB.*measured (\S+) dB", user.pane("effect")).groups()
        assert float(predicted) == pytest.approx(float(measured), abs=0.5) and float(measured) > 40
        await user.press("ctrl+s")
        await user.type(str(tmp_path / "edited.onnx"))
        await user.wait()
    saved = qinspect.inspect(tmp_path / "edited.onnx", measure=False)
    assert next(tensor.range for tensor in saved.tensors if tensor.name == "pixels") == pytest.approx((0, 1))


async def test_without_inputs_the_repaired_model_is_exported_at_once(tmp_path):
    sample = resolve(Request("sample:digits-cnn-broken"))
    async with running(size=MEDIUM, request=Request(sample.model, sample.reference)) as user:
        await user.press("ctrl+r")
        await user.type(str(tmp_path / "fixed.onnx"))
        await user.wait()
        assert "Repair" in user.screen and "fc2.weight" in user.screen
    assert qinspect.inspect(tmp_path / "fixed.onnx", measure=False).passed
