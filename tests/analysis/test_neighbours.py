"""Which steps before a layer may have been folded into its weights."""

import numpy as np
import onnx
import pytest

from qinspect import formats
from qinspect.analysis.study.constants.neighbours import Neighbours

DENSE = "2, 3", "[3] gain = {1, 2, 4}, float[3, 1] w = {1, 1, 1}", "MatMul"
CONV = "1, 3, 2, 2", "[3, 1, 1] gain = {1, 2, 4}, float[1, 3, 1, 1] w = {1, 1, 1}", "Conv"


@pytest.mark.parametrize(
    ("layer", "divisor", "passed"),
    [
        (DENSE, "2, 1", True),
        (DENSE, "2, 3", False),
        (DENSE, "3", False),
        (CONV, "1, 1, 2, 2", True),
        (CONV, "2, 2", True),
        (CONV, "1, 3, 1, 1", False),
    ],
)
def test_a_gain_is_followed_only_past_a_divisor_that_all_channels_share(tmp_path, layer, divisor, passed):
    shape, constants, op = layer
    text = f"""<ir_version: 9, opset_import: ["" : 19]>
        g (float[{shape}] x, float[{divisor}] d) => (float y) <float{constants}> {{
            scaled = Mul(x, gain)
            levelled = Div(scaled, d)
            y = {op}(levelled, w)
        }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    graph = formats.read(tmp_path / "model.onnx")
    weight = next(tensor for tensor in graph.tensors if tensor.name == "w")
    found = [each.factors for each in Neighbours(graph, graph, {}).folded(weight)]
    np.testing.assert_array_equal(found, [[1, 0.5, 0.25]] if passed else [])
