"""Faults in the operators that decode a network's result inside the model."""

import numpy as np
import pytest

import qinspect
from tests.outputs.models import normal, pair
from tests.tflite.models import Model

SHAPE = [1, 256]


def quotient(path, is_quantized):
    model = Model()

    def tensor(name, scale):
        return model.tensor(name, "int8", SHAPE, scale, -128) if is_quantized else model.tensor(name, "float32", SHAPE)

    inputs = [tensor("scores", 0.00394), tensor("distances", 0.266)]
    return model.save(path, inputs, [model.op("DIV", inputs, tensor("y", 0.00159), "DivOptions")])


def test_an_operator_that_the_runtime_computes_wrongly_is_named(tmp_path):
    """LiteRT gives the highest code for some quotients that are a small part of a step."""
    random = np.random.default_rng(0)
    inputs = {"scores": random.random((8, 256), np.float32) ** 20, "distances": 3 + 60 * random.random((8, 256), "f")}
    inspection = qinspect.inspect(quotient(tmp_path / "m.tflite", True), quotient(tmp_path / "f.tflite", False), inputs)
    if not any("replay differs" in note for note in inspection.coverage.notes):
        pytest.skip("this LiteRT divides correctly")
    (finding,) = (each for each in inspection.findings if each.rule == "leaves-reference")
    assert finding.message.startswith("the runtime computes this DIV wrongly")
    assert "denylisted_ops=['DIV']" in finding.help


def test_values_that_a_choice_looked_up_are_put_down_to_that_choice(tmp_path):
    """The scores nearly tie, so the choices differ. The first column hides that until it is cut off."""
    body = """h = MatMul(x, w)
        best = ArgMax<axis=1, keepdims=0>(h)
        rows = Gather(table, best)
        codes = QuantizeLinear(rows, scale)
        rounded = DequantizeLinear(codes, scale)
        y = Gather<axis=1>(rounded, column)"""
    table = np.stack([np.full(8, 250), *np.random.default_rng(0).integers(0, 20, (2, 8))], 1).astype(np.float32)
    constants = {"w": 1 + normal(16, 8) / 200, "table": table, "scale": np.float32(1), "column": np.int64([1, 2])}
    files = pair(tmp_path, "(float[n, 16] x) => (float[n, 2] y)", body, constants)
    (finding,) = (each for each in qinspect.inspect(*files, normal(48, 16)).findings if each.rule == "leaves-reference")
    assert "it follows ArgMax" in finding.message
