"""A small convolutional network, as a QDQ model and as plain NumPy in which one layer can have a fault."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

CHANNELS, SIZE, DEPTH = 8, 10, 6
ZERO = 96
NAMES = [f"act{index}" for index in range(DEPTH)]


class Network:
    """Each layer is a 3 x 3 convolution and a ReLU. Its range starts below 0, so the ReLU and zero point matter."""

    def __init__(self, seed=0):
        random = np.random.default_rng(seed)
        self.inputs = random.normal(0.5, 1, (4, CHANNELS, SIZE, SIZE)).astype(np.float32)
        self.scales = [np.float32(0.04)]
        self.layers = []
        codes = self._entry()
        for index in range(DEPTH):
            weights = random.integers(-127, 128, (CHANNELS, CHANNELS, 3, 3)).astype(np.int8)
            weight_scales = random.uniform(0.001, 0.003, CHANNELS).astype(np.float32)
            self.layers.append((weights, weight_scales, random.integers(-20000, 20000, CHANNELS).astype(np.int32)))
            self.scales.append(np.float32(self._reals(index, codes, None).max() / (255 - ZERO)))
            codes = self._layer(index, codes, None)

    def _entry(self):
        return (np.rint(self.inputs / self.scales[0]) + ZERO).clip(0, 255)

    def run(self, fault=None, at=None, flips=0.0):
        """Each layer's codes by name. `flips` is the share of the values that each layer rounds the other way."""
        random = np.random.default_rng(1)
        codes = self._entry()
        tensors = {}
        for index, name in enumerate(NAMES):
            codes = self._layer(index, codes, fault if index == at else None)
            flipped = (random.random(codes.shape) < flips) * (codes > ZERO) * random.choice([-1, 1], codes.shape)
            codes = (codes + flipped).clip(0, 255)
            tensors[name] = codes.astype(np.uint8)
        return tensors

    def _reals(self, index, codes, fault):
        weights, weight_scales, bias = self.layers[index]
        fill = 0 if fault == "padding" else ZERO
        padded = np.pad(codes.astype(np.int64), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
        products = np.einsum("nchwij,ocij->nhwoijc", windows, weights.astype(np.int64))
        if fault == "pairs":
            products = (products[..., ::2] + products[..., 1::2]).clip(-32768, 32767)
        sums = products.sum((-3, -2, -1))
        sums -= 0 if fault == "input zero point" else ZERO * weights.sum((1, 2, 3))
        sums += 0 if fault == "bias" else bias
        if fault == "wrap":
            sums = sums.astype(np.int16)
        if fault == "float16":
            with np.errstate(over="ignore"):
                sums = sums.astype(np.float16)
        unit = self.scales[index] * (weight_scales[0] if fault == "one scale" else weight_scales)
        return np.moveaxis(sums.astype(np.float32) * unit, -1, 1)

    def _layer(self, index, codes, fault):
        reals = self._reals(index, codes, fault)
        ratio = (reals if fault == "relu" else np.maximum(reals, 0)) / self.scales[index + 1]
        codes = np.floor(ratio) if fault == "floor" else np.rint(ratio)
        codes += 0 if fault == "output zero point" else ZERO
        if fault == "layout":
            codes = np.moveaxis(codes, 1, -1).reshape(codes.shape)
        if fault == "one channel":
            codes[:, 3] += np.random.default_rng(2).integers(10, 30, codes[:, 3].shape)
        if fault == "left edge":
            codes[..., 0] += 20
        if fault == "peaks":
            codes = np.where(codes > ZERO + 90, codes - 60, codes)
        return codes.clip(0, 255)

    def save(self, path):
        nodes = []
        constants = [numpy_helper.from_array(np.uint8(ZERO), "zero")]

        def constant(name, values):
            constants.append(numpy_helper.from_array(np.asarray(values), name))
            return name

        def rounded(name, scale):
            stated = [constant(f"{name}_scale", scale), "zero"]
            nodes.append(helper.make_node("QuantizeLinear", [name, *stated], [f"{name}_codes"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}_codes", *stated], [f"{name}_rounded"]))
            return f"{name}_rounded"

        def dequantized(name, codes, scales):
            inputs = [constant(name, codes), constant(f"{name}_scale", scales)]
            nodes.append(helper.make_node("DequantizeLinear", inputs, [f"{name}_reals"], axis=0))
            return f"{name}_reals"

        x = rounded("x", self.scales[0])
        for index, (weights, weight_scales, bias) in enumerate(self.layers):
            inputs = [
                x,
                dequantized(f"weights{index}", weights, weight_scales),
                dequantized(f"bias{index}", bias, self.scales[index] * weight_scales),
            ]
            nodes.append(helper.make_node("Conv", inputs, [f"sums{index}"], f"conv{index}", pads=[1] * 4))
            nodes.append(helper.make_node("Relu", [f"sums{index}"], [NAMES[index]], f"relu{index}"))
            x = rounded(NAMES[index], self.scales[index + 1])
        ends = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", CHANNELS, SIZE, SIZE]) for name in ("x", x)
        ]
        graph = helper.make_graph(nodes, "network", ends[:1], ends[1:], constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        path.write_bytes(model.SerializeToString())
        return path
