"""The CPU time that `--device` or `--dumps` adds to `report`, against the two bare runs, and the job's memory."""

import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench_report import repeated
from benchmarks.harness import QINSPECT, WORK, Command, Row, peak_memory_mb, shared_folder, time_process
from benchmarks.models import corpus_photos, photo_crops, prepared

_DUMPS = ("raw", "npz")
"""The forms of dumps: a folder of raw files for each sample, or an .npz file for each."""
_JOBS = (
    ("resnet18", "openvino", (8, 200)),
    ("resnet18", "raw", (8, 200)),
    ("minilm", "raw", (8, 32)),
    ("resnet18", "qnn-htp", (2, 8)),
    ("mobilenet", "tflite-micro", (8, 200)),
    ("mobilenet", "raw", (8, 200)),
    ("mobilenet", "npz", (8, 200)),
)


def cpu_seconds(command: Command) -> float:
    """The user and system time of the command and its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    time_process(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _model_and_inputs(name: str, count: int) -> tuple[Path, Path]:
    if name != "mobilenet":
        return prepared(name) / "qdq.onnx", repeated(prepared(name), count)
    inputs = WORK / f"mobilenet-{count}.npz"
    np.savez(inputs, input_1_int8=photo_crops(corpus_photos(), count, 96) / np.float32(255))
    return shared_folder() / "corpus/tflite/mlperf_vww_int8.tflite", inputs


def row(name: str, device: str, count: int, rounds: int = 3) -> Row:
    """Dumps come from the CPU's runtime, which then stands for the fastest of devices."""
    model, inputs = _model_and_inputs(name, count)
    cpu = "litert" if model.suffix == ".tflite" else "onnxruntime"
    bare = [sys.executable, "-m", "benchmarks.device_peers"]
    with tempfile.TemporaryDirectory() as scratch:
        plain = [
            QINSPECT,
            "report",
            model,
            "--inputs",
            inputs,
            "--max-samples",
            str(count),
            "-o",
            f"{scratch}/out.json",
        ]
        if device in _DUMPS:
            time_process([*bare, cpu, model, inputs, f"{scratch}/dumps", device])
        compared = [*plain, "--dumps", f"{scratch}/dumps"] if device in _DUMPS else [*plain, "--device", device]
        megabytes = peak_memory_mb(compared)  # it also warms the caches
        commands = (
            compared,
            plain,
            [*bare, cpu, model, inputs],
            [*bare, cpu if device in _DUMPS else device, model, inputs],
        )
        with_s, without_s, cpu_s, device_s = np.median(
            [list(map(cpu_seconds, commands)) for _ in range(rounds)], axis=0
        )
    job = f"{name} on {device}, {count} samples"
    return Row(job, "the two bare runs", with_s - without_s, cpu_s + device_s, 1 / 2, megabytes)


def rows() -> Iterator[Row]:
    for name, device, counts in _JOBS:
        for count in counts:
            yield row(name, device, count)
