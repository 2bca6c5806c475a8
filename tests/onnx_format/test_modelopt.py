"""ModelOpt's operators for TensorRT, against NumPy and ml_dtypes."""

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, int4

import qinspect
from qinspect.analysis.measure.activations.taps import plan_taps
from qinspect.formats import read
from tests.onnx_format.models import save

WEIGHTS = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")
NVFP4_INPUT = """q, b = trt.TRT_FP4DynamicQuantize<axis = -1, block_size = 16>(x, s)
    blocks = DequantizeLinear(b, s) d = DequantizeLinear<axis = -1, block_size = 16>(q, blocks)"""
MXFP8 = """q, b = trt.TRT_MXFP8DynamicQuantize<axis = -1, block_size = 32>(x)
    d = trt.TRT_MXFP8DequantizeLinear<axis = -1, block_size = 32>(q, b)
    v = trt.TRT_MXFP8DequantizeLinear<axis = -1, block_size = 32>(w, e)"""


def model(path, body, **constants):
    return save(path / "m.onnx", f"m (float[N, 64] x) => (float[N, 64] y) {{ {body} y = MatMul(d, v) }}", **constants)


def types(graph):
    assert not graph.unread
    return {name: (each.quantizer.scheme, each.quantizer.type_name) for name, each in graph.quantized.items()}


def rules(path):
    return [(each.rule, each.tensors[0]) for each in qinspect.inspect(path, measure=False).findings]


def test_fp8_pairs(tmp_path):
    body = """q = trt.TRT_FP8QuantizeLinear(x, s) d = trt.TRT_FP8DequantizeLinear(q, s)
        c = trt.TRT_FP8QuantizeLinear(w, s) v = trt.TRT_FP8DequantizeLinear(c, s)"""
    scale = np.float32(0.01)
    graph = read(model(tmp_path, body, w=WEIGHTS, s=scale))
    assert types(graph) == dict.fromkeys("xw", ("affine", "float8_e4m3fn"))
    np.testing.assert_array_equal(graph.quantized["w"].reals(), (WEIGHTS / scale).astype(float8_e4m3fn) * scale)


def test_int4_blocks(tmp_path):
    body = "d = Relu(x) v = trt.TRT_INT4DequantizeLinear<axis = 0, block_size = 32>(w, s)"
    codes, scale = WEIGHTS.astype(int4), np.abs(WEIGHTS[:2])
    graph = read(model(tmp_path, body, w=codes, s=scale))
    np.testing.assert_array_equal(graph.quantized["w"].reals(), codes.astype("f4") * scale.repeat(32, 0))


def test_mxfp8(tmp_path):
    codes, exponents = WEIGHTS.astype(float8_e4m3fn), np.arange(128, dtype="u1").reshape(64, 2) % 9 + 120
    graph = read(model(tmp_path, MXFP8, w=codes, e=exponents))
    assert types(graph) == {"x": ("dynamic", "float8_e4m3fn"), "w": ("affine", "float8_e4m3fn")}
    expected = codes.astype("f4") * 2 ** (exponents.repeat(32, 1) - 127.0)
    np.testing.assert_array_equal(graph.quantized["w"].reals(), expected)
    exponents[5, 1] = 255
    assert rules(model(tmp_path, MXFP8, w=codes, e=exponents)) == [("non-finite-range", "w")]


def test_dynamic_blocks_are_not_measured_as_one_range(tmp_path):
    graph = read(model(tmp_path, MXFP8, w=WEIGHTS.astype(float8_e4m3fn), e=np.full((64, 2), 127, "u1")))
    taps, gaps = plan_taps(graph, None, {})
    assert not taps and "blocks" in gaps["x"]


def test_mxfp8_weights_that_are_still_float_are_named(tmp_path):
    assert "not compressed" in read(model(tmp_path, MXFP8, w=WEIGHTS, e=np.float32(1))).unread[0]


def test_nvfp4(tmp_path):
    path = model(tmp_path, f"{NVFP4_INPUT} v = trt.TRT_FP4QDQ<block_size = 16>(w)", w=WEIGHTS, s=np.float32(0.002))
    graph = read(path)
    assert types(graph) == {
        "b": ("affine", "float8_e4m3fn"),
        "x": ("dynamic", "float4_e2m1fn"),
        "w": ("affine", "float4_e2m1fn"),
    }
    shared = np.abs(WEIGHTS).max() / np.float32(6 * 448)
    peaks = np.abs(WEIGHTS).reshape(64, 4, 16).max(2).repeat(16, 1)
    scale = (peaks / (6 * shared)).astype(float8_e4m3fn) * shared
    np.testing.assert_array_equal(graph.quantized["w"].reals(), (WEIGHTS / scale).astype(float4_e2m1fn) * scale)
    assert not rules(path)


@pytest.mark.parametrize(("scale", "rule"), [(np.nan, "non-finite-range"), (0, "degenerate-range")])
def test_the_fixed_scale_of_a_dynamic_input_is_checked(tmp_path, scale, rule):
    assert rules(model(tmp_path, f"{NVFP4_INPUT} v = Identity(w)", w=WEIGHTS, s=np.float32(scale))) == [(rule, "b")]
