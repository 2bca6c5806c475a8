"""What only a whole process shows: imports, pipes, terminals and signals."""

import math
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.gate.models import write_model

QINSPECT = Path(sys.executable).with_name("qinspect")
HEAVY = {"numba", "matplotlib", "textual", "rich", "jinja2", "onnxruntime", "openvino", "ai_edge_litert"}


@pytest.fixture
def bad(tmp_path):
    return write_model(tmp_path / "模型 1.onnx", math.nan, name="权重")


def run(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **variables):
    return subprocess.run([QINSPECT, *arguments], stdout=stdout, stderr=stderr, text=True, env=os.environ | variables)


def imported(*arguments):
    lines = run(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_and_check_load_nothing_heavy(bad):
    assert imported("--help") & {*HEAVY, "numpy", "msgspec", "typer"} == {"typer"}
    assert imported("check", bad) & {*HEAVY, "numpy"} == {"numpy"}


def test_a_closed_pipe_changes_no_verdict(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    result = run("check", write_model(tmp_path / "good.onnx"), stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="not on this platform: it has no /dev/full")
def test_a_full_disk_is_said(bad):
    with Path("/dev/full").open("w") as full:
        result = run("check", bad, stdout=full)
    assert (result.returncode, result.stderr) == (2, "error: standard output: No space left on device\n")


def test_a_console_that_lacks_the_letters_gets_them_spelled_out(bad):
    result = run("check", bad, PYTHONIOENCODING="ascii")
    assert result.returncode == 1 and r"\u6743\u91cd" in result.stdout


def test_redirected_results_are_utf8_whatever_the_locale(bad):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "权重" in run("check", bad, **ascii_locale).stdout


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_and_progress(bad, no_color):
    ours, theirs = pty.openpty()
    run("check", bad, stdout=theirs, stderr=theirs, TERM="xterm", NO_COLOR=no_color)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"\x1b[Kreading the model" in shown and (b"\x1b[1;31merror" in shown) == (not no_color)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_every_process_quietly(tmp_path, bad, number):
    os.mkfifo(tmp_path / "slow.onnx")
    heeding = ["env", "--default-signal"]  # a suite that runs in the background inherits an ignored SIGINT
    with psutil.Popen([*heeding, QINSPECT, "check", bad, tmp_path / "slow.onnx"], stderr=subprocess.PIPE) as process:
        with (tmp_path / "slow.onnx").open("wb"):  # returns once a worker is waiting to read it
            workers = process.children(recursive=True)
            process.send_signal(number)
            assert process.stderr.read() == b""  # ends when the last process that holds it does
        assert process.wait() == 128 + number and workers


@pytest.mark.parametrize(
    ("typed", "offered"), [("qinspect ch", "check"), ("qinspect check --select sentin", "sentinel-range")]
)
def test_shell_completion(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(len(typed.split()) - 1)}
    assert run(_QINSPECT_COMPLETE="complete_bash", **words).stdout.split() == [offered]
