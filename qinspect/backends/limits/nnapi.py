"""What NNAPI's operand types and operations rule out, in TFLite and ONNX models. It was read, and not run.

The sources are `NeuralNetworksTypes.h` and the checks in LiteRT's delegate. A vendor's driver may take less.
"""

from qinspect.backends.limits.support import (
    EXPORT_AS_QDQ,
    REPLACE_OPERATOR,
    Limit,
    Support,
    because,
    code_type,
    is_per_channel,
    rank_at_most,
)
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine

_CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D Conv QLinearConv"
_DENSE = "FULLY_CONNECTED BATCH_MATMUL Gemm MatMul QGemm QLinearMatMul"
_MISSING_OPS = "ADD_N CEIL CONV_3D CUMSUM FLOOR_DIV FLOOR_MOD GATHER_ND GELU ONE_HOT RANGE ROUND SCATTER_ND Erf Gelu"
_RUN_TIME_RANGES = "ConvInteger DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulInteger"
_TYPES = ("", "int8", "uint8")


def _per_channel_weights(layer: Layer) -> Tensor | None:
    """The weights of a layer with a quantized input, if they have a scale for each channel."""
    return layer.input(1) if code_type(layer.input(0)) and is_per_channel(layer.input(1)) else None


def _per_channel_dense(layer: Layer, graph: Graph) -> str | None:
    return "only a convolution's weights may have a scale for each channel" if _per_channel_weights(layer) else None


def _per_channel_zero_points(layer: Layer, graph: Graph) -> str | None:
    weights = _per_channel_weights(layer)
    if weights is None or not isinstance(weights.quantizer, Affine):
        return None
    is_refused = weights.quantizer.zero_point.any() or weights.quantizer.dtype.qmin == 0
    return "weights with a scale for each channel must be int8 with zero point 0" if is_refused else None


def _wrong_type(layer: Layer, graph: Graph) -> str | None:
    wrong = [name for name in map(code_type, layer.inputs[:2]) if name not in _TYPES]
    return f"NNAPI computes on 8 bits, and not on {wrong[0]}" if wrong and layer.kind != "other" else None


SUPPORT = Support(
    refuses=(
        Limit(_per_channel_dense, "quantize these weights per tensor", _DENSE, operand=1, remedy="per tensor"),
        Limit(
            _per_channel_zero_points,
            "quantize these weights to symmetric int8",
            _CONVOLUTIONS,
            operand=1,
            remedy="symmetric",
        ),
    ),
    leaves=(
        Limit(because("NNAPI has no such operation"), REPLACE_OPERATOR, _MISSING_OPS),
        Limit(because("NNAPI has no ranges that are found at run time"), EXPORT_AS_QDQ, _RUN_TIME_RANGES),
        Limit(_wrong_type, "quantize these operators to 8 bits"),
        rank_at_most(4, "ADD SUB MUL CONCATENATION RESHAPE SOFTMAX TRANSPOSE Add Sub Mul Concat Reshape Transpose"),
    ),
    folds_constants=True,
)
