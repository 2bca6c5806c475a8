"""What runtimes that fuse ONNX's Q/DQ pairs into their own kernels see around a layer."""

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import MOVES, first_quantized, walk_back

PRODUCT_OPS = "Conv ConvTranspose Gemm MatMul"
_COMMUTE = MOVES | {"pick", "max_pool"}
"""The layers through which a runtime moves a DequantizeLinear."""


def quantized_input(graph: Graph, layer: Layer, position: int) -> Tensor | None:
    """The quantized tensor whose values reach this input, having at most been moved."""
    return first_quantized(walk_back(graph, layer.input(position), _COMMUTE))
