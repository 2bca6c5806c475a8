"""What TensorRT's ONNX parser refuses on a GPU, and which layers miss its int8 kernels. It was read, and not run.

The sources are onnx-tensorrt 10.15 (`docs/operators.md` and `QuantDequantLinearHelper`), and the advice on placing
Q/DQ pairs in NVIDIA's developer guide.
"""

from qinspect.backends.limits.qdq import PRODUCT_OPS, quantized_input
from qinspect.backends.limits.support import (
    EXPORT_AS_QDQ,
    REPLACE_OPERATOR,
    Limit,
    Support,
    TensorLimit,
    because,
    code_type,
)
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import quantized_result

_TYPES = ("int8", "int4", "float8_e4m3fn", "float4_e2m1fn")
_OTHER_QUANTIZED_OPS = """BipolarQuant ConvInteger DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul
    GatherBlockQuantized IntQuant MatMulBnb4 MatMulInteger MatMulIntegerToFloat MatMulNBits QAttention
    QEmbedLayerNormalization QGemm QMoE Quant"""
_MISSING_OPS = """AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence DFT Det MaxRoiPool MaxUnpool MelWeightMatrix Multinomial SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence Unique"""


def _operator_form(layer: Layer, graph: Graph) -> str | None:
    is_quantized = layer.op.startswith("QLinear") or layer.op in _OTHER_QUANTIZED_OPS.split()
    return "TensorRT imports no quantized operator but QuantizeLinear and DequantizeLinear" if is_quantized else None


def _quantized_bias(tensor: Tensor) -> str | None:
    return "DequantizeLinear takes no int32" if code_type(tensor) == "int32" else None


def _wrong_type(tensor: Tensor) -> str | None:
    name = code_type(tensor)
    return None if name in _TYPES else f"TensorRT quantizes to int8, int4, FP8 and FP4, and not to {name}"


def _scale_not_positive(tensor: Tensor) -> str | None:
    """The reason if a stored scale is not positive. FP4's block scales are computed, so the parser passes them."""
    quantizer = tensor.quantizer
    if not isinstance(quantizer, Affine) or quantizer.type_name == "float4_e2m1fn":
        return None
    return "every scale must be above 0" if (quantizer.scale <= 0).any() else None


def _half_quantized(layer: Layer, graph: Graph) -> str | None:
    """The reason if only one operand has a Q/DQ pair. Weights of 4 bits are meant for float inputs."""
    x, weights = (quantized_input(graph, layer, position) for position in (0, 1))
    if x is None and weights is not None and weights.is_constant and code_type(weights) == "int8":
        return "its weights are quantized, and its input has no Q/DQ pair"
    stored = layer.input(1)
    if (
        x is not None
        and weights is None
        and stored is not None
        and stored.is_constant
        and quantized_result(graph, layer)
    ):
        return "its input and its result are quantized, and its weights have no Q/DQ pair"
    return None


def _is_from_quantized_conv(graph: Graph, tensor: Tensor | None) -> bool:
    layer = graph.producer(tensor) if tensor else None
    if layer is not None and layer.op == "BatchNormalization":
        return _is_from_quantized_conv(graph, layer.input(0))
    return layer is not None and layer.kind == "conv" and all(quantized_input(graph, layer, side) for side in (0, 1))


def _bare_skip(position: int) -> Limit:
    """The limit that a residual addition's skip input, at this position, be quantized."""

    def why(layer: Layer, graph: Graph) -> str | None:
        skip = layer.input(position)
        branch = layer.input(1 - position)
        if skip is None or skip.is_constant or not _is_from_quantized_conv(graph, branch):
            return None
        is_bare = quantized_input(graph, layer, position) is None and quantized_result(graph, layer) is not None
        return "its skip input has no Q/DQ pair, so the convolution before it writes float too" if is_bare else None

    advice = "put a Q/DQ pair on the skip input, and none between the convolution and the addition"
    return Limit(why, advice, "Add", "in float", remedy="pair", operand=position)


SUPPORT = Support(
    refuses=(
        Limit(_operator_form, EXPORT_AS_QDQ),
        Limit(because("TensorRT has no such layer, unless you give it a plugin"), REPLACE_OPERATOR, _MISSING_OPS),
    ),
    refuses_tensors=(
        TensorLimit(_quantized_bias, "keep the biases in float, as QuantizeBias=False does in onnxruntime", "float"),
        TensorLimit(_wrong_type, "quantize these tensors to symmetric int8", "symmetric"),
        TensorLimit(_scale_not_positive, "quantize these tensors again with positive scales", "symmetric"),
    ),
    leaves=(
        Limit(_half_quantized, "put Q/DQ pairs on both the input and the weights", PRODUCT_OPS, "in float"),
        _bare_skip(1),
        _bare_skip(0),
    ),
)
