"""`qinspect check` as a whole process, against the vendors' own loaders, and against itself on a larger graph."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.harness import QINSPECT, WORK, Command, Row, race
from benchmarks.minilm import minilm_folder
from benchmarks.models import prepared

_ONNX_CHECKER = "import sys, onnx; onnx.checker.check_model(sys.argv[1], full_check=True)"
_READ_MODEL = (
    "import sys; sys.modules['openvino_telemetry'] = None; import openvino; openvino.Core().read_model(sys.argv[1])"
)
_NODES_A_BLOCK = 5
_WIDTH = 16


def chain(nodes: int) -> Path:
    """A QDQ model of this many nodes: quantized dense layers with ReLUs, each with parameters of its own."""
    path = WORK / f"chain_{nodes}.onnx"
    if path.exists():
        return path
    rng, layers = np.random.default_rng(0), []
    constants: dict[str, object] = {"zero": np.int8(0)}
    for i in range(nodes // _NODES_A_BLOCK):
        constants[f"w{i}"] = rng.integers(-63, 64, (_WIDTH, _WIDTH), np.int8)
        constants[f"ws{i}"], constants[f"xs{i}"] = rng.uniform(0.01, 0.02, 2).astype(np.float32)
        layers += [
            helper.make_node("QuantizeLinear", [f"x{i}", f"xs{i}", "zero"], [f"q{i}"]),
            helper.make_node("DequantizeLinear", [f"q{i}", f"xs{i}", "zero"], [f"d{i}"]),
            helper.make_node("DequantizeLinear", [f"w{i}", f"ws{i}", "zero"], [f"f{i}"]),
            helper.make_node("MatMul", [f"d{i}", f"f{i}"], [f"y{i}"]),
            helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, _WIDTH]) for n in ("x0", layers[-1].output[0])
    )
    stored = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(helper.make_graph(layers, "chain", [first], [last], stored)), path)
    return path


def check(model: Path) -> Command:
    return [QINSPECT, "check", model]


def python(script: str, model: Path) -> Command:
    return [sys.executable, "-c", script, model]


def rows() -> Iterator[Row]:
    minilm = minilm_folder() / "qdq.onnx"
    yield race("check MiniLM", "onnx.checker, full", check(minilm), python(_ONNX_CHECKER, minilm), 1 / 1.3, rounds=7)
    for name in ("minilm", "resnet50"):
        model = prepared(name) / "int8.xml"
        yield race(
            f"check {name}/int8.xml", "OpenVINO read_model", check(model), python(_READ_MODEL, model), 1, rounds=7
        )
    yield race("check 50,000 nodes", "itself on 5,000", check(chain(50_000)), check(chain(5_000)), 1 / 11, rounds=1)
