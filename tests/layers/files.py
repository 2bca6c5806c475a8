"""Layer files for the tests."""

import json

import numpy as np

from qinspect.engines import RunOptions, engine_for
from qinspect.formats import read

EVERY_KIND = """\
version = 1

[[inputs]]
name = "x"
shape = ["?", 2, 4, 4]

[[constants]]
name = "floor"
type = "int8"
scale = 0.1
codes = [-5, 0, 5]

[[constants]]
name = "keep"
type = "bool"
values = [true, false, true]

[[layers]]
kind = "fake_quantize"
name = "rounded"
input_low = -2
input_high = [[[2.0]], [[3.0]]]
levels = 256

[[layers]]
kind = "scale"
name = "scaled"
scale = [[[0.5]], [[2.0]]]
bias = [[[0.25]], [[-0.25]]]

[[layers]]
kind = "quantize"
name = "codes"
output = { type = "uint8", scale = 0.05, zero_point = 128 }

[[layers]]
kind = "depthwise"
name = "blur"
padding = "same_upper"
weights = { type = "int8", scale = [0.01, 0.02], codes = [[[[9, 20], [30, -4]]], [[[5, 6], [-7, 8]]]] }
output = { type = "uint8", scale = 0.02, zero_point = 120 }

[[layers]]
kind = "convolution"
name = "conv"
activation = "relu6"
weights = { type = "int8", scale = 0.02, values = [[[[0.5]], [[-1.01]]]] }
bias = [0.3]
output = { type = "uint8", scale = 0.02 }

[[layers]]
kind = "max_pool"
name = "pool"
size = 2

[[layers]]
kind = "transpose"
name = "turned"
permutation = [0, 2, 3, 1]

[[layers]]
kind = "reshape"
name = "flat"
shape = [-1, 4]

[[layers]]
kind = "inner_product"
name = "dense"
config = "u8s8s8s32"
weights = { scale = 0.01, codes = [[10, -20, 30, 4], [-50, 6, 7, -8], [9, 10, -11, 12]] }
bias = { codes = [100, -200, 300] }
output = { scale = 0.01 }

[[layers]]
kind = "requantize"
name = "coarse"
output = { type = "int8", scale = 0.03, zero_point = 4 }

[[layers]]
kind = "maximum"
name = "high"
inputs = ["dense", "floor"]
output = { type = "int8", scale = 0.02 }

[[layers]]
kind = "minimum"
name = "low"
inputs = ["coarse", "floor"]
output = { type = "int8", scale = 0.02 }

[[layers]]
kind = "select"
name = "chosen"
inputs = ["keep", "high", "low"]
output = { type = "int8", scale = 0.02 }

[[layers]]
kind = "add"
name = "sum"
inputs = ["chosen", "dense"]
output = { type = "int8", scale = 0.02 }

[[layers]]
kind = "dequantize"
name = "real"

[[layers]]
kind = "relu"
name = "y"
"""

X = np.random.default_rng(0).normal(size=(5, 2, 4, 4)).astype(np.float32)


def read_text(folder, text, name="m.toml"):
    (folder / name).write_bytes(text.encode())
    return read(folder / name)


def read_layers(folder, x, *layers, **top):
    document = {"version": 1, **top, "inputs": [{"name": "x", **x}], "layers": layers}
    return read_text(folder, json.dumps(document, default=lambda array: array.tolist()), "m.json")


def run(graph, x=X):
    return engine_for(graph).open([tensor.key for tensor in graph.tensors], RunOptions(1)).run({"x": x})
