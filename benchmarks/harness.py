"""Timing and memory measurement for the benchmarks."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

QINSPECT = str(Path(sys.executable).with_name("qinspect"))
WORK = Path(os.environ.get("QINSPECT_BENCH", Path(tempfile.gettempdir()) / "qinspect-bench"))
"""Where downloaded and generated models are kept between runs."""

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Row:
    job: str
    peer: str
    ours_s: float
    peer_s: float
    target: float | None = None
    """The least that peer time / our time should be."""
    ours_mb: float | None = None
    peer_mb: float | None = None


class NoPublicModels(Exception):
    """A job needs published TFLite models or photos, which cannot be built."""


def chosen_names(program: str, description: str | None, known: Sequence[str]) -> Sequence[str]:
    """The benchmarks that the command line names, or all of them if it names none."""
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; by default all")
    names = parser.parse_args().names
    if unknown := set(names).difference(known):
        parser.error(f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(known)}")
    return names or known


def shared_folder() -> Path:
    if "QINSPECT_SHARED" not in os.environ:
        raise NoPublicModels("set QINSPECT_SHARED to the folder of public models, which holds corpus/")
    return Path(os.environ["QINSPECT_SHARED"])


def time_calls(*calls: Callable[[], object], rounds: int = 7, at_least_s: float = 0.02) -> list[float]:
    """Each call's best time, after a warm-up. The calls take turns, so that a busy spell hits them all."""
    for call in calls:
        call()
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start, repeats = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < at_least_s or not repeats:
                call()
                repeats += 1
            best[index] = min(best[index], elapsed / repeats)
    return best


def peak_memory_mb(command: Command) -> float:
    """The highest resident memory of the command, summed over its processes."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            time.sleep(0.005)
    return peak / 1e6


def time_process(command: Command) -> float:
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode not in (0, 1) or "Traceback" in result.stderr:
        raise RuntimeError(f"{command} failed:\n{result.stderr}")
    return time.perf_counter() - start


def race(job: str, peer: str, ours: Command, theirs: Command, target: float | None = None, rounds: int = 3) -> Row:
    """Median times of two whole processes in turns. The run that samples memory comes first and warms the caches."""
    ours_mb, peer_mb = peak_memory_mb(ours), peak_memory_mb(theirs)
    ours_s, peer_s = zip(*((time_process(ours), time_process(theirs)) for _ in range(rounds)), strict=True)
    return Row(job, peer, statistics.median(ours_s), statistics.median(peer_s), target, ours_mb, peer_mb)
