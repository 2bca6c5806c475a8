"""`report` with inputs and reference, as a whole process, against onnxruntime's debugger and against the floor."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import QINSPECT, WORK, Command, Row, race
from benchmarks.models import prepared

_FLOOR = "both models, all taps, no analysis"
_SAMPLES = {"minilm": 112, "resnet50": 64, "whisper": 10}
"""Enough for a floor of three seconds or more."""


def repeated(folder: Path, count: int) -> Path:
    path = folder / f"inputs-{count}.npz"
    arrays = np.load(folder / "inputs.npz")
    np.savez(path, **{name: np.resize(array, (count, *array.shape[1:])) for name, array in arrays.items()})
    return path


def _short_sentences(folder: Path) -> Path:
    path = folder / "inputs-short.npz"
    np.savez(path, **{name: array[:, :16] for name, array in np.load(folder / "inputs.npz").items()})
    return path


def report(model: Path, reference: Path, inputs: Path) -> Command:
    return [QINSPECT, "report", model, "--reference", reference, "--inputs", inputs, "-o", WORK / "report.json"]


def peer(name: str, *paths: Path) -> Command:
    return [sys.executable, "-m", "benchmarks.peers", name, *paths]


def rows() -> Iterator[Row]:
    folder = prepared("minilm")
    job = folder / "qdq.onnx", folder / "float.onnx", folder / "inputs.npz"
    yield race("report MiniLM, 32 sentences", "onnxruntime qdq_loss_debug", report(*job), peer("debugger", *job), 6)
    short = *job[:2], _short_sentences(folder)
    yield race("report MiniLM, 32 of 16 tokens", "the same", report(*short), peer("debugger", *short), 5)
    many = report(*job[:2], repeated(folder, 320))
    yield race("report MiniLM, 320 sentences", "itself on 32", many, report(*job), 1 / 11, rounds=1)
    for name, count in _SAMPLES.items():
        folder = prepared(name)
        for model, reference, floor in (
            ("qdq.onnx", "float.onnx", "onnx_floor"),
            ("int8.xml", "float.xml", "ir_floor"),
        ):
            job = folder / model, folder / reference, repeated(folder, count)
            yield race(f"report {name}/{model}, {count} samples", _FLOOR, report(*job), peer(floor, *job), 1 / 1.3)
    folder = prepared("minilm")  # the worst case again, on a job long enough that starting and finishing count little
    job = folder / "int8.xml", folder / "float.xml", repeated(folder, 640)
    yield race("report minilm/int8.xml, 640 samples", _FLOOR, report(*job), peer("ir_floor", *job), 1 / 1.3, rounds=1)
