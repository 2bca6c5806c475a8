"""The rarer forms of ONNX quantization: each is read as the runtime computes it, named as not read, or refused."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import qinspect
from qinspect.errors import FileError, NothingQuantized
from qinspect.formats import read
from qinspect_kernels import quantize
from tests.onnx_format.models import dense, run, save

CODES = np.arange(64, dtype=np.int8).reshape(8, 8)
ONE = np.float32(1)


def model(tmp_path, body, opset=21, **constants):
    return save(tmp_path / "m.onnx", f"m (float[1, 8] x) => (float[1, 8] y) {{ {body} }}", opset, **constants)


@pytest.mark.parametrize(
    ("opset", "values", "scale", "precision"),
    [
        (21, "f2", "f2", 0),
        (23, "f2", "f2", 0),
        (23, "f4", "f2", 0),
        (23, "f2", "f4", 0),
        (23, "f2", "f2", TensorProto.FLOAT),
        (23, "f4", "f4", TensorProto.FLOAT16),
    ],
)
def test_the_division_has_the_runtimes_precision(tmp_path, opset, values, scale, precision):
    w = np.random.default_rng(0).normal(size=4096).astype(values)
    w[:3] = 60000, -np.inf, 1e-7
    attribute = f"<precision = {precision}>" if precision else ""
    text = f"m () => (int8[4096] q) {{ q = QuantizeLinear{attribute}(w, s, z) }}"
    path = save(tmp_path / "m.onnx", text, opset, w=w, s=np.array(0.0313, scale), z=np.int8(3))
    tensor, expected = read(path).quantized["w"], run(path, {})["q"]
    np.testing.assert_array_equal(tensor.codes(), expected)
    np.testing.assert_array_equal(quantize(w.astype("f4"), tensor.grid), expected)


def test_scales_that_are_quantized_themselves(tmp_path):
    body = """scales = DequantizeLinear(small_scales, unit)
        w = DequantizeLinear<axis = -1, block_size = 4>(codes, scales)
        y = MatMul(x, w)"""
    random = np.random.default_rng(0)
    codes = random.choice([-6, -2, 1, 4], (8, 8)).astype(ml_dtypes.float4_e2m1fn)
    scales = random.uniform(50, 400, (8, 2)).astype(ml_dtypes.float8_e4m3fn)
    path = model(tmp_path, body, 23, codes=codes, small_scales=scales, unit=np.float32(0.01))
    (expected,) = ReferenceEvaluator(str(path)).run(["w"], {"x": np.ones((1, 8), "f4")})
    np.testing.assert_array_equal(read(path).quantized["codes"].reals(), expected)
    assert qinspect.inspect(path, measure=False).passed and not read(path).unread
    model(tmp_path, body, 23, codes=codes, small_scales=np.zeros_like(scales), unit=np.float32(0.01))
    assert not qinspect.inspect(path, measure=False).passed


def test_alpha_multiplies_the_bias_of_a_qgemm(tmp_path):
    body = "q = QuantizeLinear(x, s, z) y = com.microsoft.QGemm<alpha = 0.5>(q, s, z, w, s, zw, b)"
    constants = {"s": np.float32(0.1), "z": np.uint8(0), "zw": np.int8(0), "b": np.arange(8, dtype="i4") * 100}
    path = model(tmp_path, body, w=CODES, **constants)
    expected = run(path, {"x": np.zeros((1, 8), "f4")})["y"][0]
    np.testing.assert_allclose(read(path).quantized["b"].reals(), expected, rtol=1e-6)


def n_bits(tmp_path, shape, attribute=""):
    body = f"y = com.microsoft.MatMulNBits<K = 8, N = 8, bits = 4, block_size = 16{attribute}>(x, b, s)"
    return model(tmp_path, body, b=np.full(shape, 0x21, "u1"), s=np.ones(shape[:2], "f4"))


@pytest.mark.parametrize("shape", [(0, 1, 8), (8, 0, 8), (0, 0, 0)])
def test_an_omitted_projection_is_no_fault(tmp_path, shape):
    inspection = qinspect.inspect(n_bits(tmp_path, shape), inputs=np.ones((1, 8), "f4"))
    assert inspection.passed and not inspection.findings
    with pytest.raises(FileError, match="does not fit"):
        read(n_bits(tmp_path, (0, 3, 8)))


def test_prepacked_weights_are_not_decoded_as_plain_ones(tmp_path):
    graph = read(n_bits(tmp_path, (8, 1, 8), ", weight_prepacked = 1"))
    assert not graph.quantized and len(graph.unread) == 1 and "prepacked" in graph.unread[0]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("v = trt.TRT_INT4DequantizeLinear(w, s) y = MatMul(x, v)", "TRT_INT4DequantizeLinear"),
        ("y = trt.TRT_FP4QDQ(x)", "TRT_FP4QDQ"),
        ("y = com.microsoft.GemmFloat8(x, w)", "GemmFloat8"),
        ("y = com.microsoft.MatMulPacked(x, w)", "MatMulPacked"),
        ('y = com.microsoft.GroupQueryAttention<k_quant_type = "PER_TENSOR">(x)', "GroupQueryAttention"),
        ("y = acme.Product(x, w, s)", "w: not read"),
        ("i = Cast<to = 7>(w) v = Gather(table, i) y = MatMul(x, v)", "w: not read"),
        ("small = Cast<to = 17>(x) y = Cast<to = 1>(small)", "small: not read"),
        ("d = Div(x, s) r = Round(d) c = Clip(r, low, high) y = Mul(c, s)", "r: not read"),
    ],
)
def test_a_model_with_unread_parts_is_never_called_float(tmp_path, body, named):
    path = model(tmp_path, body, w=CODES, s=ONE, table=np.ones(64, "f4"), low=-128 * ONE, high=127 * ONE)
    assert len(read(path).unread) == 1
    with pytest.raises(FileError, match=named) as refusal:
        qinspect.inspect(path, measure=False)
    assert not isinstance(refusal.value, NothingQuantized)


@pytest.mark.parametrize(
    "body",
    [
        "f = Cast<to = 1>(mask) y = MatMul(x, f)",
        "i = Cast<to = 7>(order) y = Gather<axis = 1>(x, i)",
        "t = Transpose(w) v = DequantizeLinear(t, s) y = MatMul(x, v)",
        "f = Cast<to = 1>(order) scales = Mul(f, s) v = DequantizeLinear(w, scales) y = MatMul(x, v)",
        "r = Round(x) y = Clip(r, low, high)",
        'y = com.microsoft.GroupQueryAttention<k_quant_type = "NONE">(x)',
    ],
)
def test_masks_indices_and_folded_constants_are_not_unread(tmp_path, body):
    mask, order = np.tri(8, dtype="u1"), np.arange(8, dtype="u1")
    assert not read(model(tmp_path, body, w=CODES, s=ONE, mask=mask, order=order, low=0 * ONE, high=255 * ONE)).unread


def test_a_compiled_model_is_refused(tmp_path):
    with pytest.raises(FileError, match="EPContext; give the file from before compiling"):
        read(model(tmp_path, "q = QuantizeLinear(x, s) y = com.microsoft.EPContext(q)", s=ONE))


@pytest.mark.parametrize(
    "step",
    [
        "w{0} = ConstantOfShape(shape) q{0} = QuantizeLinear(w{0}, s{0})",
        "w{0} = Transpose(w) q{0} = QuantizeLinear(w{0}, s{0})",
        "q{0} = QuantizeLinear(w, s{0})",
    ],
)
def test_computed_constants_are_limited_in_total(tmp_path, step):
    def with_steps(count):
        body = " ".join(["w = ConstantOfShape(shape) y = Relu(x)", *map(step.format, range(count))])
        scales = {f"s{index}": ONE + index for index in range(count)}
        return model(tmp_path, body, shape=np.int64([4096, 4096]), **scales)

    assert len(read(with_steps(2)).quantized) == 2
    with pytest.raises(FileError, match="constants are too large"):
        read(with_steps(5))


def test_metadata_has_the_opsets_in_use_and_the_interface(tmp_path):
    dense(tmp_path / "m.onnx")
    expected = {"opset ai.onnx": "13", "input 0": "x: float32 [?, 8]", "output 0": "out: float32 [?, 4]"}
    assert read(tmp_path / "m.onnx").metadata.values == expected
