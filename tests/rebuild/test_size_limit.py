"""The default limit on a rebuild's size."""

import numpy as np
from ml_dtypes import int4

import qinspect
from tests.onnx_format.models import save


def test_a_small_model_with_4_bit_weights_is_not_rebuilt_at_twice_its_size(tmp_path):
    random = np.random.default_rng(0)
    weights = random.normal(size=(128, 128)).astype("f4")
    scale = np.abs(weights).max(0) / 7
    header = "m (float[N, 128] x) => (float[N, 128] y)"
    reference = save(tmp_path / "float.onnx", header + "{ y = MatMul(x, w) }", w=weights)
    body = "{ v = DequantizeLinear<axis = 1>(w, s) y = MatMul(x, v) }"
    model = save(tmp_path / "int4.onnx", header + body, w=np.rint(weights / scale).astype(int4), s=scale)
    samples = random.normal(size=(64, 128)).astype("f4")
    repair = qinspect.fix(model, tmp_path / "kept.onnx", reference, samples)
    assert repair.cost_after.size_bytes <= 1.15 * model.stat().st_size
    repair = qinspect.fix(model, tmp_path / "grown.onnx", reference, samples, max_size=40_000)
    assert any(change.action == "rebuild" for change in repair.changes)
