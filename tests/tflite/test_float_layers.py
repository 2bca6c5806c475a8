"""A float operator between DEQUANTIZE and QUANTIZE stays in float, so no integer kernel's demands apply to it."""

import numpy as np
import pytest

from qinspect import formats
from qinspect.rules import check_file
from tests.tflite.models import Model
from tests.tflite.twins import run

SHAPE = [1, 4, 4, 1]
CASES = {
    "MAXIMUM": (2, 0.1, np.asarray, "shared-params-required"),
    "LOGISTIC": (1, 1 / 200, lambda x: 1 / (1 + np.exp(-x)), "fixed-output-params"),
    "ADD": (2, 30.0, lambda x: 2 * x, "requantize-multiplier"),
}


def one_operator(path, op, in_float):
    operands, scale, *_ = CASES[op]
    model = Model()
    x = model.tensor("x", "int8", SHAPE, 0.02)
    y = model.tensor("y", "int8", SHAPE, scale, -100)
    if in_float:
        reals = model.op("DEQUANTIZE", [x], model.tensor("reals", "float32", SHAPE))
        model.op("QUANTIZE", [model.op(op, [reals] * operands, model.tensor("result", "float32", SHAPE))], y)
    else:
        model.op(op, [x] * operands, y)
    return model.save(path, [x], [y])


def rules(path):
    return {finding.rule for finding in check_file(formats.read(path), "litert").findings}


@pytest.mark.parametrize("op", CASES)
def test_only_the_integer_operator_is_held_to_its_kernels_parameters(tmp_path, op):
    _, scale, function, rule = CASES[op]
    in_float = one_operator(tmp_path / "float.tflite", op, in_float=True)
    x = np.linspace(-2, 2, 16).reshape(SHAPE)
    assert np.abs(run(in_float, x) - function(x)).max() < scale + 0.02
    assert rule not in rules(in_float)
    assert rule in rules(one_operator(tmp_path / "integer.tflite", op, in_float=False))
