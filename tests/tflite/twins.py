"""A small MobileNet in float, and its twin with one scale for each tensor, as a plain quantizer would write it."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tests.tflite.models import Model

NONE, RELU, RELU6 = 0, 1, 3
_SIDE = 8
_OPTIONS = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
}


def pictures(count, seed):
    """Smooth noise around 0.5, so that neighbouring pixels are alike and rounding errors shift the means."""
    coarse = np.random.default_rng(seed).random((count, _SIDE // 2, _SIDE // 2, 3), np.float32)
    return coarse.repeat(2, 1).repeat(2, 2)


def run(path, inputs, every_tensor=False):
    """The real values of the output or, by name, of every tensor, from LiteRT alone."""
    model = Interpreter(str(path), experimental_preserve_all_tensors=every_tensor)
    model.allocate_tensors()
    (x,), (y,) = model.get_input_details(), model.get_output_details()
    wanted = model.get_tensor_details() if every_tensor else [y]
    found = {each["name"]: [] for each in wanted}
    for picture in inputs:
        scale, zero_point = x["quantization"]
        model.set_tensor(
            x["index"], (np.rint(picture / scale) + zero_point if scale else picture)[None].astype(x["dtype"])
        )
        model.invoke()
        for each in wanted:
            scale, zero_point = each["quantization"]
            found[each["name"]].append((model.get_tensor(each["index"]).astype(float) - zero_point) * (scale or 1))
    return {name: np.array(values) for name, values in found.items()} if every_tensor else np.array(found[y["name"]])


class _Network:
    def __init__(self, kind, seen, seed, drift):
        self.model = Model()
        self.kind = kind
        self.seen = seen
        self.random = np.random.default_rng(seed)
        self.drift = drift
        self.parameters = {}

    def activation(self, name, shape, like=None):
        """`like` names the tensors whose values the range must hold."""
        if self.seen is None:
            return self.model.tensor(name, "float32", shape)
        values = np.concatenate([[0], *(self.seen[each].ravel() for each in like or [name])])
        scale = np.float32(np.ptp(values) / 255)
        zero_point = round(-values.min() / scale) + np.iinfo(self.kind).min
        index = self.model.tensor(name, self.kind, shape, scale, zero_point)
        self.parameters[index] = scale
        return index

    def product(self, op, name, x, weights, shape, fused, like=None):
        weights = np.float32(weights)
        sizes = np.abs(np.moveaxis(weights, -1 if op == "DEPTHWISE_CONV_2D" else 0, 0)).reshape(shape[-1], -1).sum(1)
        bias = np.float32(self.random.uniform(0, 0.2, shape[-1]) * sizes.clip(max=2))
        if self.seen is None:
            constants = self.model.constant(f"{name}/w", weights), self.model.constant(f"{name}/b", bias)
        else:
            weights *= 1 + self.drift * np.random.default_rng(0).normal(size=weights.shape)
            scale = np.float32(np.abs(weights).max() / 127)
            zero_point = 128 * (self.kind == "uint8")
            codes = (np.rint(weights / scale) + zero_point).astype(self.kind)
            bias_scale = scale * self.parameters[x]
            constants = (
                self.model.constant(f"{name}/w", codes, scale, zero_point=zero_point),
                self.model.constant(f"{name}/b", np.rint(bias / bias_scale).astype(np.int32), bias_scale),
            )
        options = _OPTIONS[op]
        fields = {} if op == "FULLY_CONNECTED" else {"strideH": 1, "strideW": 1}
        fields |= {"padding": 1, "depthMultiplier": 1} if op == "DEPTHWISE_CONV_2D" else {}
        y = self.activation(name, shape, like)
        return self.model.op(op, [x, *constants], y, options, fusedActivationFunction=fused, **fields)

    def normal(self, *shape):
        return self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    def save(self, path):
        """A stem, an inverted residual block with uneven channels, two branches that are joined, and a head."""
        model, full, half = self.model, [1, _SIDE, _SIDE], [1, _SIDE // 2, _SIDE // 2]
        first, second = (2 ** self.random.uniform(-4, 0, 16) for _ in range(2))
        first[:2] = 12  # these reach the bound of their ReLU6
        image = self.activation("image", [*full, 3])
        stem = self.product("CONV_2D", "stem", image, self.normal(8, 3, 3, 3), [*full, 8], NONE)
        x = self.product(
            "CONV_2D", "wide", stem, self.normal(16, 1, 1, 8) * first[:, None, None, None], [*full, 16], RELU6
        )
        margins = model.constant("margins", np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]))
        x = model.op("PAD", [x, margins], self.activation("padded", [1, _SIDE + 2, _SIDE + 2, 16], ["wide"]))
        weights = (self.normal(1, 3, 3, 16) * 4 + 0.1) * second / first
        x = self.product("DEPTHWISE_CONV_2D", "depthwise", x, weights, [*full, 16], RELU)
        x = self.product("CONV_2D", "narrow", x, self.normal(8, 1, 1, 16) / second, [*full, 8], NONE)
        x = model.op("ADD", [stem, x], self.activation("sum", [*full, 8]), "AddOptions")
        pool = {"strideH": 2, "strideW": 2, "filterHeight": 2, "filterWidth": 2}
        x = model.op("MAX_POOL_2D", [x], self.activation("pooled", [*half, 8], ["sum"]), "Pool2DOptions", **pool)
        branches = [
            self.product("CONV_2D", name, x, self.normal(6, 1, 1, 8), [*half, 6], RELU, ["joined"])
            for name in ("left", "right")
        ]
        x = model.op("CONCATENATION", branches, self.activation("joined", [*half, 12]), "ConcatenationOptions", axis=3)
        flat = self.activation("flat", [1, 192], ["joined"])
        x = model.op("RESHAPE", [x, model.constant("shape", np.int32([1, 192]))], flat)
        x = self.product("FULLY_CONNECTED", "logits", x, self.normal(10, 192) * 3, [1, 10], NONE)
        return model.save(path, [image], [x])


def twins(folder, kind, seed=0, drift=0.0):
    """The quantized model and the float one. `drift` moves the former's weights, as training would."""
    reference = _Network(kind, None, seed, 0).save(folder / "float.tflite")
    seen = run(reference, pictures(64, 0), every_tensor=True)
    return _Network(kind, seen, seed, drift).save(folder / "model.tflite"), reference
