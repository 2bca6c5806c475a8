"""Small quantized models for every device."""

import numpy as np
import openvino.opset13 as ops

from qinspect.formats import read
from tests.onnx_format import models as onnx_models
from tests.openvino import models as ir_models
from tests.tflite.models import Model


def qdq_cnn(path, dtype=np.int8, between="Relu", **changes):
    """Two convolutions in QDQ form with open sizes and no node names. Their 7-bit weights saturate on no CPU."""
    random = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    step = np.float32(8 / (limits.max - limits.min))
    constants = {
        "step": step,
        "middle": dtype((limits.max + limits.min + 1) // 2),
        "low": dtype(limits.min),
        "w1": random.integers(-63, 64, (8, 4, 3, 3), np.int8),
        "w2": random.integers(-63, 64, (8, 8, 3, 3), np.int8),
        "sw": np.float32(0.003),
        "zw": np.int8(0),
    }
    text = f"""cnn (float[N, 4, H, 8] x) => (float[N, 8, H, 8] y) {{
        xq = QuantizeLinear(x, step, middle)
        xd = DequantizeLinear(xq, step, middle)
        w1d = DequantizeLinear(w1, sw, zw)
        raw = Conv<pads = [1, 1, 1, 1]>(xd, w1d)
        active = {between}(raw)
        aq = QuantizeLinear(active, step, low)
        ad = DequantizeLinear(aq, step, low)
        w2d = DequantizeLinear(w2, sw, zw)
        last = Conv<pads = [1, 1, 1, 1]>(ad, w2d)
        yq = QuantizeLinear(last, step, middle)
        y = DequantizeLinear(yq, step, middle)
    }}"""
    return read(onnx_models.save(path, text, external=True, **constants | changes))


def ir_cnn(folder):
    """The same two convolutions, with FakeQuantize layers."""
    x = y = ir_models.parameter(-1, 4, -1, 8)
    for depth, (inputs, low) in enumerate(((4, -4 * 128 / 127), (8, 0))):
        y = ir_models.fake_quantize(y, low, 4, name=f"input {depth}")
        weights = ops.constant(ir_models.normal(8, inputs, 3, 3, seed=depth).clip(-2, 2) / 10)
        weights = ir_models.fake_quantize(weights, -0.5, 0.5, 255, name=f"weights {depth}")
        y = ops.relu(ops.convolution(y, weights, [1, 1], [1, 1], [1, 1], [1, 1]))
    return ir_models.save(folder, [y], [x])


def tflite_cnn(path, kind="int8"):
    """The same two convolutions with an open batch size, between a float input and output. All names are alike."""
    random, model = np.random.default_rng(0), Model()

    def activation(storage, channels, *parameters):
        return model.tensor("same", storage, [1, 8, 8, channels], *parameters, shapeSignature=[-1, 8, 8, channels])

    image = activation("float32", 4)
    x = model.op("QUANTIZE", [image], activation(kind, 4, 0.03))
    for inputs in (4, 8):
        weights = model.constant("weights", random.integers(-63, 64, (8, 3, 3, inputs)).astype(kind), 0.003)
        bias = model.constant("bias", random.integers(-500, 500, 8, np.int32), 0.003 * 0.03)
        x = model.op("CONV_2D", [x, weights, bias], activation(kind, 8, 0.03, 3), "Conv2DOptions", strideH=1, strideW=1)
    return read(model.save(path, [image], [model.op("DEQUANTIZE", [x], activation("float32", 8))]))
