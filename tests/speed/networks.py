"""Small networks with enough multiply-adds to matter, in the forms that runtimes treat differently."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64
ROWS = 512
SIDE = 16


class Network:
    """An ONNX graph under construction, with the input `x`."""

    def __init__(self, shape):
        self.shape = shape
        self.nodes = []
        self.constants = []
        self.random = np.random.default_rng(0)

    def constant(self, value):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, op, *inputs, name=None, **attributes):
        name = name or f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def parameters(self, dtype, shape=()):
        limits = np.iinfo(dtype)
        scale = np.full(shape, 10 / (int(limits.max) - int(limits.min)), np.float32)
        return self.constant(scale), self.constant(np.full(shape, (int(limits.max) + int(limits.min) + 1) // 2, dtype))

    def rounded(self, x, dtype, shape=(), **attributes):
        parameters = self.parameters(dtype, shape)
        codes = self.add("QuantizeLinear", x, *parameters, **attributes)
        return self.add("DequantizeLinear", codes, *parameters, **attributes)

    def codes(self, *shape):
        """Weights' codes, scale and zero point. They have 7 bits, so that no CPU saturates them."""
        values = self.random.integers(-63, 64, shape).astype(np.int8)
        scale = np.float32(1 / 40 / np.sqrt(values.size / WIDTH))
        return self.constant(values), self.constant(scale), self.constant(np.int8(0))

    def weights(self, *shape):
        return self.add("DequantizeLinear", *self.codes(*shape))

    def save(self, path, *outputs):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)
        ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "network", [x], ends, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
        return path


def projections(path, dtype, readers=2, result=None, rows="rows", per_channel=False):
    """Products that share an input, and one more on their sum. With no `dtype`, only the weights are quantized."""
    net = Network([1, rows, WIDTH])

    def rounded(x, dtype, **options):
        return net.rounded(x, dtype, **options) if dtype else x

    x = rounded("x", dtype, **({"shape": WIDTH, "axis": 2} if per_channel else {}))
    parts = [
        rounded(net.add("MatMul", x, net.weights(WIDTH, WIDTH), name=f"shared{index}"), result or dtype)
        for index in range(readers)
    ]
    last = net.add("MatMul", rounded(net.add("Sum", *parts), dtype), net.weights(WIDTH, WIDTH), name="last")
    return net.save(path, rounded(last, dtype))


def convolution(path, form, dtype=np.uint8):
    net = Network(["batch", WIDTH, SIDE, SIDE])
    shape = (WIDTH, WIDTH, 3, 3)
    settings = {"name": "conv", "pads": [1] * 4}
    if form in ("qdq", "float result"):
        y = net.add("Conv", net.rounded("x", dtype), net.weights(*shape), **settings)
        return net.save(path, net.rounded(y, dtype) if form == "qdq" else y)
    if form == "pooled input":
        pooled = net.add("MaxPool", net.rounded("x", dtype), kernel_shape=[3, 3], pads=[1] * 4)
        return net.save(path, net.add("Conv", pooled, net.weights(*shape), **settings))
    parameters = net.parameters(dtype)
    x = net.add("QuantizeLinear", "x", *parameters)
    if form == "QLinearConv":
        y = net.add(form, x, *parameters, *net.codes(*shape), *parameters, **settings)
        return net.save(path, net.add("DequantizeLinear", y, *parameters))
    codes, scale, zero = net.codes(*shape)
    sums = net.add("Cast", net.add(form, x, codes, parameters[1], zero, **settings), to=TensorProto.FLOAT)
    return net.save(path, net.add("Mul", sums, net.add("Mul", parameters[0], scale)))


def gemm(path, bias_type=np.float32, rounded=False):
    net = Network([ROWS, WIDTH])
    weights = net.weights(WIDTH, WIDTH)
    bias = net.constant(np.ones(WIDTH, bias_type))
    if bias_type == np.int32:
        bias = net.add("DequantizeLinear", bias, net.constant(np.float32(10 / 255 / 40 / np.sqrt(WIDTH))))
    y = net.add("Gemm", net.rounded("x", np.uint8), weights, bias, name="gemm")
    return net.save(path, net.rounded(y, np.uint8) if rounded else y)


def ir_convolution(path, low, high, levels=256):
    import openvino
    from openvino import opset13 as ops

    def rounded(x, low, high, levels):
        return ops.fake_quantize(x, *map(np.float32, (low, high, low, high)), levels)

    x = ops.parameter([-1, WIDTH, SIDE, SIDE], np.float32, name="x")
    weights = ops.constant(np.random.default_rng(0).uniform(-0.1, 0.1, (WIDTH, WIDTH, 3, 3)).astype(np.float32))
    operands = rounded(x, low, high, levels), rounded(weights, -0.2, 0.2, 255)
    y = ops.convolution(*operands, [1, 1], [1, 1], [1, 1], [1, 1], name="conv")
    openvino.save_model(openvino.Model([y], [x]), path, compress_to_fp16=False)
    return path
