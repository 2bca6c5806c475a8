"""The steps after a convolution that can be folded into it."""

import numpy as np
import pytest

from qinspect import formats
from qinspect.model.channel_steps import steps_after
from tests.onnx_format.models import save


@pytest.mark.parametrize(("also_returned", "gain"), [("", [2, 3]), (", float[1, 2, 4, 4] c", [1, 1])])
def test_a_result_that_the_model_returns_keeps_its_values(tmp_path, also_returned, gain):
    text = f"""m (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y{also_returned}) {{
        c = Conv(x, w) same = Identity(c) y = Mul(same, g)
    }}"""
    constants = {"w": np.ones((2, 2, 1, 1), "f4"), "g": np.float32([2, 3]).reshape(2, 1, 1)}
    graph = formats.read(save(tmp_path / "m.onnx", text, **constants))
    assert steps_after(graph, graph.layers[0], 2).gain.tolist() == gain
