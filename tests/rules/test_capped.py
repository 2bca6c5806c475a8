"""A detector whose logits have a range that ends too low."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import qinspect
from tests.outputs.test_kinds import detector


@pytest.mark.parametrize(("top", "cap"), [(0, "0.50"), (8, None)])
def test_a_range_that_ends_below_the_objects_is_named(tmp_path, top, cap):
    path, reference, x = detector(tmp_path, lambda w: w)
    x[:, 0] = 0
    model = onnx.load(path)
    model.graph.node[-1].output[0] = "logits"
    model.graph.node.append(helper.make_node("QuantizeLinear", ["logits", "scale", "zero"], ["codes"]))
    model.graph.node.append(helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]))
    parameters = {"scale": np.float32(0.1), "zero": np.uint8(255 - 10 * top)}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in parameters.items())
    onnx.save(model, path)
    findings = qinspect.inspect(path, reference, x).findings
    assert [each.message[-4:] for each in findings if each.rule == "scores-capped"] == ([cap] if cap else [])
