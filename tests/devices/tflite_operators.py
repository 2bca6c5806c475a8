"""TFLite models of one operator each, in every type, on both sides of the targets' limits."""

from dataclasses import dataclass, field, replace

import numpy as np

from tests.tflite.models import Model

TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
IMAGE = (1, 4, 4, 4)
_STEPS = {"int8": 1 / 128, "uint8": 1 / 128, "int16": 1 / 32768}
_ZERO_POINTS = {"uint8": 128}
_FIXED = {"SOFTMAX": (1 / 256, -128), "LOGISTIC": (1 / 256, -128), "LOG_SOFTMAX": (1 / 16, 127)}
_BIASES = {"float32": "float32", "int16": "int64"}


@dataclass
class Weights:
    shape: tuple
    kind: str = ""
    """By default as the converter has it for the input's type."""
    axis: int | None = None


@dataclass
class Bias:
    count: int
    kind: str = ""


@dataclass
class Fed:
    """An input whose type is not the case's."""

    shape: tuple
    kind: str


@dataclass
class Case:
    """An input is a shape, an array for a constant, None if it is left out, or one of the records above."""

    op: str
    inputs: list = field(default_factory=lambda: [IMAGE])
    result: tuple = IMAGE
    options: str | None = None
    fields: dict = field(default_factory=dict)
    result_type: str = ""
    results: int = 1
    types: tuple = TYPES

    def save(self, path, kind):
        model = Model()
        operands = [self._operand(model, f"in{index}", each, kind) for index, each in enumerate(self.inputs)]
        results = [self._result(model, f"out{index}", self.result_type or kind) for index in range(self.results)]
        model.op(self.op, operands, results[0], self.options, **self.fields)
        model.graph.operators[0].outputs = results
        fed = [index for index, each in zip(operands, self.inputs, strict=True) if isinstance(each, tuple | Fed)]
        return model.save(path, fed, results)

    def _result(self, model, name, kind):
        if self.op in _FIXED and kind in ("int8", "uint8"):
            scale, zero_point = _FIXED[self.op]
            return model.tensor(name, kind, self.result, scale, zero_point + _ZERO_POINTS.get(kind, 0))
        return _activation(model, name, kind, self.result)

    def _operand(self, model, name, operand, kind):
        match operand:
            case None:
                return -1
            case Fed():
                return _activation(model, name, operand.kind, operand.shape)
            case Weights():
                return _weights(model, name, operand, operand.kind or ("int8" if kind == "int16" else kind))
            case Bias():
                storage = operand.kind or _BIASES.get(kind, "int32")
                scale = None if storage == "float32" else _STEPS.get(kind, 1) / 128
                return model.constant(name, np.ones(operand.count, storage), scale)
            case tuple():
                return _activation(model, name, kind, operand)
        return model.constant(name, operand)


def _activation(model, name, kind, shape):
    return model.tensor(name, kind, shape, _STEPS.get(kind), _ZERO_POINTS.get(kind, 0), hasRank=True)


def _weights(model, name, weights, kind):
    per_byte = {"int4": 2, "int2": 4}.get(kind)
    data = np.full(np.prod(weights.shape) // per_byte, 0x15, "u1") if per_byte else np.ones(weights.shape, kind)
    scale = np.full(1 if weights.axis is None else weights.shape[weights.axis], 1 / 128)
    scale = None if "float" in kind else scale
    return model.tensor(name, kind, weights.shape, scale, _ZERO_POINTS.get(kind, 0), weights.axis or 0, data)


def ints(*values):
    return np.int32(values)


def _strides(stride, valid):
    return {"strideH": stride, "strideW": stride, "padding": int(valid)}


def _window(size, kernel, stride, valid, dilation=1):
    return (size - (kernel - 1) * dilation - 1) // stride + 1 if valid else -(-size // stride)


def conv(weights="", axis=None, bias="", stride=1, valid=False, dilation=1, groups=1, batch=1, **case):
    size = _window(16, 3, stride, valid, dilation)
    inputs = [(batch, 16, 16, 4), Weights((4, 3, 3, 4 // groups), weights, axis), Bias(4, bias)]
    fields = _strides(stride, valid) | {"dilationHFactor": dilation, "dilationWFactor": dilation}
    return Case("CONV_2D", inputs, (batch, size, size, 4), "Conv2DOptions", fields, **case)


def depthwise(weights="", axis=None, bias="", stride=1, multiplier=1, **case):
    size, depth = _window(16, 3, stride, True), 4 * multiplier
    inputs = [(1, 16, 16, 4), Weights((1, 3, 3, depth), weights, axis), Bias(depth, bias)]
    fields = _strides(stride, True) | {"depthMultiplier": multiplier}
    return Case("DEPTHWISE_CONV_2D", inputs, (1, size, size, depth), "DepthwiseConv2DOptions", fields, **case)


def dense(weights="", axis=None, bias="", **case):
    inputs = [(2, 8), Weights((4, 8), weights, axis), Bias(4, bias)]
    return Case("FULLY_CONNECTED", inputs, (2, 4), "FullyConnectedOptions", **case)


def transposed(weights="", axis=None, bias="", stride=2, **case):
    result = (1, 4 * stride, 4 * stride, 4)
    inputs = [ints(*result), Weights((4, 3, 3, 4), weights, axis), IMAGE, Bias(4, bias)]
    return Case("TRANSPOSE_CONV", inputs, result, "TransposeConvOptions", _strides(stride, False), **case)


def pool(op, kernel=2, stride=2, valid=True, size=16, **case):
    fields = _strides(stride, valid) | {"filterHeight": kernel, "filterWidth": kernel}
    after = _window(size, kernel, stride, valid)
    return Case(op, [(1, size, size, 2)], (1, after, after, 2), "Pool2DOptions", fields, **case)


def resize(op, height, width, corners=False, centers=False, **case):
    options = "ResizeBilinearOptions" if op == "RESIZE_BILINEAR" else "ResizeNearestNeighborOptions"
    fields = {"alignCorners": corners, "halfPixelCenters": centers}
    return Case(op, [IMAGE, ints(height, width)], (1, height, width, 4), options, fields, **case)


def reduce(op, axes=(1, 2), shape=IMAGE, **case):
    result = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return Case(op, [shape, ints(*axes)], result, "ReducerOptions", {"keepDims": True}, **case)


def transpose(order, shape, **case):
    return Case("TRANSPOSE", [shape, ints(*order)], tuple(shape[axis] for axis in order), "TransposeOptions", **case)


def strided(strides, **case):
    begin = [0 if step > 0 else size - 1 for step, size in zip(strides, IMAGE, strict=True)]
    end = [size if step > 0 else -size - 1 for step, size in zip(strides, IMAGE, strict=True)]
    result = tuple(-(-size // abs(step)) for step, size in zip(strides, IMAGE, strict=True))
    inputs = [IMAGE, ints(*begin), ints(*end), ints(*strides)]
    return Case("STRIDED_SLICE", inputs, result, "StridedSliceOptions", **case)


def arg(op, shape=IMAGE, axis=3, result_type="int32", **case):
    options = "ArgMaxOptions" if op == "ARG_MAX" else "ArgMinOptions"
    fields = {"outputType": 2 if result_type == "int32" else 4}
    return Case(op, [shape, ints(axis)], shape[:axis] + shape[axis + 1 :], options, fields, result_type, **case)


_UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE"""
_BINARY = "ADD_N ATAN2 FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM POW SQUARED_DIFFERENCE"
_COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_PADDING = np.int32([[0, 0], [1, 1], [1, 1], [0, 0]])
_NO_CROP = np.zeros((2, 2), np.int32)
_NUMBERS = ("float32", "int8", "uint8", "int16")
_INT8 = {"types": ("int8",)}

CASES = [
    *(Case(op) for op in _UNARY.split()),
    *(Case(op, [IMAGE, IMAGE]) for op in _BINARY.split()),
    *(Case(op, [IMAGE, IMAGE], result_type="bool") for op in _COMPARISONS.split()),
    *(Case(op, [IMAGE, IMAGE], options=f"{op.title()}Options") for op in ("ADD", "SUB", "MUL", "DIV")),
    *(Case(op, result_type=kind) for op in ("CAST", "QUANTIZE") for kind in TYPES[:5]),
    *(Case("CAST", result_type=kind) for kind in TYPES[5:]),
    Case("DEQUANTIZE", result_type="float32", types=("int8", "uint8", "int16", "float16")),
    *(Case("DEQUANTIZE", [Weights(IMAGE, kind)], types=("float32",)) for kind in ("int8", "int4", "float16")),
    Case("SOFTMAX", options="SoftmaxOptions", fields={"beta": 1.0}),
    Case("LEAKY_RELU", options="LeakyReluOptions", fields={"alpha": 0.1}),
    Case("L2_NORMALIZATION", options="L2NormOptions"),
    Case("PRELU", [IMAGE, (1, 1, 4)]),
    Case("CUMSUM", [IMAGE, ints(1)], options="CumsumOptions"),
    Case("REVERSE_V2", [IMAGE, ints(1)]),
    *(Case("REVERSE_V2", [IMAGE, ints(axis)], **_INT8) for axis in (0, 2, 3)),
    *(Case(op, [Fed(IMAGE, "bool"), IMAGE, IMAGE]) for op in ("SELECT", "SELECT_V2")),
    Case("RESHAPE", [IMAGE, ints(1, 64)], (1, 64)),
    Case("SQUEEZE", [IMAGE], (4, 4, 4), "SqueezeOptions"),
    Case("EXPAND_DIMS", [(4, 4, 4), ints(0)]),
    Case("SHAPE", result=(4,), options="ShapeOptions", fields={"outType": 2}, result_type="int32"),
    Case("FILL", [ints(*IMAGE), ()]),
    Case("CONCATENATION", [IMAGE, IMAGE], (1, 4, 4, 8), "ConcatenationOptions", {"axis": 3}),
    Case("CONCATENATION", [IMAGE] * 11, (1, 4, 4, 44), "ConcatenationOptions", {"axis": 3}, **_INT8),
    Case("PACK", [(4, 4), (4, 4)], (2, 4, 4), "PackOptions", {"valuesCount": 2}),
    Case("UNPACK", [(2, 4, 4)], (4, 4), "UnpackOptions", {"num": 2}, results=2),
    Case("SPLIT", [ints(3), IMAGE], (1, 4, 4, 2), "SplitOptions", {"numSplits": 2}, results=2),
    Case("SPLIT_V", [IMAGE, ints(2, 2), ints(3)], (1, 4, 4, 2), "SplitVOptions", {"numSplits": 2}, results=2),
    Case("SLICE", [IMAGE, ints(0, 0, 0, 0), ints(1, 2, 2, 4)], (1, 2, 2, 4)),
    Case("SLICE", [IMAGE, Fed((4,), "int32"), ints(1, 2, 2, 4)], (1, 2, 2, 4), **_INT8),
    strided((1, 2, 2, 1)),
    *(strided(steps, **_INT8) for steps in ((1, 1, 1, 2), (1, -1, 1, 1))),
    Case("PAD", [IMAGE, _PADDING], (1, 6, 6, 4)),
    Case("PADV2", [IMAGE, _PADDING, Weights((1,))], (1, 6, 6, 4), types=("float32", "int8", "uint8")),
    Case("MIRROR_PAD", [IMAGE, _PADDING], (1, 6, 6, 4), "MirrorPadOptions"),
    Case("TILE", [IMAGE, ints(1, 2, 1, 1)], (1, 8, 4, 4)),
    Case("BROADCAST_TO", [(1, 1, 4, 4), ints(*IMAGE)]),
    Case("GATHER", [(4, 4), ints(0, 2)], (2, 4), "GatherOptions"),
    Case("GATHER", [(4, 4), np.int64([0, 2])], (2, 4), "GatherOptions", **_INT8),
    Case("GATHER_ND", [(4, 4), np.int32([[0], [2]])], (2, 4)),
    *(
        Case("EMBEDDING_LOOKUP", [Fed((2,), "int32"), Weights((4, 8), kind, axis)], (2, 8), types=_NUMBERS)
        for kind, axis in (("", None), ("int8", None), ("int8", 0), ("int4", None))
    ),
    Case("DYNAMIC_UPDATE_SLICE", [IMAGE, (1, 1, 4, 4), ints(0, 1, 0, 0)]),
    Case("DEPTH_TO_SPACE", [IMAGE], (1, 8, 8, 1), "DepthToSpaceOptions", {"blockSize": 2}),
    Case("SPACE_TO_DEPTH", [IMAGE], (1, 2, 2, 16), "SpaceToDepthOptions", {"blockSize": 2}),
    Case("SPACE_TO_BATCH_ND", [IMAGE, ints(2, 2), _NO_CROP], (4, 2, 2, 4)),
    Case("BATCH_TO_SPACE_ND", [(4, 2, 2, 4), ints(2, 2), _NO_CROP]),
    transpose((0, 2, 1, 3), IMAGE),
    transpose((0, 3, 1, 2), (1, 3, 4, 5), types=("int8", "int32")),
    transpose((3, 2, 1, 0), (2, 3, 4, 5), **_INT8),
    Case("BATCH_MATMUL", [(1, 4, 8), (1, 8, 4)], (1, 4, 4), "BatchMatMulOptions"),
    Case("BATCH_MATMUL", [(1, 4, 8), Weights((1, 8, 4), "int8")], (1, 4, 4), "BatchMatMulOptions", types=_NUMBERS),
    Case("FULLY_CONNECTED", [(2, 8), (4, 8), None], (2, 4), "FullyConnectedOptions", types=_NUMBERS),
    *(make(types=_NUMBERS) for make in (conv, depthwise, dense, transposed)),
    *(
        make(weights, channels, types=("float32", "int8", "int16"))
        for make, axis in ((conv, 0), (depthwise, 3), (dense, 0), (transposed, 0))
        for weights, channels in (("int8", axis), ("int4", None), ("int4", axis), ("int2", axis), ("int16", None))
    ),
    *(make(bias="int32", types=("int16",)) for make in (conv, depthwise, dense, transposed)),
    *(conv(stride=4, valid=valid, **_INT8) for valid in (False, True)),
    *(conv(**{limit: 2}, **_INT8) for limit in ("dilation", "groups", "batch")),
    conv(stride=4, valid=True, dilation=2, **_INT8),
    *(depthwise(stride=stride, **_INT8) for stride in (3, 4)),
    depthwise(multiplier=2, **_INT8),
    *(transposed(stride=stride, **_INT8) for stride in (1, 3, 4)),
    *(pool(op) for op in (*_POOLS, "L2_POOL_2D")),
    *(
        pool(op, *window, **_INT8)
        for op in _POOLS
        for window in ((8, 1, False), (9, 1, False), (9, 1, True), (4, 4, True), (4, 4, False), (5, 4, False),
                       (16, 16, False), (256, 1, True, 258), (257, 1, True, 258), (258, 1, True, 258))
    ),
    *(resize(op, 8, 8) for op in _RESIZES),
    *(
        resize(op, *sizes, **_INT8)
        for op in _RESIZES
        for sizes in ((4, 4), (12, 12), (32, 32), (64, 64), (8, 16), (2, 2), (7, 7, True), (8, 8, True),
                      (8, 8, False, True), (16, 16, False, True))
    ),
    *(reduce(op) for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY")),
    *(
        reduce(op, axes, shape, **_INT8)
        for op in ("MEAN", "SUM", "REDUCE_MAX")
        for axes, shape in (((3,), IMAGE), ((2,), (1, 4, 4)), ((1, 2), (2, 4, 4, 4)), ((0,), (2, 4, 4, 4)),
                            ((1,), (2, 8)), ((2,), (2, 4, 8)), ((2,), (1, 1, 4096, 2)), ((2,), (1, 1, 4097, 2)))
    ),
    *(arg(op) for op in ("ARG_MAX", "ARG_MIN")),
    *(arg("ARG_MAX", (1, 2, 2, depth), **_INT8) for depth in (127, 128)),
    arg("ARG_MAX", axis=1, **_INT8),
    arg("ARG_MAX", result_type="int64", **_INT8),
    Case("SOFTMAX", [(1, 256, 256, 2)], (1, 256, 256, 2), "SoftmaxOptions", {"beta": 1.0}, **_INT8),
    *(Case("SOFTMAX", options="SoftmaxOptions", fields={"beta": 2.0**power}, **_INT8) for power in (-19, -18)),
    Case("FILL", [Fed((4,), "int32"), ()], **_INT8),
    Case("EXPAND_DIMS", [(4, 4, 4), Fed((1,), "int32")], (4, 1, 4, 4), **_INT8),
    Case("PAD", [IMAGE, Fed((4, 2), "int32")], (3, 6, 6, 6), **_INT8),
    Case("PAD", [IMAGE, _PADDING.astype(np.int64)], (1, 6, 6, 4), **_INT8),
    Case("PAD", [IMAGE, np.int32([[1, 0], [0, 0], [0, 0], [1, 1]])], (2, 4, 4, 6), **_INT8),
    Case("BROADCAST_TO", [(1, 1), Fed((2,), "int32")], (1, 1), **_INT8),
    Case("RESHAPE", [(1, 1), Fed((1,), "int32")], (1,), **_INT8),
    Case("MEAN", [IMAGE, Fed((1,), "int32")], (1, 1, 4, 4), "ReducerOptions", {"keepDims": True}, **_INT8),
    Case("SPLIT", [Fed((1,), "int32"), IMAGE], (1, 2, 4, 4), "SplitOptions", {"numSplits": 2}, results=2, **_INT8),
    Case("STRIDED_SLICE", [(4,), Fed((1,), "int32"), ints(3), ints(1)], (2,), "StridedSliceOptions", **_INT8),
    *(Case(op, [IMAGE, Fed((2,), "int32")], (1, 8, 8, 4), resize(op, 8, 8).options, **_INT8) for op in _RESIZES),
    *(replace(conv(**_INT8), inputs=[(1, 16, 16, 4), *operands])
      for operands in ([(4, 3, 3, 4), Bias(4)], [Weights((4, 3, 3, 4))], [Weights((4, 3, 3, 4)), Fed((4,), "int32")])),
    *(Case("ADD", [shape, (2,)], shape, "AddOptions", **_INT8) for shape in ((2,) * 5, (2,) * 6)),
    *(reduce(op, (1, 3), (1, 2, 2, 2, 2), **_INT8) for op in ("MEAN", "SUM")),
    *(reduce("MEAN", axes, shape, **_INT8)
      for axes, shape in (((1, 2, 3), IMAGE), ((3,), (1, 1, 4, 4)), ((1,), (2, 4, 8)), ((2,), (1, 2, 4097)))),
    transpose((0, 2, 1, 4, 3), (1, 2, 3, 4, 5), **_INT8),
    transpose((0, 1, 3, 2, 4, 5), (1, 2, 3, 4, 5, 2), **_INT8),
    *(transpose(order, (1, 3, 4, 5), types=("int32",)) for order in ((0, 1, 3, 2), (0, 3, 2, 1))),
    Case("STRIDED_SLICE", [(4, 4), ints(0, 0), ints(4, 4), ints(2, 1)], (2, 4), "StridedSliceOptions", **_INT8),
    Case("BATCH_MATMUL", [(1, 4, 8), Weights((1, 8, 4), axis=2)], (1, 4, 4), "BatchMatMulOptions", **_INT8),
    Case("CONCATENATION", [IMAGE] * 10, (1, 4, 4, 40), "ConcatenationOptions", {"axis": 3}, **_INT8),
    *(Case(op, [IMAGE, Weights(IMAGE)], **_INT8) for op in ("MAXIMUM", "PRELU")),
]  # fmt: skip
