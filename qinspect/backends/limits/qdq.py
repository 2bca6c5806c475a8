"""What runtimes that fuse ONNX's Q/DQ pairs into their own kernels see around a layer."""

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES, first_quantized, walk_back, walk_forward

PRODUCT_OPS = "Conv ConvTranspose Gemm MatMul"
_COMMUTE = MOVES | {"pick", "max_pool"}
"""The layers through which a runtime moves a DequantizeLinear."""


def quantized_input(graph: Graph, layer: Layer, position: int) -> Tensor | None:
    """The quantized tensor whose values reach this input, having at most been moved."""
    return first_quantized(walk_back(graph, layer.input(position), _COMMUTE))


def quantized_result(graph: Graph, layer: Layer) -> Tensor | None:
    """The quantized tensor that the layer's result becomes, after any activation function."""
    result = layer.outputs[0] if layer.outputs else None
    return first_quantized(walk_forward(graph, result, CASTS_AND_CLAMPS, past_branches=True))
