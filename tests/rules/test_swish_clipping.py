"""Clipping before a swish is a fault only on the side where the swish is not flat."""

import numpy as np
import pytest

import qinspect
from tests.onnx_format.models import save

SWISHES = ["y = HardSwish(r)", "gate = Sigmoid(r) y = Mul(r, gate)"]


@pytest.mark.parametrize("swish", SWISHES)
@pytest.mark.parametrize(("low", "high", "is_harmful"), [(-8, 16, False), (-40, 3, True)])
def test_only_the_values_that_a_swish_keeps_count(tmp_path, swish, low, high, is_harmful):
    text = f"""g (float[N, 256] x) => (float[N, 256] y) {{
        h = Neg(x) q = QuantizeLinear(h, scale, zero) r = DequantizeLinear(q, scale, zero) {swish}
    }}"""
    scale = np.float32((high - low) / 255)
    save(tmp_path / "model.onnx", text, 14, scale=scale, zero=np.uint8(round(-low / scale)))
    x = 6 + 7 * np.random.default_rng(0).standard_normal((32, 256), np.float32)
    findings = qinspect.inspect(tmp_path / "model.onnx", inputs=x).findings
    assert any(finding.rule == "heavy-clipping" for finding in findings) == is_harmful
