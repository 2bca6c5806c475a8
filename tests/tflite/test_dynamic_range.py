"""A layer that takes int8 weights itself ignores their zero point. A DEQUANTIZE before it applies that."""

import numpy as np
import pytest

import qinspect
from tests.tflite.models import Model


@pytest.mark.parametrize(("dequantized", "errors"), [(False, ["zero-point-illegal"]), (True, [])])
def test_only_a_dynamic_range_layer_needs_symmetric_weights(tmp_path, dequantized, errors):
    model = Model()
    x = model.tensor("x", "float32", [1, 16])
    weights = model.constant("w", np.random.default_rng(0).integers(-100, 100, (4, 16), np.int8), 0.01, zero_point=9)
    if dequantized:
        weights = model.op("DEQUANTIZE", [weights], model.tensor("reals", "float32", [4, 16]))
    y = model.op("FULLY_CONNECTED", [x, weights, -1], model.tensor("y", "float32", [1, 4]), "FullyConnectedOptions")
    findings = qinspect.inspect(model.save(tmp_path / "m.tflite", [x], [y]), measure=False).findings
    assert [finding.rule for finding in findings if finding.severity == "error"] == errors
