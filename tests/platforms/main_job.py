"""A user's main job, which `tests/platforms/run` runs on each platform. It is not part of `make test`."""

import gc
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

import qinspect
from qinspect.analysis import whatif
from qinspect.analysis.jobs.child import Child
from qinspect.files import mapped, scratch_folder
from qinspect.gate.baseline import model_key
from qinspect.model.request import Request
from qinspect_samples import samples
from tests.analysis.tasks import DescribeMachine
from tests.onnx_format.models import dense, dense_twin
from tests.tflite.models import cnn
from tests.tui.driver import MEDIUM, running

PLATFORM = os.environ.get("QINSPECT_PLATFORM")
QINSPECT = (sys.executable, "-m", "qinspect")
DATA = ("--reference", "float.onnx", "--inputs", "x*.npy", "--timeout", "3600")


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    """The current folder, with a sound model, a broken one, their float twin and inputs. No scratch folder may stay."""
    monkeypatch.chdir(tmp_path)
    dense_twin(tmp_path / "float.onnx", *dense(tmp_path / "good.onnx"))
    dense(tmp_path / "模型.onnx", sx=np.float32("nan"))
    for number, batch in enumerate(np.random.default_rng(0).normal(size=(2, 20, 8)).astype("f4")):
        np.save(f"x{number}.npy", batch)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    yield tmp_path
    assert not list(tmp_path.rglob(".qinspect-*"))


def run(*arguments, status=0):
    """What the command printed."""
    result = subprocess.run([*QINSPECT, *arguments], capture_output=True, encoding="utf-8")
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stdout


def test_child_processes_run_on_the_platform_under_test():
    with Child(DescribeMachine()) as child:
        [(system, machine, has_vnni)] = child.messages(None, 3600)
    assert (system, machine) == (sys.platform, platform.machine())
    assert (system == "win32") == (PLATFORM == "windows")
    assert (machine == "aarch64") == (PLATFORM == "arm64")
    assert not (has_vnni and PLATFORM == "no-vnni")


def test_check_and_its_baseline():
    printed = run("check", "good.onnx", "模型.onnx", "--write-baseline", "baseline.json")
    assert "模型.onnx" in printed
    assert "non-finite-range" in run("check", "模型.onnx", status=1)
    run("check", "模型.onnx", "--baseline", "baseline.json")


def test_report_with_inputs(job):
    run("report", "good.onnx", *DATA, "-o", "r.json", "-o", "r.html", "-o", "r.pdf")
    report = json.loads((job / "r.json").read_bytes())
    assert report["coverage"]["samples"] == 40 and report["outputs"][0]["cosine"] > 0.99
    assert b'id="pack-0"' in (job / "r.html").read_bytes() and (job / "r.pdf").read_bytes().startswith(b"%PDF")


def test_fix_and_diff():
    run("fix", "模型.onnx", *DATA, "-o", "fixed.onnx")
    assert "non-finite-range" in run("diff", "模型.onnx", "fixed.onnx")


def test_openvino_and_litert(job):
    result = qinspect.inspect("sample:digits-cnn-ir", max_samples=2, timeout_s=3600)
    assert result.coverage.samples == 2 and result.outputs[0].cosine > 0.99
    result = qinspect.inspect(cnn(job / "m.tflite"), inputs=np.ones((1, 6, 8, 2), "f4"), timeout_s=3600)
    assert result.coverage.samples == 1 and result.coverage.failure is None


def test_checkpoints_and_the_small_commands(pytestconfig):
    fixtures = pytestconfig.rootpath / "tests" / "checkpoints" / "fixtures"
    run("check", fixtures / "ct-fp8", fixtures / "gguf" / "types-00001-of-00002.gguf")
    assert "digits-cnn" in run("samples")
    assert "sentinel-range" in run("rule")
    assert "--inputs" in run("check", "--help")


async def test_the_ui(job):
    request = Request("good.onnx", reference="float.onnx", inputs="x0.npy", timeout_s=3600)
    async with running(size=MEDIUM, request=request) as user:
        assert "20 samples" in user.screen
        await user.press("s")
        assert "strict: ON" in user.screen


def test_the_uis_own_event_loop_ends_at_a_signal():
    script = """
import signal
from qinspect.model.request import Request
from qinspect.tui.app import QinspectApp, run_app

QinspectApp.on_ready = lambda app: signal.raise_signal(signal.SIGTERM)
run_app(Request("absent.onnx"), saved=None, other=None, direct=None, apply_settings=lambda result: result)
"""
    headless = os.environ | {"TEXTUAL_DRIVER": "textual.drivers.headless_driver:HeadlessDriver"}
    assert subprocess.run([sys.executable, "-c", script], env=headless, timeout=600).returncode == 128 + 15


def test_a_what_if_on_mapped_weights_leaves_no_scratch_folder():
    sample = samples()["digits-cnn-ir"]
    request = Request(sample.model, reference=sample.reference)
    weights = next(t for t in qinspect.inspect(sample.model, sample.reference).tensors if not whatif.why_not(t))
    draft = whatif.Draft()
    draft.set(weights, whatif.Settings(low_factor=0.5, high_factor=0.5))
    edited = next(t for t in whatif.check(request, draft).tensors if t.name == weights.name)
    assert edited.range[1] == pytest.approx(weights.range[1] / 2, rel=0.02)


def test_a_scratch_folder_goes_though_garbage_still_maps_a_file():
    gc.disable()
    try:
        with scratch_folder() as folder:
            cycle = [mapped(folder / shutil.copy("good.onnx", folder))]
            cycle.append(cycle)
            del cycle
    finally:
        gc.enable()
    assert not folder.exists()


def test_a_closed_pipe_changes_no_status():
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*QINSPECT, "rule"], stdout=writer).returncode == 0
    os.close(writer)


def test_a_killed_parent_leaves_no_orphan(pytestconfig):
    script = """
from qinspect.analysis.jobs.child import Child
from tests.analysis.tasks import Hang

for pid in Child(Hang()).messages(None, 600):
    print(pid, flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert not psutil.wait_procs([child], timeout=20)[1] or child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.skipif(PLATFORM != "windows", reason="not on this platform: only Windows has drives and leaves * to us")
def test_drives_and_patterns(job):
    assert model_key(job / "baseline.json", r"Q:\models\m.onnx") == "Q:/models/m.onnx"
    assert "模型.onnx" in run("check", "??.onnx", status=1)


@pytest.mark.skipif(PLATFORM not in ("arm64", "no-vnni"), reason="not on this platform: `make test` covers its CPU")
def test_the_integer_kernels_are_exact():
    assert {"arm64": "portable", "no-vnni": "AVX2"}[PLATFORM] in run("selftest")
