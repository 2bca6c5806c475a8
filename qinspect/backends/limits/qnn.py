"""What onnxruntime's QNN provider keeps off Qualcomm's NPU, as found by running version 2.9.

It ran on the HTP emulator, as a Snapdragon 8 Gen 2.
"""

from qinspect.backends.limits.qdq import PRODUCT_OPS, quantized_input
from qinspect.backends.limits.support import (
    EXPORT_AS_QDQ,
    REPLACE_OPERATOR,
    Limit,
    Support,
    because,
    code_type,
    constant_operands,
    is_per_channel,
    is_symmetric,
    rank_at_most,
    sizes,
    tensors_of,
)
from qinspect.model.graph import Graph, Layer
from qinspect.model.walks import quantized_result

_RUN_TIME_RANGES = "ConvInteger DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat"
"""The provider fuses these with the DynamicQuantizeLinear before them, into a float layer."""
_OPS = frozenset(
    f"""Abs Add And ArgMax ArgMin Asin Atan Attention AveragePool BatchNormalization Cast CastLike Ceil Clip Concat
    Constant ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Dropout
    DynamicQuantizeLinear Einsum Elu Equal Exp Expand Flatten Floor FusedMatMul GRU Gather GatherElements GatherND Gelu
    Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GroupQueryAttention
    HardSigmoid HardSwish Identity If InstanceNormalization IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual
    Log LogSoftmax LpNormalization LpPool MatMul MatMulNBits Max MaxPool Mean Min Mish Mod Mul Neg NonMaxSuppression Not
    OneHot Or PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear QuickGelu RMSNormalization Range Reciprocal
    ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize RoiAlign RotaryEmbedding Round
    STFT ScatterElements ScatterND Selu Shape Sigmoid Sign SimplifiedLayerNormalization Sin Slice Softmax Softplus
    SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where
    Xor {_RUN_TIME_RANGES}""".split()
)
_LEFT_TYPES = {
    "int8": "CumSum GatherElements HardSigmoid LeakyRelu LogSoftmax Neg ReduceLogSumExp ScatterElements",
    "int16": """ArgMax ArgMin BatchNormalization CumSum Expand HardSigmoid LayerNormalization LeakyRelu LogSoftmax Pow
        ReduceLogSumExp ReduceMin ScatterElements Tile""",
    "uint8": "ReduceLogSumExp",
    "uint16": "ReduceLogSumExp",
    "float": "Asin",
}
"""By the type of their input, the operators that the NPU has only in other types."""
_REFUSED_TYPES = {
    "int8": "GridSample InstanceNormalization LRN",
    "int16": "AveragePool DepthToSpace GlobalAveragePool GridSample InstanceNormalization LRN SpaceToDepth",
    "uint16": "LRN",
}
"""The same, for operators on images, which the provider has made channels-last. The CPU cannot take those back."""
_CONVOLUTIONS = "Conv ConvTranspose"
_RESIZE_MODES = (b"half_pixel", b"pytorch_half_pixel", b"align_corners", b"asymmetric")
_UNSIGNED = "quantize the activations to uint8 or uint16, as onnxruntime's get_qnn_qdq_config does"
_CHANGE = "change the layer to fit the limit"


def _input_type(layer: Layer, graph: Graph) -> str:
    """The type in which the NPU would run the layer. That is float unless Q/DQ pairs surround it."""
    gives_float = bool(layer.outputs) and "float" in (layer.outputs[0].storage or "float")
    if gives_float and quantized_result(graph, layer) is None:
        return "float"
    return code_type(quantized_input(graph, layer, 0)) or "float"


def _missing_types(table: dict[str, str], *, only_images: bool = False) -> Limit:
    """The limit that no operator have a type under which this table lists it."""

    def why(layer: Layer, graph: Graph) -> str | None:
        if only_images and (len(sizes(layer.input(0))) != 4 or _open_size(layer, graph)):
            return None
        name = _input_type(layer, graph)
        return f"the NPU does not have it in {name}" if layer.op in table.get(name, "").split() else None

    return Limit(why, _UNSIGNED, " ".join(table.values()))


def _is_offered(layer: Layer, graph: Graph) -> bool:
    """Whether the provider claims the layer at first sight, before it finds what the NPU cannot do."""
    return _open_size(layer, graph) is None and _wrong_axis(layer, graph) is None


def _channel_zero_points(layer: Layer, graph: Graph) -> str | None:
    weights = layer.input(1)
    is_refused = is_per_channel(weights) and not is_symmetric(weights) and _input_type(layer, graph) != "float"
    return (
        "weights with a scale for each channel must be symmetric" if is_refused and _is_offered(layer, graph) else None
    )


def _unsigned_weights(layer: Layer, graph: Graph) -> str | None:
    is_refused = _input_type(layer, graph) == "int16" and code_type(layer.input(1)) not in ("", "int8", "int4")
    return "int16 inputs need int8 weights" if is_refused and _is_offered(layer, graph) else None


def _channels_with_float(layer: Layer, graph: Graph) -> str | None:
    weights = layer.input(1)
    is_refused = is_per_channel(weights) and quantized_input(graph, layer, 0) is None
    if layer.op not in _CONVOLUTIONS.split():
        is_refused = is_refused and code_type(weights) == "uint8" and layer.op == "MatMul"
    return "these weights need a quantized input" if is_refused and _is_offered(layer, graph) else None


def _gain_sign(layer: Layer, graph: Graph) -> str | None:
    x = _input_type(layer, graph)
    gain = code_type(layer.input(1))
    is_mixed = x != "float" and bool(gain) and x.startswith("u") != gain.startswith("u")
    return f"the NPU does not normalize {x} with a gain in {gain}" if is_mixed else None


def _quantized_factors(layer: Layer, graph: Graph) -> str | None:
    is_left = code_type(layer.input(2)) and layer.outputs[0].static_shape is None
    return "its scale factors are quantized, so its result's size is unknown" if is_left else None


def _pool_on_codes(layer: Layer, graph: Graph) -> str | None:
    is_refused = layer.passes_codes and _open_size(layer, graph) is None
    return "it reads codes with no DequantizeLinear, so the NPU gets no scale" if is_refused else None


def _open_size(layer: Layer, graph: Graph) -> str | None:
    """Why the NPU cannot take the layer, if one of its sizes is open.

    Where the model's inputs are fixed, onnxruntime works out sizes that the file leaves open.
    """
    has_open_input = any(tensor.static_shape is None for tensor in graph.inputs)
    is_open = has_open_input and any(tensor.static_shape is None for tensor in tensors_of(layer))
    return "the NPU needs fixed sizes, and the model's inputs leave some open" if is_open else None


def _operator_form(layer: Layer, graph: Graph) -> str | None:
    is_quantized = layer.op not in _OPS and (layer.integer or layer.op.startswith("QLinear"))
    return "the provider takes this operator only in QDQ form" if is_quantized else None


def _table_of_codes(layer: Layer, graph: Graph) -> str | None:
    table = layer.input(0)
    is_left = layer.passes_codes and table is not None and table.is_constant
    return "it reads its table's codes with no DequantizeLinear" if is_left else None


def _is_in_gelu(layer: Layer, graph: Graph) -> bool:
    """Whether an Erf in float follows a division, as in the GELU that onnxruntime fuses into one operator."""
    source = layer.input(0)
    before = graph.producer(source) if source and layer.op == "Erf" else None
    return before is not None and before.kind in ("div", "mul") and quantized_result(graph, layer) is None


def _no_operator(layer: Layer, graph: Graph) -> str | None:
    return None if layer.op in _OPS or _is_in_gelu(layer, graph) else "the NPU has no such operator"


def _doubles(layer: Layer, graph: Graph) -> str | None:
    return "the NPU has no float64" if any(tensor.storage == "float64" for tensor in tensors_of(layer)) else None


def _wrong_axis(layer: Layer, graph: Graph) -> str | None:
    weights = layer.input(1)
    if layer.op not in _CONVOLUTIONS.split() or weights is None or weights.grid is None:
        return None
    is_right = weights.grid.channel_axis in (None, int(layer.op == "ConvTranspose"))
    return None if is_right else "its weights' scales must run along the output channels"


def _wide_operands(layer: Layer, graph: Graph) -> str | None:
    x = _input_type(layer, graph)
    weights = code_type(quantized_input(graph, layer, 1))
    is_left = weights.endswith("int16") and (x in ("uint8", "int16") or (layer.op, x) == ("Gemm", weights))
    return f"the NPU does not multiply {x} by {weights}" if is_left else None


def _settings(layer: Layer, graph: Graph) -> str | None:
    settings = layer.settings()
    coordinates = settings.get("coordinate_transformation_mode", b"half_pixel")
    match layer.op:
        case "MaxPool" | "AveragePool" | "ConvTranspose" if any(step != 1 for step in settings.get("dilations", ())):
            return "the NPU cannot dilate it"
        case "MaxPool" if len(layer.outputs) > 1:
            return "the NPU gives no indices"
        case "Gemm" if (settings.get("alpha", 1), settings.get("beta", 1)) != (1, 1):
            return "alpha and beta must be 1"
        case "Pad" if settings.get("mode") == b"wrap":
            return "the NPU cannot wrap around"
        case "Resize" if settings.get("antialias") or coordinates not in _RESIZE_MODES:
            return "the NPU has neither antialiasing nor this way of mapping coordinates"
        case "Resize" if settings.get("nearest_mode") == b"ceil" and coordinates != b"align_corners":
            return "the NPU rounds coordinates up only with aligned corners"
        case "MatMulNBits" if settings["K"] % settings["block_size"]:
            return "its rows must hold a whole number of blocks"
    return None


def _float_product(layer: Layer, graph: Graph) -> str | None:
    is_float = _input_type(layer, graph) == "float"
    return "Q/DQ pairs do not surround it, so the NPU computes it in float16" if is_float else None


def _product_limits(ops: str) -> tuple[Limit, ...]:
    """The limits on weights. A convolution that breaks one is refused, and a matrix product is left on the CPU."""
    symmetric = "quantize these weights to symmetric int8"
    return (
        Limit(_channel_zero_points, symmetric, ops, operand=1, remedy="symmetric"),
        Limit(_unsigned_weights, symmetric, ops, operand=1, remedy="symmetric"),
        Limit(_channels_with_float, "quantize the layer's input too", ops),
    )


SUPPORT = Support(
    refuses=(
        *_product_limits(_CONVOLUTIONS),
        _missing_types(_REFUSED_TYPES, only_images=True),
        Limit(_pool_on_codes, EXPORT_AS_QDQ, "MaxPool"),
    ),
    leaves=(
        Limit(_open_size, "fix the inputs' sizes, as onnxruntime.tools.make_dynamic_shape_fixed does"),
        Limit(_operator_form, EXPORT_AS_QDQ),
        Limit(_table_of_codes, EXPORT_AS_QDQ, "Gather"),
        Limit(_no_operator, REPLACE_OPERATOR),
        _missing_types(_LEFT_TYPES),
        Limit(_doubles, "use float32"),
        rank_at_most(5),
        constant_operands({"Clip": (1, 2), "Slice": (1, 2, 3, 4), "TopK": (1,)}, or_foldable=True),
        Limit(_settings, _CHANGE, "AveragePool ConvTranspose Gemm MatMulNBits MaxPool Pad Resize"),
        Limit(_wrong_axis, _CHANGE, _CONVOLUTIONS),
        Limit(_wide_operands, "quantize the second input to 8 bits", PRODUCT_OPS),
        *_product_limits("Gemm MatMul"),
        Limit(
            _gain_sign,
            "quantize the gain with the input's sign",
            "LayerNormalization",
            operand=1,
            remedy="other sign",
        ),
        Limit(_quantized_factors, "keep the scale factors in float", "Resize"),
        Limit(because("the NPU has no ranges that are found at run time"), EXPORT_AS_QDQ, _RUN_TIME_RANGES, "in float"),
        Limit(_float_product, "quantize the inputs and results of these layers", f"{PRODUCT_OPS} GRU LSTM", "in float"),
    ),
    folds_constants=True,
)
