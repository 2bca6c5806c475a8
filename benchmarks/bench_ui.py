"""The terminal UI against its limits, as a whole process in a pseudo-terminal."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.harness import WORK, Row
from benchmarks.minilm import minilm_folder
from benchmarks.terminal import Terminal

SIZE = 200, 60
FIRST_PAINT_S, REDRAW_S = 0.7, 0.05
DOWN, RIGHT = "\x1b[B", "\x1b[C"


def _first_paint() -> float:
    start = time.perf_counter()
    with Terminal(size=SIZE) as terminal:
        terminal.wait_for("Quit")
        return time.perf_counter() - start


def _redraw(terminal: Terminal, key: str, marker: str) -> float:
    """The time that nine presses in ten stay under."""
    times = []
    for _ in range(30):
        terminal.settle(0.04)
        terminal.press(key)
        start = time.perf_counter()
        terminal.wait_for(marker)
        times.append(time.perf_counter() - start)
    return statistics.quantiles(times, n=10)[-1]


def _moving_while_measuring(terminal: Terminal) -> float:
    terminal.wait_for("Basis")
    terminal.press("2")
    terminal.wait_for("Quantizer")
    seconds = _redraw(terminal, DOWN, "Quantizer")
    terminal.press("1x")
    terminal.wait_for("Stopped before the end", 20)  # which proves that the job ran throughout
    return seconds


def _many_tensors(count: int) -> Path:
    """An ONNX model with this many quantized weights."""
    path = WORK / f"ui-{count}.onnx"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        codes = np.random.default_rng(0).integers(-127, 128, (count, 64), np.int8)
        constants = [numpy_helper.from_array(row, f"w{index}") for index, row in enumerate(codes)]
        constants.append(numpy_helper.from_array(np.float32(0.01), "scale"))
        nodes = [helper.make_node("DequantizeLinear", [f"w{i}", "scale"], [f"r{i}"]) for i in range(count)]
        nodes += [helper.make_node("Add", [f"x{i}", f"r{i}"], [f"x{i + 1}"]) for i in range(count)]
        ends = ([helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, 64])] for i in (0, count))
        graph = helper.make_graph(nodes, "many", *ends, constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def rows() -> Iterator[Row]:
    def row(job: str, seconds: float, limit_s: float = REDRAW_S) -> Row:
        return Row(f"UI: {job}", f"the limit, {limit_s * 1000:.0f} ms", seconds, limit_s, target=1)

    yield row("first paint", statistics.median(_first_paint() for _ in range(5)), FIRST_PAINT_S)
    folder = minilm_folder()
    options = "--reference", folder / "float.onnx", "--inputs", folder / "evaluation.npz"
    with Terminal(folder / "qdq.onnx", *options, "--rank", size=SIZE) as terminal:
        yield row("next tensor, MiniLM, while measuring", _moving_while_measuring(terminal))
    with Terminal(folder / "qdq.onnx", *options, "--max-samples", "4", size=SIZE) as terminal:
        terminal.wait_for("run on 4 samples")
        terminal.settle(2)
        terminal.press("2")
        yield row("next tensor, MiniLM", _redraw(terminal, DOWN, "Quantizer"))
        terminal.press("w")
        terminal.wait_for("max error")
        yield row("what-if keystroke, each calibrator in turn", _redraw(terminal, RIGHT, "max error"))
    with Terminal(_many_tensors(50_000), size=SIZE) as terminal:
        yield row("next tensor of 50,000, while measuring", _moving_while_measuring(terminal))
        terminal.press("2")
        terminal.settle(2)
        yield row("next tensor of 50,000", _redraw(terminal, DOWN, "Quantizer"))
