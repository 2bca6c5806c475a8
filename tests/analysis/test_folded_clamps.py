"""Shapes of ONNX graphs in which a careless repair would delete an activation function or add an error."""

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import qinspect
from tests.onnx_format.models import run, save

RANDOM = np.random.default_rng(0)
X, W, V = (RANDOM.normal(size=shape).astype("f4") for shape in ((64, 8), (8, 8), (8, 8)))
HEAD = "g (float[N, 8] x) => (float[N, 8] y)"


def quantized(folder, body, calibration=X, **constants):
    """The model as onnxruntime quantizes it, which folds ReLUs and clips into ranges.

    The weights have 7 bits, since its fused kernels saturate with 8 on x86 without VNNI.
    """

    class Reader(CalibrationDataReader):
        batches = iter([{"x": calibration}])

        def get_next(self):
            return next(self.batches, None)

    original = save(folder / "f.onnx", f"{HEAD} {{ {body} }}", 17, **constants)
    quantize_static(original, folder / "q.onnx", Reader(), reduce_range=True)
    return folder / "q.onnx"


def output_db(model):
    expected, got = (run(path, {"x": X})["y"] for path in (model.with_name("f.onnx"), model))
    return 10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2))


def complaints(*arguments):
    return [finding.rule for finding in qinspect.inspect(*arguments).findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("middle", "low", "high", "recognised"),
    [
        ("n = LayerNormalization(a, one) r = Relu(n)", 0, 0, True),
        ("r = Clip(a, low, high)", -1, 1, True),
        ("r = Clip(a, low, high)", -0.3, 2.2, False),
    ],
)
def test_without_a_reference_a_folded_activation_survives_repair(tmp_path, middle, low, high, recognised):
    constants = {"w": W, "v": V, "one": np.ones(8, "f4"), "low": np.float32(low), "high": np.float32(high)}
    model = quantized(tmp_path, f"a = MatMul(x, w) {middle} y = MatMul(r, v)", **constants)
    qinspect.fix(model, tmp_path / "o.onnx", inputs=X, thresholds=qinspect.Thresholds(min_cosine=0.999999))
    assert output_db(tmp_path / "o.onnx") >= output_db(model) > 30
    assert not complaints(model, None if recognised else tmp_path / "f.onnx", X)


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_folded_clip_survives_a_target_that_wants_symmetry(tmp_path, has_reference):
    constants = {"w": W, "v": V, "low": np.float32(-0.3), "high": np.float32(2.2)}
    model = quantized(tmp_path, "a = MatMul(x, w) r = Clip(a, low, high) y = MatMul(r, v)", **constants)
    reference = tmp_path / "f.onnx" if has_reference else None
    assert qinspect.fix(model, tmp_path / "o.onnx", reference, target="tensorrt").changes
    assert output_db(tmp_path / "o.onnx") > 28


def test_a_shared_bias_gets_no_scale_that_suits_only_one_layer(tmp_path):
    model = quantized(tmp_path, "a = Gemm(x, w, b) y = Gemm(a, v, b)", X / 4, w=W, v=V, b=X[0])
    assert qinspect.fix(model, tmp_path / "o.onnx", tmp_path / "f.onnx", X, trust_inputs=True).passed
    assert output_db(tmp_path / "o.onnx") > 30 and not complaints(tmp_path / "o.onnx")


@pytest.mark.parametrize("second_input", ["a", "d1"], ids=["quantized twice", "quantized in a row"])
def test_only_the_quantizer_that_does_the_relus_job_gets_the_relu(tmp_path, second_input):
    side = "d1" if second_input == "a" else "x"
    twin = save(
        tmp_path / "f.onnx", f"{HEAD} {{ a = MatMul(x, w) r = Relu(a) y = Add(r, {side.replace('d1', 'a')}) }}", w=W
    )
    text = f"""{HEAD} {{
        a = MatMul(x, w) q1 = QuantizeLinear(a, s, z) d1 = DequantizeLinear(q1, s, z)
        q2 = QuantizeLinear({second_input}, half, low) d2 = DequantizeLinear(q2, half, low) y = Add(d2, {side})
    }}"""
    model = save(
        tmp_path / "q.onnx", text, w=W, s=np.float32(0.1), half=np.float32(0.05), z=np.int8(0), low=np.int8(-128)
    )
    inspection = qinspect.inspect(model, twin, X, rank=True)
    assert not inspection.findings
    assert all(tensor.accumulated.sqnr_db > 30 and tensor.impact < 1e-3 for tensor in inspection.tensors)


def test_codes_that_pass_through_a_cast_are_ranked_and_repaired(tmp_path):
    twin = save(tmp_path / "f.onnx", f"{HEAD} {{ a = MatMul(x, w) y = Neg(a) }}", w=W)
    text = f"""{HEAD} {{
        a = MatMul(x, w) q = QuantizeLinear(a, s, z) c = Cast<to = 3>(q) d = DequantizeLinear(c, s, z) y = Neg(d)
    }}"""
    model = save(tmp_path / "q.onnx", text, w=W, s=np.float32(0.01), z=np.int8(0))
    assert qinspect.fix(model, tmp_path / "o.onnx", twin, X).passed
    assert output_db(model) < 10 and output_db(tmp_path / "o.onnx") > 25


def test_labels_are_right_or_wrong_and_do_not_set_the_impact(tmp_path):
    head, labels = "g (float[N, 8] x) => (float[N, 8] y, int64[N] l)", "l = ArgMax<axis = 1, keepdims = 0>(y)"
    twin = save(tmp_path / "f.onnx", f"{head} {{ y = Identity(x) {labels} }}")
    text = f"{head} {{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) {labels} }}"
    inspection = qinspect.inspect(save(tmp_path / "q.onnx", text, s=np.float32(0.5), z=np.int8(0)), twin, X, rank=True)
    rounded = np.rint(X * 2) / 2
    assert inspection.outputs[1].top1_agreement == np.mean(rounded.argmax(1) == X.argmax(1)) < 1
    assert inspection.tensors[0].impact == pytest.approx(np.sum((rounded - X) ** 2) / np.sum(X**2), rel=1e-4)


def test_a_quantized_reference_is_compared_after_its_own_folded_relu(tmp_path):
    model = quantized(tmp_path, "a = MatMul(x, w) r = Relu(a) y = MatMul(r, v)", w=W, v=V)
    inspection = qinspect.inspect(model, model, X)
    assert not [finding.rule for finding in inspection.findings if finding.severity != "note"]
    assert {t.accumulated.sqnr_db for t in inspection.tensors if t.role == "activation"} == {np.inf}
