"""A runtime that crashes or hangs, and a user who has had enough."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import numpy as np
import psutil
import pytest

from benchmarks.harness import QINSPECT
from benchmarks.terminal import Terminal
from qinspect.analysis.jobs.child import Child
from qinspect.errors import RunError
from tests.analysis.tasks import Ask
from tests.robustness.commands import JOBS, leftovers, run

CRASH = "import ctypes; ctypes.string_at(0)"
WAIT = "import time; open('waiting', 'w').close(); time.sleep(600)"
FREEZE = "import ctypes; open('waiting', 'w').close(); ctypes.PyDLL(None).sleep(600)"
"""It keeps the interpreter's lock, as a runtime does while it loads a model."""


@pytest.fixture
def runtime(job, monkeypatch):
    """Takes the code that stands in for onnxruntime."""
    (job / "fake").mkdir()
    os.mkfifo("waiting")
    monkeypatch.setenv("PYTHONPATH", str(job / "fake"), prepend=os.pathsep)
    return (job / "fake" / "onnxruntime.py").write_text


def children_once_waiting(job, pid):
    (job / "waiting").read_bytes()
    children = psutil.Process(pid).children(recursive=True)
    assert children
    return children


def assert_ended(processes):
    for process in processes:
        for _ in range(600):
            with suppress(psutil.TimeoutExpired, psutil.NoSuchProcess):
                if process.status() == psutil.STATUS_ZOMBIE:
                    break
                process.wait(0.05)
            if not process.is_running():
                break
        else:
            process.kill()
            pytest.fail(f"{process} was left running")


def test_a_crash_costs_only_the_activations(job, runtime):
    runtime(CRASH)
    check, report, fix = (run(*JOBS[name]) for name in ("check", "report", "fix"))
    assert (check.returncode, report.returncode, fix.returncode) == (2, 0, 2)
    assert all("the runtime crashed (Segmentation fault)" in each.stderr for each in (check, report, fix))
    assert leftovers(job) == [job / "out" / "report.json"]
    saved = json.loads((job / "out" / "report.json").read_text())
    assert saved["coverage"]["failure"] and saved["coverage"]["matched"] and len(saved["tensors"]) == 4


def test_a_hang_ends_at_the_timeout(job, runtime):
    runtime("import ctypes; ctypes.PyDLL(None).sleep(600)")
    result = run(*JOBS["check"], "--timeout", "2")
    assert result.returncode == 2 and "stopped after 2 s" in result.stderr and "4 quantized tensors" in result.stdout


def test_a_child_that_hangs_before_it_takes_its_batch():
    def batch(question):
        os.kill(pid, signal.SIGSTOP)
        return np.zeros(1 << 20)

    with Child(Ask()) as child:
        pid = next(child.messages(None, 60))
        with pytest.raises(RunError, match="without progress"):
            next(child.messages(batch, 0.5))


@pytest.mark.parametrize(
    ("command", "ending"),
    [("check", signal.SIGINT), ("report", signal.SIGINT), ("fix", signal.SIGINT), ("fix", signal.SIGHUP)],
)
def test_a_signal_leaves_nothing_behind(job, runtime, command, ending):
    runtime(FREEZE)
    arguments = ["env", "--default-signal", QINSPECT, *JOBS[command]]  # a suite may itself run under nohup
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, start_new_session=True) as process:
        children = children_once_waiting(job, process.pid)
        os.killpg(process.pid, ending)
        assert (process.wait(30), process.stderr.read()) == (128 + ending, b"")
    assert not any(child.is_running() for child in children) and not leftovers(job)


@pytest.mark.parametrize("status", [0, 128 + signal.SIGTERM], ids=["ctrl+c", "signal"])
def test_ending_the_ui(job, runtime, status):
    runtime(FREEZE)
    with Terminal(*JOBS["check"][1:]) as terminal:
        terminal.wait_for("model.onnx")
        children = children_once_waiting(job, terminal.process.pid)
        if status:
            terminal.process.terminate()
        else:
            terminal.press("\x03")
        terminal.settle(30)
        assert terminal.process.wait(30) == status and b"Traceback" not in terminal.output
    assert_ended(children)
    assert not leftovers(job)


def test_the_ui_ends_when_its_terminal_goes_without_a_signal(job):
    with Terminal("model.onnx") as terminal, open(os.devnull) as nothing:  # noqa: PTH123
        terminal.wait_for("fault found")
        os.dup2(nothing.fileno(), terminal._ours)
        assert terminal.process.wait(60) == 128 + signal.SIGTERM


def test_a_killed_fix_leaves_the_old_output_and_nothing_beside_it(job, runtime):
    runtime(WAIT)
    old = job / "out" / "fixed.onnx"
    old.write_text("old")
    with subprocess.Popen([QINSPECT, *JOBS["fix"]]) as process:
        children = children_once_waiting(job, process.pid)
        process.kill()
    assert_ended(children)
    assert list(old.parent.iterdir()) == [old] and old.read_text() == "old"
    assert not list((job / "tmp").iterdir())


def test_a_killed_check_of_many_models_leaves_no_worker(job):
    os.mkfifo("slow.onnx")
    with subprocess.Popen([QINSPECT, "check", "model.onnx", "slow.onnx"]) as process, (job / "slow.onnx").open("wb"):
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert_ended(workers)
    assert workers
