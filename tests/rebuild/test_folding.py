"""A rebuild takes the scales and shifts after a convolution into it, as onnxruntime does for the float model."""

import numpy as np
import pytest

import qinspect
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, normal, sqnr_db
from tests.rebuild.test_fix import fix, is_rebuilt, latencies, operators  # noqa: F401

STEPS = {
    "normalization": ("b = BatchNormalization<epsilon=0.3>(a, gamma, beta, mean, variance)", set()),
    "chain": ("p = Add(a, column) q = Mul(half, p) r = Mul(q, column) b = Add(r, half)", set()),
    "reshaped": ("p = Reshape(gamma, shape) b = Mul(a, p)", set()),
    "along the width": ("b = Mul(a, gamma)", {"Mul"}),
    "read twice": ("p = Mul(a, column) b = Add(p, a)", {"Mul", "Add"}),
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_for_each_channel_vanish_and_the_result_stays(tmp_path, name):
    steps, kept = STEPS[name]
    text = f"""g (float[N, 3, 8, 8] x) => (float[N, 8, 8, 8] y) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, first, bias) {steps} c = Relu(b) y = Conv(c, second)
    }}"""
    constants = {each: normal(seed, 8) for seed, each in enumerate(("gamma", "beta", "mean", "bias"))}
    constants |= {"variance": np.abs(normal(4, 8)), "column": normal(5, 8, 1, 1), "half": np.float32(0.5)}
    constants |= {"first": normal(6, 8, 3, 3, 3), "second": normal(7, 8, 8, 1, 1), "shape": np.int64([1, 8, 1, 1])}
    reference = tmp_path / "float.onnx"
    save(reference, text, 13, **constants)
    inputs = {"x": normal(8, 48, 3, 8, 8)}
    repair = fix(by_vendor(reference, {"x": inputs["x"] / 8}, "qdq"), reference, inputs, trust_inputs=True)
    fixed = tmp_path / "fixed.onnx"
    assert is_rebuilt(repair)
    assert operators(fixed) & {"BatchNormalization", "Mul", "Add"} == kept
    assert sqnr_db(fixed, reference, {"x": normal(9, 16, 3, 8, 8)}) > 25
    assert not [each for each in qinspect.inspect(fixed, reference).findings if each.severity != "note"]
