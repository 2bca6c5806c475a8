"""Tiny models with one fault each, and near misses that have none, with the finding that each must give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import openvino.opset13 as ops

from tests.onnx_format import models as onnx_models
from tests.openvino import models as ir_models
from tests.tflite.models import Model

f32 = np.float32


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[Path], Path]
    """Writes the model into a folder, and returns its path."""
    rule: str | None = None
    severity: str = "error"
    tensor: str | None = None
    channel: int | None = None
    target: str | None = None
    unrepairable: str | None = None
    """Words from the reason that `fix` gives, if the file alone is not enough to repair it."""


def onnx_file(text, **constants):
    return lambda folder: onnx_models.save(folder / "model.onnx", text, **constants)


def dense(input_scale=0.05, input_zero=0, weight_scales=(0.004,) * 3, bias_factor=1, axis="<axis = 0>", **stored):
    """A Gemm of 6 inputs and 3 outputs in QDQ form, with a scale for each output."""
    text = f"""dense (float[N, 6] x) => (float[N, 3] out) {{
        xq = QuantizeLinear(x, sx, zx)
        xd = DequantizeLinear(xq, sx, zx)
        wd = DequantizeLinear{axis}(w, sw, zw)
        bd = DequantizeLinear<axis = 0>(b, sb)
        y = Gemm<transB = 1>(xd, wd, bd)
        yq = QuantizeLinear(y, sy, zy)
        out = DequantizeLinear(yq, sy, zy)
    }}"""
    codes = np.random.default_rng(0).integers(-127, 128, (3, 6), np.int8)
    codes[:, 0] = 127
    constants = {
        "sx": f32(input_scale),
        "zx": np.int8(input_zero),
        "w": codes,
        "sw": f32(weight_scales),
        "zw": np.zeros(3, np.int8),
        "b": np.int32([700, 0, -250]),
        "sb": f32([0.05 * 0.004 * bias_factor] * 3),
        "sy": f32(0.1),
        "zy": np.int8(0),
    }
    return onnx_file(text, **constants | stored)


def offset_input():
    text = """offset (float[1, 5] x) => (float[1, 5] out) {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        out = Neg(d)
    }"""
    return onnx_file(text, s=f32(0.05), z=np.int8(-20))


def masked_softmax():
    text = """attend (float[1, 5] logits, float[1, 5] mask) => (float[1, 5] out) {
        masked = Add(logits, mask)
        q = QuantizeLinear(masked, s, z)
        d = DequantizeLinear(q, s, z)
        out = Softmax(d)
    }"""
    return onnx_file(text, s=np.finfo(f32).max / f32(255), z=np.int8(127))


def pixels_beside_probabilities():
    text = """head (float[1, 4] corners, float[1, 2] chances) => (float[1, 6] out) {
        aq = QuantizeLinear(corners, wide, z)
        a = DequantizeLinear(aq, wide, z)
        bq = QuantizeLinear(chances, narrow, z)
        b = DequantizeLinear(bq, narrow, z)
        both = Concat<axis = 1>(a, b)
        q = QuantizeLinear(both, wide, z)
        out = DequantizeLinear(q, wide, z)
    }"""
    return onnx_file(text, wide=f32(800 / 255), narrow=f32(1 / 255), z=np.uint8(0))


def signed_blocks():
    text = """blocks (float[1, 32] x) => (float[1, 2] out) {
        wd = DequantizeLinear<axis = 0, block_size = 16>(w, s)
        out = MatMul(x, wd)
    }"""
    codes = np.random.default_rng(0).integers(-8, 8, (32, 2), np.int8).astype(ml_dtypes.int4)
    return onnx_file(text, w=codes, s=f32([[-0.05, 0.04], [0.03, -0.06]]))


def long_sum(terms=80_000):
    """255 * 127 * terms is more than int32 holds."""
    text = f"sum (uint8[1, {terms}] x) => (int32[1, 1] out) {{ out = MatMulInteger(x, w) }}"
    return onnx_file(text, w=np.full((terms, 1), 127, np.int8))


def fake_quantize(inputs=(-2, 2), outputs=None, levels=256):
    """An OpenVINO FakeQuantize of three channels, of which the last has the given bounds."""

    def build(folder):
        x = ir_models.parameter(1, 3, 2, 2)
        bounds = zip((-2, 2, -2, 2), (*inputs, *(outputs or inputs)), strict=True)
        constants = [ops.constant(f32([usual, usual, last]).reshape(1, 3, 1, 1)) for usual, last in bounds]
        return ir_models.save(folder, [ir_models.named(ops.fake_quantize(x, *constants, levels), "fq")], [x]).path

    return build


def convolution(folder, weight_zero=0, output_scale=0.1):
    model = Model()
    x = model.tensor("x", "int8", [1, 3, 3, 2], 0.05)
    codes = np.random.default_rng(0).integers(-127, 128, (3, 2, 2, 2), np.int8)
    codes[:, 0, 0, 0] = 127
    weights = model.constant("w", codes, [0.004] * 3, zero_point=weight_zero)
    bias = model.constant("b", np.int32([700, 0, -250]), [0.05 * 0.004] * 3)
    y = model.tensor("y", "int8", [1, 3, 3, 3], output_scale)
    model.op("CONV_2D", [x, weights, bias], y, "Conv2DOptions", strideH=1, strideW=1)
    return model.save(folder / "model.tflite", [x], [y])


def maximum_of_two_scales(folder):
    model = Model()
    inputs = [model.tensor("a", "int8", [1, 6], 0.05), model.tensor("b", "int8", [1, 6], 0.2)]
    y = model.op("MAXIMUM", inputs, model.tensor("y", "int8", [1, 6], 0.05))
    return model.save(folder / "model.tflite", inputs, [y])


def logistic_with_a_free_scale(folder):
    model = Model()
    x = model.tensor("x", "int8", [1, 6], 0.05)
    y = model.op("LOGISTIC", [x], model.tensor("y", "int8", [1, 6], 1 / 200, -128))
    return model.save(folder / "model.tflite", [x], [y])


_PRUNED = np.int8([[127, -40, 9, 77, -101, 3], [0] * 6, [-127, 64, 31, -8, 90, -55]])
_SATURATED = {"weight_scales": [1e-9] * 3, "sb": f32([0.05 * 1e-9] * 3), "b": np.int32([2**31 - 1, 0, -250])}

CASES = [
    Case("onnx sound layer", dense()),
    Case("onnx NaN activation scale", dense(np.nan), "non-finite-range", tensor="x"),
    Case(
        "onnx infinite weight scale", dense(weight_scales=[0.004, np.inf, 0.004]), "non-finite-range", "error", "w", 1
    ),
    Case("onnx zero activation scale", dense(0), "degenerate-range", tensor="x"),
    Case(
        "onnx pruned channel", dense(weight_scales=[0.004, 0, 0.004], w=_PRUNED), "degenerate-range", "warning", "w", 1
    ),
    Case("onnx negative scale", dense(-0.05, bias_factor=-1), "negative-scale", "warning", "x"),
    Case("onnx wrong bias scale", dense(bias_factor=7), "bias-scale-mismatch", tensor="b"),
    Case("onnx saturated bias", dense(**_SATURATED), "bias-saturated", "error", "b", 0, unrepairable="--reference"),
    Case("onnx missing axis", dense(axis=""), "axis-mismatch", tensor="w"),
    Case("onnx zero point", dense(input_zero=-20)),
    Case("onnx zero point on TensorRT", offset_input(), "zero-point-illegal", tensor="x", target="tensorrt"),
    Case("onnx quantized bias on TensorRT", dense(), "target-refuses", tensor="b", target="tensorrt"),
    Case("onnx mask in a range", masked_softmax(), "sentinel-range", tensor="masked"),
    Case("onnx pixels beside probabilities", pixels_beside_probabilities(), "range-crushed", tensor="chances"),
    Case("onnx signed block scales", signed_blocks()),
    Case("onnx long sum", long_sum(), "accumulator-overflow", "warning", "w", unrepairable="fewer bits"),
    Case("openvino sound quantizer", fake_quantize()),
    Case("openvino NaN input bound", fake_quantize((np.nan, 2), (-2, 2)), "non-finite-range", "error", "fq", 2),
    Case("openvino infinite output bound", fake_quantize((-2, 2), (-2, np.inf)), "non-finite-range", "error", "fq", 2),
    Case("openvino equal input bounds", fake_quantize((2, 2), (-2, 2)), "degenerate-range", "error", "fq", 2),
    Case("openvino pruned channel", fake_quantize((0, 0)), "degenerate-range", "warning", "fq", 2),
    Case("openvino inverted bounds", fake_quantize((2, -2), (-2, 2)), "inverted-range", "warning", "fq", 2),
    Case("openvino threshold", fake_quantize((0, 0), (-1, 1), levels=2)),
    Case("openvino constant channel", fake_quantize((-2, 2), (1, 1))),
    Case("tflite sound convolution", convolution),
    Case("tflite weight zero point", partial(convolution, weight_zero=4), "zero-point-illegal", tensor="w"),
    Case("tflite huge multiplier", partial(convolution, output_scale=6e-7), "requantize-multiplier", tensor="y"),
    Case("tflite maximum of two scales", maximum_of_two_scales, "shared-params-required", tensor="b"),
    Case("tflite logistic scale", logistic_with_a_free_scale, "fixed-output-params", tensor="y"),
]
