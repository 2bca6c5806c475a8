"""What Vela 5.2 keeps off an Ethos-U55 or U65, and what it cannot compile, as found by running it.

The figures are those of `vela --supported-ops-report`. What stays on the CPU runs in TFLite Micro.
"""

from math import prod

import numpy as np

from qinspect.backends.limits import micro
from qinspect.backends.limits.support import (
    CONVERT_TO_INT8,
    REPLACE_OPERATOR,
    Limit,
    Support,
    constant_operands,
    integers,
    is_per_channel,
    sizes,
    storage,
    tensors_of,
)
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import same_quantizer
from qinspect.model.walks import walk_back

_BY_TYPES = {
    "int8": "BATCH_MATMUL ELU",
    "int8 uint8": "ARG_MAX GELU HARD_SWISH",
    "int8 int16": "LOG RSQRT UNIDIRECTIONAL_SEQUENCE_LSTM",
    "int8 uint8 int16": """ABS AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D EXP FULLY_CONNECTED LEAKY_RELU
        LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6
        RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPLIT SPLIT_V
        SQUARED_DIFFERENCE STRIDED_SLICE TANH TILE TRANSPOSE_CONV UNPACK""",
    "int8 uint8 int16 int32": "ADD EXPAND_DIMS MIRROR_PAD MUL NEG RESHAPE SQUEEZE SUB SUM TRANSPOSE",
}
_TYPES = {op: types.split() for types, ops in _BY_TYPES.items() for op in ops.split()}
"""The operators that the NPU has, and the types of data that each takes."""
_FILTERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV"
_POOLS = "AVERAGE_POOL_2D MAX_POOL_2D"
_NEED_NO_SCALE = ("ARG_MAX", "EXPAND_DIMS", "MIRROR_PAD", "PAD", "PADV2", "QUANTIZE", "TRANSPOSE")
_INT32_ORDERS = ([0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2])
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
"""The positions of an LSTM's peephole, projection and normalization weights."""
_MOST_STRIDE = 3
_MOST_PADDED_AVERAGE = 8
_MOST_POOL_HEIGHT = 256
_MOST_WEIGHT_SUM = 127 * 2**16
_MOST_MEAN_AXIS = 4096
_MOST_ARG_MAX_DEPTH = 127
_RESIZE_FACTORS = (2, 4, 8)

_INT8 = f"{CONVERT_TO_INT8}, so that no operator stays in float"
_RESHAPE = "change the layer to fit the limit; `vela --supported-ops-report` lists them all"


def _narrow_weights(layer: Layer, graph: Graph) -> str | None:
    narrow = [tensor.storage for tensor in tensors_of(layer) if tensor.storage in ("int4", "uint4", "int2")]
    return f"Vela cannot read {narrow[0]} weights" if narrow else None


def _boolean_end(layer: Layer, graph: Graph) -> str | None:
    ends = (*graph.inputs, *graph.outputs)
    is_refused = any(tensor.storage == "bool" and tensor in ends for tensor in tensors_of(layer))
    return "Vela cannot compile a model with a bool input or output" if is_refused else None


def _unreadable_type(layer: Layer, graph: Graph) -> str | None:
    data = micro.data_type(layer)
    return None if data in _TYPES[layer.op] else f"Vela stops at it unless it has {' or '.join(_TYPES[layer.op])} data"


def _computed_filter(layer: Layer, graph: Graph) -> str | None:
    weights = layer.input(1)
    is_refused = weights is not None and weights.quantizer is not None and not weights.is_constant
    return "Vela cannot compile a convolution whose weights are computed" if is_refused else None


def _long_paddings(layer: Layer, graph: Graph) -> str | None:
    return "Vela cannot read int64 paddings" if storage(layer.input(1)) == "int64" else None


def _float_end(layer: Layer, graph: Graph) -> str | None:
    floats = [tensor for tensor in tensors_of(layer) if tensor.storage == "float32"]
    is_at_end = any(tensor in graph.inputs or tensor in graph.outputs for tensor in floats)
    return "the model's input or output is in float" if is_at_end else None


def _in_float(layer: Layer, graph: Graph) -> str | None:
    is_float = any("float" in tensor.storage for tensor in tensors_of(layer))
    return "the NPU has no float" if is_float else None


def _dilates(layer: Layer, graph: Graph) -> bool:
    """Whether it is one end of SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND, which Vela makes one layer."""
    if layer.op == "BATCH_TO_SPACE_ND":
        return _undilated(layer, graph) is not None
    ends = (end for end in graph.layers if end.op == "BATCH_TO_SPACE_ND") if layer.op == "SPACE_TO_BATCH_ND" else ()
    return any(_undilated(end, graph) in layer.outputs for end in ends)


def _undilated(end: Layer, graph: Graph) -> Tensor | None:
    """The result of the SPACE_TO_BATCH_ND whose convolution this BATCH_TO_SPACE_ND reads."""
    tensor = end.input(0)
    for ops in (("CONV_2D", "DEPTHWISE_CONV_2D"), ("SPACE_TO_BATCH_ND",)):
        moved = list(walk_back(graph, tensor, ("reshape",)))
        producer = graph.producer(moved[-1]) if moved else None
        if producer is None or producer.op not in ops:
            return None
        tensor = producer.input(0)
    return moved[-1]


def _no_operator(layer: Layer, graph: Graph) -> str | None:
    return None if layer.op in _TYPES or _dilates(layer, graph) else "the NPU has no such operator"


def _data(layer: Layer) -> list[Tensor]:
    """The operator's results, and its inputs of the type that it works on. Of int32 ones, only the first is certain."""
    data = micro.data_type(layer)
    inputs = [tensor for tensor in layer.inputs if tensor and tensor.storage == data]
    return [*(inputs[:1] if data == "int32" else inputs), *layer.outputs]


def _wrong_type(layer: Layer, graph: Graph) -> str | None:
    taken = _TYPES.get(layer.op, _TYPES["CONV_2D"])
    results = () if layer.op == "ARG_MAX" else map(storage, layer.outputs)
    wrong = [name for name in (micro.data_type(layer), *results) if name not in taken]
    return f"the NPU takes it in {' or '.join(taken)}, and not in {wrong[0] or 'this type'}" if wrong else None


def _no_scale(layer: Layer, graph: Graph) -> str | None:
    if layer.op in _NEED_NO_SCALE or micro.data_type(layer) == "int32":
        return None
    return "a tensor has no scale" if any(tensor.quantizer is None for tensor in _data(layer)) else None


def _open_size(layer: Layer, graph: Graph) -> str | None:
    if any(not tensor.shape for tensor in layer.outputs):
        return "its result is a scalar, or has no shape"
    is_open = any(size.exact is None for tensor in _data(layer) for size in (tensor.shape or ())[1:])
    return "a size other than the batch's is open" if is_open else None


def _per_channel(layer: Layer, graph: Graph) -> str | None:
    is_refused = layer.op not in _FILTERS.split() and any(map(is_per_channel, tensors_of(layer)))
    return "only convolutions and FULLY_CONNECTED may have a scale for each channel" if is_refused else None


def _weights(layer: Layer, graph: Graph) -> str | None:
    weights = layer.input(1)
    if weights is None or weights.storage not in ("int8", "uint8"):
        return "its weights must have 8 bits"
    if weights.load is None:
        return None if micro.data_type(layer) == "int8" else "weights that are computed need int8 inputs"
    axis = -1 if layer.op == "DEPTHWISE_CONV_2D" else 0
    channels = sizes(weights, 1)[axis]
    if weights.grid is None or weights.grid.block or weights.value_count * 255 <= _MOST_WEIGHT_SUM * channels:
        return None
    codes = np.abs(weights.load().astype(np.int32) - weights.grid.parameters[1])
    largest = np.moveaxis(codes, axis, 0).reshape(channels, -1).sum(axis=1).max()
    return f"a channel's weights add up to more than {_MOST_WEIGHT_SUM:,}" if largest > _MOST_WEIGHT_SUM else None


def _window(layer: Layer) -> tuple[int, ...]:
    """The height and width of a pool's window or a convolution's kernel."""
    return layer.settings()["window"] if layer.op in _POOLS.split() else sizes(layer.input(1), 4)[-3:-1]


def _is_padded(layer: Layer) -> bool:
    """Whether a window reaches past the input. With SAME padding, it may not."""
    before = sizes(layer.input(0), 4)[-3:-1]
    after = sizes(layer.outputs[0], 4)[-3:-1]
    axes = zip(before, after, layer.settings()["strides"], _window(layer), strict=True)
    return any((count - 1) * stride + window > size for size, count, stride, window in axes)


def _stride(layer: Layer, graph: Graph) -> str | None:
    settings = layer.settings()
    if max(settings["strides"]) <= _MOST_STRIDE:
        return None
    if layer.op == "DEPTHWISE_CONV_2D":
        return f"its stride is over {_MOST_STRIDE}"
    is_plain = not _is_padded(layer) and max(settings.get("dilations", (1,))) == 1
    return None if is_plain else f"a stride over {_MOST_STRIDE} allows no padding and no dilation"


def _pool_window(layer: Layer, graph: Graph) -> str | None:
    height, width = _window(layer)
    if layer.op == "AVERAGE_POOL_2D" and max(height, width) > _MOST_PADDED_AVERAGE and _is_padded(layer):
        return f"with padding, its window may be {_MOST_PADDED_AVERAGE}x{_MOST_PADDED_AVERAGE} at most"
    is_too_large = height > _MOST_POOL_HEIGHT or height * width > _MOST_POOL_HEIGHT**2
    return f"its window of {height}x{width} is too large" if is_too_large else None


def _transposed_stride(layer: Layer, graph: Graph) -> str | None:
    strides = layer.settings()["strides"]
    axes = zip(strides, sizes(layer.input(2), 4)[-3:-1], _window(layer), strict=True)
    is_even = all(stride == 2 or (stride, size, window) == (1, 1, 1) for stride, size, window in axes)
    return None if is_even or strides == (1, 1) else f"its strides are {strides[0]}x{strides[1]}, not 1x1 or 2x2"


def _resize_factor(layer: Layer, graph: Graph) -> str | None:
    before = sizes(layer.input(0), 4)[-3:-1]
    after = sizes(layer.outputs[0], 4)[-3:-1]
    if before in ((1, 1), after):
        return None
    settings = layer.settings()
    corner = int(settings["aligns_corners"])
    axes = zip(before, after, strict=True)
    factors = {(new - corner) / max(old - corner, 1) for old, new in axes if (old, new) != (1, 1)}
    if layer.op == "RESIZE_BILINEAR" and settings["half_pixel_centers"]:
        return None if factors == {2} else "with half-pixel centers, it can only double both sizes"
    return None if len(factors) == 1 and factors <= {*_RESIZE_FACTORS} else "it must scale both sizes by 2, 4 or 8"


def _mean_axes(layer: Layer, graph: Graph) -> str | None:
    rank = max(len(sizes(layer.input(0))), 1)
    shape = sizes(layer.input(0), 4)
    axes = [axis % rank - rank for axis in integers(layer.input(1))]
    if prod(shape[:-3]) > 1:
        return "its batch size must be 1"
    if -1 in axes and 1 not in shape[-3:]:
        return "a mean over the last axis needs a height or a width of 1"
    is_too_long = any(shape[axis] > _MOST_MEAN_AXIS for axis in axes)
    return f"it averages an axis of more than {_MOST_MEAN_AXIS:,}" if is_too_long else None


def _arg_max_axis(layer: Layer, graph: Graph) -> str | None:
    shape = sizes(layer.input(0), 1)
    if integers(layer.input(1)) not in ([-1], [len(shape) - 1]):
        return "it must be along the last axis"
    return f"its axis is longer than {_MOST_ARG_MAX_DEPTH}" if shape[-1] > _MOST_ARG_MAX_DEPTH else None


def _slice_steps(layer: Layer, graph: Graph) -> str | None:
    *others, height, width, depth = [1, 1, 1, *integers(layer.input(3))]
    is_taken = min(height, width) > 0 and {*others, depth} == {1}
    return None if is_taken else "it may only step forward, and only over height and width"


def _int32_order(layer: Layer, graph: Graph) -> str | None:
    order = integers(layer.input(1))
    added = 4 - len(order)
    is_taken = [*range(added), *(axis + added for axis in order)] in _INT32_ORDERS
    return None if is_taken or micro.data_type(layer) != "int32" else "in int32, it may only swap two neighbouring axes"


def _different_parameters(layer: Layer, graph: Graph) -> str | None:
    is_same = all(same_quantizer(tensor.quantizer, layer.outputs[0].quantizer) for tensor in tensors_of(layer))
    return None if is_same else "its inputs and its result must have one scale and zero point"


def _lstm_variant(layer: Layer, graph: Graph) -> str | None:
    is_plain = layer.input(1) is not None and not any(map(layer.input, _LSTM_EXTRAS))
    return None if is_plain else "the NPU has no peepholes, projection, normalization or coupled gates"


SUPPORT = Support(
    refuses=(
        Limit(_narrow_weights, "quantize the weights to int8"),
        Limit(_boolean_end, "use an integer in place of the bool"),
        Limit(_unreadable_type, _INT8, "ARG_MAX HARD_SWISH UNIDIRECTIONAL_SEQUENCE_LSTM"),
        Limit(_computed_filter, "store the weights as constants", "CONV_2D"),
        Limit(_long_paddings, "use int32 paddings", "PAD"),
        constant_operands({"MEAN": (1,), "PAD": (1,), "PADV2": (1,), "SPLIT": (0,)}),
    ),
    leaves=(
        Limit(_float_end, "convert the model with int8 inputs and outputs", "QUANTIZE DEQUANTIZE"),
        Limit(_in_float, "quantize these operators, or replace those that have no integer form"),
        Limit(_no_operator, REPLACE_OPERATOR),
        Limit(_wrong_type, "give these operators a type that the NPU takes"),
        Limit(_no_scale, _INT8),
        Limit(_open_size, "export the model with fixed sizes"),
        Limit(_per_channel, "quantize these operators' constants per tensor", operand=1, remedy="per tensor"),
        constant_operands(
            {
                **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (2,)),
                **dict.fromkeys(("MIRROR_PAD", "TRANSPOSE"), (1,)),
                "SLICE": (1, 2),
                "STRIDED_SLICE": (1, 2, 3),
                "TRANSPOSE_CONV": (3,),
            }
        ),
        Limit(_weights, _RESHAPE, _FILTERS),
        Limit(_stride, _RESHAPE, f"CONV_2D DEPTHWISE_CONV_2D {_POOLS}"),
        Limit(_pool_window, _RESHAPE, _POOLS),
        Limit(_transposed_stride, _RESHAPE, "TRANSPOSE_CONV"),
        Limit(_resize_factor, _RESHAPE, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"),
        Limit(_mean_axes, _RESHAPE, "MEAN"),
        Limit(_arg_max_axis, _RESHAPE, "ARG_MAX"),
        Limit(_slice_steps, _RESHAPE, "STRIDED_SLICE"),
        Limit(_int32_order, _RESHAPE, "TRANSPOSE"),
        Limit(_different_parameters, _RESHAPE, "MAXIMUM MINIMUM"),
        Limit(_lstm_variant, _RESHAPE, "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    ),
    host=micro.SUPPORT,
    unused_operands=dict.fromkeys(("RESHAPE", "EXPAND_DIMS", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), 1),
)
