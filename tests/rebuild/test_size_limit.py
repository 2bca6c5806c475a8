"""The default limit on a rebuild's size."""

import numpy as np
import onnx
import pytest
from ml_dtypes import int4

import qinspect
from tests.onnx_format.models import save
from tests.rebuild.models import drafted, kernels, normal, sqnr_db
from tests.rebuild.test_recipes import halves, written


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


@pytest.mark.parametrize("in_float", [False, True])
def test_weights_that_convolutions_share_are_stored_once(tmp_path, in_float):
    reference = tmp_path / "float.onnx"
    text = """g (float[N, 32, 6, 6] x) => (float[N, 32, 6, 6] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w) b = Relu(a) c = Conv<pads=[1, 1, 1, 1]>(b, w) d = Relu(c)
        e = Conv<pads=[1, 1, 1, 1]>(d, w) y = Conv(e, v)
    }"""
    save(reference, text, 13, w=normal(0, 32, 32, 3, 3, scale=0.1), v=normal(1, 32, 32, 1, 1))
    seen, unseen = halves({"x": normal(2, 32, 32, 6, 6)})
    graph, draft = drafted(reference, seen)
    model = written(graph, draft.recipe(list(draft.quantized)[:3] if in_float else ()))
    assert [tensor.dims for tensor in onnx.load(model).graph.initializer].count([32, 32, 3, 3]) == 1
    assert kernels(model).count("QLinearConv") == (1 if in_float else 4)
    assert sqnr_db(model, reference, unseen) > 25
