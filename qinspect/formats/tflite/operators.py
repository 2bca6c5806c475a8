"""What each built-in operator means, as a Layer."""

from __future__ import annotations

from math import inf

from msgspec.structs import replace

from qinspect.formats.flatbuffer import Table
from qinspect.formats.tflite.formulas import formula
from qinspect.formats.tflite.options import option, pads, settings
from qinspect.model.graph import Kind, Layer, Tensor, WeightLayout, Window

_NAMES: dict[Kind, str] = {
    "quantize": "QUANTIZE",
    "identity": "DEQUANTIZE",
    "dense": "FULLY_CONNECTED BATCH_MATMUL",
    "conv": "CONV_2D DEPTHWISE_CONV_2D",
    "add": "ADD",
    "sub": "SUB",
    "mul": "MUL",
    "div": "DIV",
    "minimum": "MINIMUM",
    "maximum": "MAXIMUM",
    "where": "SELECT_V2",
    "clamp": "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1",
    "softmax": "SOFTMAX",
    "log_softmax": "LOG_SOFTMAX",
    "sigmoid": "LOGISTIC",
    "tanh": "TANH",
    "l2_normalize": "L2_NORMALIZATION",
    "max_pool": "MAX_POOL_2D",
    "average_pool": "AVERAGE_POOL_2D",
    "mean": "MEAN",
    "concat": "CONCATENATION",
    "reshape": "RESHAPE SQUEEZE EXPAND_DIMS",
    "transpose": "TRANSPOSE",
    "pick": "SLICE STRIDED_SLICE GATHER GATHER_ND EMBEDDING_LOOKUP SPLIT SPLIT_V UNPACK TILE BROADCAST_TO REVERSE_V2 "
    "MIRROR_PAD DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND REDUCE_MAX REDUCE_MIN",
    "pad": "PAD PADV2",
    "resize": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
}
_KINDS = {op: kind for kind, names in _NAMES.items() for op in names.split()}

_CODE_PASSING_KINDS = (
    "minimum", "maximum", "where", "max_pool", "average_pool", "resize",
    "concat", "reshape", "transpose", "pick", "pad",
)  # fmt: skip
_CODE_PASSING = {"SELECT", "PACK", "SPACE_TO_BATCH_ND"} | {op for op in _KINDS if _KINDS[op] in _CODE_PASSING_KINDS}

_OPERAND_ORDER = {"SPLIT": (1, 0), "EMBEDDING_LOOKUP": (1, 0), "PAD": (0,), "PADV2": (0, 2)}
_OPERAND_COUNTS = {"dense": 2, "conv": 2, "where": 3} | dict.fromkeys(
    ("add", "sub", "mul", "div", "minimum", "maximum"), 2
)

BIAS_OPERANDS = {
    "CONV_2D": (2,), "DEPTHWISE_CONV_2D": (2,), "CONV_3D": (2,), "FULLY_CONNECTED": (2,), "TRANSPOSE_CONV": (3,),
    "CONV_3D_TRANSPOSE": (3,), "SVDF": (3,), "RNN": (3,), "UNIDIRECTIONAL_SEQUENCE_RNN": (3,),
    "LSTM": (12, 13, 14, 15, 17), "UNIDIRECTIONAL_SEQUENCE_LSTM": (12, 13, 14, 15, 17),
}  # fmt: skip

_CLAMPS = {"RELU": (0.0, inf), "RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0)}
_FUSED = {0: None, 1: _CLAMPS["RELU"], 2: _CLAMPS["RELU_N1_TO_1"], 3: _CLAMPS["RELU6"]}

# Where each operator's options table keeps these.
_ACTIVATION_FIELD = {
    "CONV_2D": 3, "DEPTHWISE_CONV_2D": 4, "FULLY_CONNECTED": 0, "ADD": 0, "SUB": 0, "MUL": 0, "DIV": 0,
    "MAX_POOL_2D": 5, "AVERAGE_POOL_2D": 5, "CONCATENATION": 1, "L2_NORMALIZATION": 0, "TRANSPOSE_CONV": 3,
}  # fmt: skip
_AXIS_FIELD = 0
_SHUFFLED_FIELD, _ADJOINT_X_FIELD, _ADJOINT_Y_FIELD = 1, 0, 1


def describe(bare: Layer, options: Table | None) -> Layer:
    """Give an "other" layer its kind and fields, if they describe it exactly."""
    op = bare.op
    inputs = bare.inputs
    if op in _OPERAND_ORDER:
        inputs = tuple(bare.input(position) for position in _OPERAND_ORDER[op])
    rescales = op in ("CONCATENATION", "PACK") and bare.outputs[0].storage == "uint8"
    bare = replace(bare, passes_codes=bare.integer and op in _CODE_PASSING and not rescales)
    kind = _KINDS.get(op)
    fused = option(options, _ACTIVATION_FIELD[op], "<b") if op in _ACTIVATION_FIELD else 0
    if fused not in _FUSED:
        return bare
    if bare.integer:
        bare = replace(bare, formula=formula(bare, options), clamp=_FUSED[fused])
    if kind is None:
        return bare
    operands = inputs if kind == "concat" else inputs[: _OPERAND_COUNTS.get(kind, 1)]
    if len(operands) < _OPERAND_COUNTS.get(kind, 1) or None in operands:
        return bare
    layer = replace(bare, kind=kind, inputs=inputs, clamp=_CLAMPS.get(op) or _FUSED[fused])
    return _with_fields(layer, options) or bare


def _with_fields(layer: Layer, options: Table | None) -> Layer | None:
    match layer.kind:
        case "quantize":
            return layer if layer.outputs[0].quantizer is not None else None
        case "identity":
            return layer if _holds_reals(layer.inputs[0]) else None
        case "conv":
            return _convolution(layer, options)
        case "dense" if layer.op == "BATCH_MATMUL":
            layout: WeightLayout = "OI" if option(options, _ADJOINT_Y_FIELD, "<B") else "IO"
            return None if option(options, _ADJOINT_X_FIELD, "<B") else replace(layer, weight_layout=layout)
        case "dense":
            plain = len(_sizes(layer.inputs[1])) == 2 and not option(options, _SHUFFLED_FIELD, "<b")
            return replace(layer, weight_layout="OI") if plain else None
        case "concat":
            return replace(layer, axis=option(options, _AXIS_FIELD, "<i"))
        case "softmax" | "log_softmax" | "l2_normalize":
            return replace(layer, axis=-1)
        case "transpose":
            return _transpose(layer)
    return layer


def _convolution(layer: Layer, options: Table | None) -> Layer | None:
    x = _sizes(layer.inputs[0])
    weights = _sizes(layer.inputs[1])
    stated = settings(layer.op, options)
    strides = stated["strides"]
    dilations = stated["dilations"]
    if len(x) != 4 or len(weights) != 4 or min(*strides, *dilations, *weights, x[3]) < 1:
        return None
    depthwise = layer.op == "DEPTHWISE_CONV_2D"
    outputs, group_inputs = (weights[3], weights[0]) if depthwise else (weights[0], weights[3])
    groups, rest = divmod(x[3], group_inputs)
    if rest or outputs % groups or (depthwise and group_inputs != 1):
        return None
    window = Window(strides, dilations, "same_upper" if pads(options) else ((0, 0), (0, 0)), groups, channels_last=True)
    return replace(layer, weight_layout="1*O" if depthwise else "O*I", window=window)


def _transpose(layer: Layer) -> Layer:
    order = layer.input(1)
    rank = len(_sizes(layer.inputs[0]))
    if order is not None and order.load is not None and order.storage in ("int32", "int64"):
        permutation = tuple(axis + rank if axis < 0 else axis for axis in order.load().ravel().tolist())
        if rank and sorted(permutation) == list(range(rank)):
            return replace(layer, permutation=permutation)
    return replace(layer, kind="pick")


def _holds_reals(tensor: Tensor | None) -> bool:
    return tensor is not None and (tensor.quantizer is not None or "float" in tensor.storage)


def _sizes(tensor: Tensor | None) -> list[int]:
    """The tensor's sizes, with 0 for one that is not fixed."""
    return [size.exact or 0 for size in (tensor and tensor.shape) or ()]
