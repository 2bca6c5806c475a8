"""The harm of a fault, as the vendor's runtime shows it."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

_FORMATS = {".onnx": "onnx_format", ".tflite": "tflite_format", ".xml": "ir_format", ".gguf": "gguf_format"}


class RefusedError(Exception):
    """The runtime would not run the model, or crashed on it."""


def format_of(model: Path) -> ModuleType:
    """The module with `plant` and `run` for this file."""
    return import_module(f"benchmarks.faults.{_FORMATS[model.suffix]}")


def worst_sqnr_db(outputs: list[np.ndarray], expected: list[np.ndarray], logits: bool) -> float:
    """The lowest SQNR among the outputs, which is minus infinity if one is not finite. Logits are centred first."""
    if not all(np.isfinite(output).all() for output in outputs):
        return -np.inf
    ratios = []
    for pair in zip(outputs, expected, strict=True):
        both = np.array(pair, np.float64)
        got, wanted = both - both.mean(-1, keepdims=True) if logits else both
        ratios.append(np.sum(wanted**2) / np.sum((got - wanted) ** 2))
    return float(10 * np.log10(min(ratios)))


class Runtimes:
    """Runs models in a child process, which is replaced when a damaged model crashes it."""

    def __init__(self) -> None:
        self._pool = _new_pool()

    def run(self, model: Path, inputs: Path) -> list[np.ndarray]:
        try:
            return self._pool.submit(_run, model, inputs).result()
        except BrokenProcessPool as error:
            self._pool = _new_pool()
            raise RefusedError("the runtime crashed") from error

    def close(self) -> None:
        self._pool.shutdown()


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_child)


def _prepare_child() -> None:
    from qinspect.telemetry import disable_telemetry

    disable_telemetry()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # LiteRT logs a line for every model


def _run(model: Path, inputs: Path) -> list[np.ndarray]:
    run = format_of(model).run
    try:
        return run(model, inputs)
    except Exception as error:  # each vendor has exceptions of its own, and some cannot be pickled
        raise RefusedError(str(error)) from None
