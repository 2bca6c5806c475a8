"""ONNX models of one operator each, in float or between Q/DQ pairs, on both sides of the targets' limits."""

from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401  (it gives NumPy the 4-bit types)
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.devices.tflite_operators import Fed

TYPES = ("float32", "uint8", "int8", "uint16", "int16")
IMAGE = (1, 4, 6, 6)
_UINT8 = {"types": ("uint8",)}


@dataclass
class Weights:
    shape: tuple
    kind: str = ""
    """By default of 8 bits, and signed if the activations are."""
    axis: int | None = None
    zero_point: int = 0


@dataclass
class Case:
    """An input is a shape, an array for a constant, None if it is left out, `Weights`, or an unquantized `Fed`."""

    op: str
    inputs: list = field(default_factory=lambda: [IMAGE])
    attributes: dict = field(default_factory=dict)
    types: tuple = TYPES
    results: int = 1
    result_step: float = 0.02

    def save(self, path, kind):
        graph = helper.make_graph([], "one", [], [])
        operands = [_operand(graph, f"in{index}", each, kind) for index, each in enumerate(self.inputs)]
        results = [f"out{index}" for index in range(self.results)]
        graph.node.append(helper.make_node(self.op, operands, results, "tested", **self.attributes))
        inferred = {info.name: info for info in _inferred(graph).graph.value_info}
        for name in results:
            is_float = name not in inferred or inferred[name].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
            graph.output.add(name=_pair(graph, name, kind, self.result_step) if is_float else name)
        onnx.save(_inferred(graph), path)
        return path


def _inferred(graph):
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return onnx.shape_inference.infer_shapes(model)


def _constant(graph, name, values):
    graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return name


def _pair(graph, name, kind, step=0.02):
    if kind == "float32":
        return name
    scale = _constant(graph, f"{name}_s", np.float32(step))
    zero_point = _constant(graph, f"{name}_z", np.array(100 * kind.startswith("u"), kind))
    graph.node.append(helper.make_node("QuantizeLinear", [name, scale, zero_point], [f"{name}_q"]))
    graph.node.append(helper.make_node("DequantizeLinear", [f"{name}_q", scale, zero_point], [f"{name}_d"]))
    return f"{name}_d"


def _weights(graph, name, weights, kind):
    values = np.random.default_rng(0).integers(1, 7, weights.shape)
    if kind == "float32":
        return _constant(graph, name, values.astype(kind))
    entries = () if weights.axis is None else (weights.shape[weights.axis],)
    inputs = [
        _constant(graph, name, values.astype(kind)),
        _constant(graph, f"{name}_s", np.full(entries, 0.01, np.float32)),
        _constant(graph, f"{name}_z", np.full(entries, weights.zero_point).astype(kind)),
    ]
    graph.node.append(helper.make_node("DequantizeLinear", inputs, [f"{name}_d"], axis=weights.axis))
    return f"{name}_d"


def _operand(graph, name, operand, kind):
    match operand:
        case None:
            return ""
        case Weights():
            return _weights(graph, name, operand, operand.kind or kind.replace("16", "8"))
        case Fed():
            element = helper.np_dtype_to_tensor_dtype(np.dtype(operand.kind))
            graph.input.append(helper.make_tensor_value_info(name, element, operand.shape))
            return name
        case tuple():
            return _pair(graph, _operand(graph, name, Fed(operand, "float32"), kind), kind)
    return _constant(graph, name, operand)


def ints(*values):
    return np.int64(values)


def resize(scale=2, **attributes):
    return Case("Resize", [IMAGE, None, np.float32([1, 1, scale, scale])], attributes, **_UINT8)


_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Det Elu Erf Exp Flatten Floor Gelu GlobalAveragePool
    GlobalLpPool GlobalMaxPool HardSigmoid HardSwish Hardmax IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish
    Neg NonZero Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh
    ThresholdedRelu Transpose Trilu ArgMax ArgMin"""
_BINARY = "Add Sub Mul Div Pow Max Min Mean Sum MatMul Equal Greater GreaterOrEqual Less LessOrEqual"
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_PRODUCTS = (("Conv", IMAGE, (4, 4, 3, 3), 0), ("ConvTranspose", IMAGE, (4, 4, 3, 3), 1),
             ("MatMul", (2, 8), (8, 4), 1), ("Gemm", (2, 8), (8, 4), 1))  # fmt: skip
_WINDOW = {"kernel_shape": [2, 2]}
_PADDING = ints(0, 0, 1, 1, 0, 0, 1, 1)
_FLAGS = Fed(IMAGE, "bool")
_FLOAT = {"types": ("float32",)}

CASES = [
    *(Case(op) for op in _UNARY.split()),
    *(Case(op, [IMAGE, IMAGE]) for op in _BINARY.split()),
    *(Case(op, [IMAGE] * 3, **_UINT8) for op in ("Max", "Sum")),
    *(Case(f"Reduce{op}", [IMAGE, ints(2)]) for op in _REDUCTIONS.split()),
    *(Case(op, [_FLAGS, _FLAGS], **_FLOAT) for op in ("And", "Or", "Xor")),
    *(Case(op, [Fed(IMAGE, "int32")] * 2, **_FLOAT) for op in ("Add", "Mod", "BitwiseAnd", "Equal")),
    *(Case(op, [Fed(IMAGE, "int64")] * 2, **_FLOAT) for op in ("Add", "Mul", "Equal")),
    Case("Not", [_FLAGS], **_FLOAT),
    *(Case("Cast", [Fed(IMAGE, kind)], {"to": 1}, **_FLOAT) for kind in ("int64", "bool", "float64")),
    Case("Where", [_FLAGS, IMAGE, IMAGE]),
    Case("Clip", [IMAGE, np.float32(0), np.float32(1)]),
    Case("Clip", [IMAGE, Fed((), "float32")], **_FLOAT),
    Case("PRelu", [IMAGE, Weights((4, 1, 1))]),
    Case("Concat", [IMAGE, IMAGE], {"axis": 1}),
    Case("Split", [IMAGE], {"axis": 1, "num_outputs": 2}, results=2),
    Case("TopK", [IMAGE, ints(2)], results=2),
    Case("TopK", [IMAGE, ints(2)], {"largest": 0}, results=2, **_UINT8),
    Case("Reshape", [IMAGE, ints(4, 36)]),
    Case("Reshape", [IMAGE, ints(2, 2, 2, 3, 2, 3)], **_UINT8),
    Case("Squeeze", [IMAGE, ints(0)]),
    Case("Unsqueeze", [IMAGE, ints(0)]),
    Case("Expand", [IMAGE, ints(2, 4, 6, 6)]),
    Case("Tile", [IMAGE, ints(1, 2, 1, 1)]),
    Case("Slice", [IMAGE, ints(1), ints(3), ints(2)]),
    Case("Slice", [IMAGE, Fed((1,), "int64"), ints(3), ints(2)], **_UINT8),
    Case("Gather", [IMAGE, ints(0, 2)], {"axis": 1}),
    Case("Gather", [Weights((8, 4)), Fed((1, 3), "int64")], types=("float32", "int8"), result_step=0.01),
    Case("GatherElements", [(4, 4), np.zeros((4, 4), np.int64)]),
    Case("GatherND", [(4, 4), np.zeros((2, 1), np.int64)]),
    Case("ScatterND", [(4, 4), np.zeros((1, 1), np.int64), (1, 4)]),
    Case("ScatterElements", [(4, 4), np.zeros((1, 4), np.int64), (1, 4)]),
    Case("CumSum", [IMAGE, np.int64(2)]),
    Case("Einsum", [(4, 4), (4, 4)], {"equation": "ij,jk->ik"}, TYPES[:3]),
    Case("GridSample", [IMAGE, (1, 3, 3, 2)]),
    Case("DepthToSpace", attributes={"blocksize": 2}),
    Case("SpaceToDepth", attributes={"blocksize": 2}),
    Case("LRN", attributes={"size": 3}),
    Case("Pad", [IMAGE, _PADDING]),
    *(Case("Pad", [IMAGE, _PADDING], {"mode": mode}, **_UINT8) for mode in ("reflect", "edge", "wrap")),
    *(Case(op, attributes=_WINDOW) for op in ("MaxPool", "AveragePool", "LpPool")),
    *(Case(op, attributes=_WINDOW | {"ceil_mode": 1}, **_UINT8) for op in ("MaxPool", "AveragePool")),
    Case("MaxPool", attributes=_WINDOW | {"dilations": [2, 2]}, **_UINT8),
    Case("MaxPool", attributes=_WINDOW, results=2, **_FLOAT),
    *(resize(mode=mode) for mode in ("nearest", "linear", "cubic")),
    *(resize(nearest_mode=mode, coordinate_transformation_mode="asymmetric") for mode in ("floor", "ceil")),
    resize(0.5, mode="linear", antialias=1),
    resize(mode="linear", coordinate_transformation_mode="half_pixel_symmetric"),
    Case("LayerNormalization", [IMAGE, Weights((6,))]),
    Case("LayerNormalization", [IMAGE, Weights((6, 6))], {"axis": 2}, **_UINT8),
    *(Case("LayerNormalization", [IMAGE, Weights((6,), kind)], types=TYPES[1:4]) for kind in ("int8", "uint8")),
    Case("InstanceNormalization", [IMAGE, Weights((4,)), Weights((4,), "int32")], types=TYPES[1:]),
    Case("BatchNormalization", [IMAGE, Weights((4,)), Weights((4,)), np.ones(4, "f4"), np.ones(4, "f4")]),
    *(Case(op, [IMAGE], {"axis": 1}, **_UINT8) for op in ("Softmax", "LogSoftmax")),
    *(Case(op, [(2, 2, 2, 2, 2)] * count, **_UINT8)
      for op, count in (("Add", 2), ("MatMul", 2), ("Softmax", 1), ("Sigmoid", 1), ("Transpose", 1))),
    *(Case(op, [(2, 2, 2, 2, 2, 2)] * count, **_UINT8) for op, count in (("Add", 2), ("Transpose", 1), ("Sigmoid", 1))),
    *(Case(op, attributes=settings, result_step=0.03, **_UINT8)
      for op, settings in (("Transpose", {}), ("Flatten", {}), ("MaxPool", _WINDOW))),
    Case("Sigmoid", [("N", 4)], **_UINT8),
    Case("Add", [IMAGE, Fed(IMAGE, "float32")], **_UINT8),
    *(Case(op, [x, Weights(shape)]) for op, x, shape, _ in _PRODUCTS),
    *(
        Case(op, [x, Weights(shape, kind, channels, zero_point)])
        for op, x, shape, axis in _PRODUCTS
        for kind, channels, zero_point in (
            ("int8", None, 0), ("int8", None, 3), ("int8", axis, 0), ("int8", axis, 3), ("int8", 1 - axis, 0),
            ("uint8", None, 3), ("uint8", axis, 128), ("int4", axis, 0), ("int16", None, 0), ("uint16", None, 3),
            ("float32", None, 0),
        )
    ),
    Case("Gemm", [(2, 8), Weights((8, 4))], {"alpha": 2.0}, **_UINT8),
    Case("Conv", [(1, 4, 6), Weights((4, 4, 3))], **_UINT8),
    Case("Conv", [(1, 4, 4, 4, 4), Weights((4, 4, 3, 3, 3))], **_UINT8),
    Case("Conv", [IMAGE, Weights((4, 4, 3, 3)), np.ones(4, "f4")], **_UINT8),
    Case("ConvTranspose", [IMAGE, Weights((4, 4, 3, 3))], {"dilations": [2, 2]}, **_UINT8),
]  # fmt: skip
