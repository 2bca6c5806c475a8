"""PyTorch's exporter gives a repeated layer its weights through an Identity, which onnxruntime leaves in float."""

from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, normal, sqnr_db
from tests.rebuild.test_fix import fix, is_rebuilt, latencies, operators  # noqa: F401


def test_layers_that_share_weights_share_their_codes(tmp_path):
    text = """g (float[N, 4, 256] x) => (float[N, 4, 256] y) {
        again = Identity(w) bias_again = Identity(bias)
        a = MatMul(x, w) b = Add(a, bias) c = Tanh(b) d = MatMul(c, again) y = Add(d, bias_again)
    }"""
    reference = tmp_path / "float.onnx"
    save(reference, text, 17, w=normal(0, 256, 256, scale=0.06), bias=normal(1, 256))
    inputs = {"x": normal(2, 48, 4, 256)}
    repair = fix(by_vendor(reference, {"x": inputs["x"] / 8}, "qdq"), reference, inputs, trust_inputs=True)
    fixed = tmp_path / "fixed.onnx"
    assert is_rebuilt(repair)
    assert not operators(fixed) & {"MatMul", "Identity"}
    assert fixed.stat().st_size < 0.4 * reference.stat().st_size
    assert sqnr_db(fixed, reference, {"x": normal(3, 16, 4, 256)}) > 25
