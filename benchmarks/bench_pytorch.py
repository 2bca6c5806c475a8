"""`report` on ResNet-18 in PT2E against PyTorch's numeric debugger, in CPU time beyond importing torch, and `check`."""

import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.bench_report import report
from benchmarks.harness import QINSPECT, WORK, Command, Row, peak_memory_mb, time_process

_CHECK_LIMIT_S = 0.4
_ROUNDS = 3


def _cpu_seconds(command: Command) -> float:
    """The least CPU time that the command and its children take in a few runs."""
    times = []
    for _ in range(_ROUNDS):
        before = os.times()
        time_process(command)
        after = os.times()
        times.append(after.children_user + after.children_system - before.children_user - before.children_system)
    return min(times)


def rows() -> Iterator[Row]:
    folder = WORK / "pt2e-resnet18"
    models = [sys.executable, "-m", "benchmarks.torch_models"]
    if not (folder / "inputs.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([*models, "save", folder], check=True)
    ours = report(folder / "int8.pt2", folder / "float.pt2", folder / "inputs.npy")
    ours_mb = peak_memory_mb(ours)
    ours_s = _cpu_seconds(ours) - _cpu_seconds([sys.executable, "-c", "import os, torch; os._exit(0)"])
    peer_mb = peak_memory_mb([*models, "debugger", folder])
    peer_s = float((folder / "debugger-seconds.txt").read_text())
    yield Row("report ResNet-18.pt2, 16 images", "PyTorch's numeric debugger", ours_s, peer_s, 2, ours_mb, peer_mb)
    check_s = min(time_process([QINSPECT, "check", folder / "int8.pt2"]) for _ in range(_ROUNDS))
    yield Row("check ResNet-18.pt2", "the limit", check_s, _CHECK_LIMIT_S, 1)
