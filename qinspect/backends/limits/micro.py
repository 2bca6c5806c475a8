"""What TFLite Micro's reference kernels refuse, as found by running its interpreter of October 2026."""

from qinspect.backends.limits.support import (
    CONVERT_TO_INT8,
    REPLACE_OPERATOR,
    Limit,
    Support,
    constant_operands,
    is_per_channel,
    rank_at_most,
    storage,
)
from qinspect.model.graph import Graph, Layer
from qinspect.model.quantizers import Affine

_BY_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER
        GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
        SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH
        TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int16 int32": "ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK",
    "float32 int8 int16 int32 bool": "CAST SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 uint8 int16 int32": "QUANTIZE",
    "int8 uint8 int16": "DEQUANTIZE",
    "bool": "LOGICAL_NOT REDUCE_ALL",
    "": """ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE IF LOGICAL_AND LOGICAL_OR READ_VARIABLE RESHAPE
        REVERSE_V2 SHAPE SQUEEZE VAR_HANDLE WHILE""",
}
_KERNELS = {op: types.split() for types, ops in _BY_TYPES.items() for op in ops.split()}
"""The types of data that each operator takes. With none, it takes any."""
_DATA_OPERANDS = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
"""The position of the input that holds the data, where it is not the first."""
_CUSTOM_KERNELS = ("CUSTOM Signal", "CUSTOM TFLite_Detection_PostProcess", "CUSTOM CIRCULAR_BUFFER", "CUSTOM TFLM_")
"""How the names of its custom operators begin."""

_INTEGER_WEIGHTS: dict[str, tuple[str, ...]] = {"float32": ("float32",), "int8": ("int8", "int4"), "int16": ("int8",)}
_WEIGHTS: dict[str, dict[str, tuple[str, ...]]] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _INTEGER_WEIGHTS),
    **dict.fromkeys(("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _INTEGER_WEIGHTS | {"int8": ("int8",)}),
    "TRANSPOSE_CONV": _INTEGER_WEIGHTS | {"int8": ("int8",), "int16": ("int8", "int16")},
    "BATCH_MATMUL": {name: (name,) for name in _INTEGER_WEIGHTS},
}
"""By operator and type of data, the types of weights that it takes."""
_RESULTS = {
    "ARG_MAX": ("int32",),
    "ARG_MIN": ("int32",),
    "CAST": _KERNELS["CAST"],
    "EMBEDDING_LOOKUP": _KERNELS["EMBEDDING_LOOKUP"],
}
_QUANTIZE_RESULTS = {
    "float32": ("int8", "int16"),
    "int8": ("int8", "uint8", "int16", "int32"),
    "uint8": ("int8",),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_MOST_JOINED = 10  # kMaxInputNum in its concatenation kernel
_LEAST_SOFTMAX_STEP = 2.0**-26  # the kernel scales differences by step x 2^26, which must be over 1
_INT8 = f"{CONVERT_TO_INT8}, from a representative data set"


def data_type(layer: Layer) -> str:
    """The type of the values that a TFLite operator works on."""
    return storage(layer.input(_DATA_OPERANDS.get(layer.op, 0)))


def _no_kernel(layer: Layer, graph: Graph) -> str | None:
    if layer.op in _KERNELS or layer.op.startswith(_CUSTOM_KERNELS):
        return None
    if layer.op.startswith("CUSTOM "):
        return "TFLite Micro has no kernel for it, unless your program registers its own"
    return "TFLite Micro has no kernel for it"


def _wrong_data(layer: Layer, graph: Graph) -> str | None:
    taken = _KERNELS.get(layer.op)
    given = data_type(layer)
    if not taken or given in taken:
        return None
    if given == "uint8":
        return "TFLite Micro has no uint8 kernels"
    return f"TFLite Micro's kernel takes {' or '.join(taken)}, and not {given or 'this type'}"


def _wrong_weights(layer: Layer, graph: Graph) -> str | None:
    data = data_type(layer)
    weights = storage(layer.input(1))
    if weights and weights not in _WEIGHTS[layer.op][data]:
        return f"TFLite Micro has no kernel for {data} inputs with {weights} weights"
    return None


def _per_channel_int4(layer: Layer, graph: Graph) -> str | None:
    is_refused = storage(layer.input(1)) == "int4" and is_per_channel(layer.input(1))
    return "int4 weights must have one scale" if is_refused else None


def _wrong_result(layer: Layer, graph: Graph) -> str | None:
    data = data_type(layer)
    taken = _QUANTIZE_RESULTS[data] if layer.op == "QUANTIZE" else _RESULTS.get(layer.op, (data,))
    wrong = [result.storage for result in layer.outputs if result.storage not in taken]
    return f"TFLite Micro's kernel cannot turn {data} into {wrong[0]}" if wrong else None


def _no_parameters(layer: Layer, graph: Graph) -> str | None:
    return "its result has no scale" if any(result.quantizer is None for result in layer.outputs) else None


def _long_indices(layer: Layer, graph: Graph) -> str | None:
    return "TFLite Micro takes no int64 indices" if storage(layer.input(1)) == "int64" else None


def _too_many_joined(layer: Layer, graph: Graph) -> str | None:
    count = len(layer.inputs)
    return f"it has {count} inputs, and the limit is {_MOST_JOINED}" if count > _MOST_JOINED else None


def _softmax_scale(layer: Layer, graph: Graph) -> str | None:
    x = layer.input(0)
    if x is None or x.storage != "int8" or not isinstance(x.quantizer, Affine):
        return None
    is_too_small = (x.quantizer.scale * layer.settings()["beta"] <= _LEAST_SOFTMAX_STEP).any()
    return "its input's scale is so small that TFLite Micro aborts" if is_too_small else None


SUPPORT = Support(
    refuses=(
        Limit(_no_kernel, REPLACE_OPERATOR),
        Limit(_wrong_data, "convert the float model again in a type that the kernel takes, or replace the operator"),
        Limit(_wrong_weights, _INT8, " ".join(_WEIGHTS)),
        Limit(
            _per_channel_int4, "quantize these weights per tensor", "FULLY_CONNECTED", operand=1, remedy="per tensor"
        ),
        Limit(
            _wrong_result,
            "convert the model again with a result type that the kernel has",
            " ".join((*_RESULTS, "QUANTIZE FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D")),
        ),
        Limit(_no_parameters, _INT8, "QUANTIZE"),
        Limit(_long_indices, "use int32 indices", "GATHER GATHER_ND PAD PADV2"),
        Limit(_too_many_joined, "join the tensors in two steps", "CONCATENATION"),
        Limit(_softmax_scale, "calibrate the model on real inputs", "SOFTMAX"),
        rank_at_most(5, "TRANSPOSE"),
        constant_operands(
            {
                **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2"), (1,)),
                **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
                "FILL": (0,),
                "SPLIT": (0,),
                "SPLIT_V": (2,),
                "STRIDED_SLICE": (1, 2, 3),
            }
        ),
    )
)
