"""The `TRT_*` operators that NVIDIA's ModelOpt exports for TensorRT. They follow ModelOpt 0.49's exporters."""

from __future__ import annotations

from collections.abc import Callable
from operator import index

import ml_dtypes
import numpy as np

from qinspect.formats.onnx import qdq
from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import attributes
from qinspect.formats.unread import NotRead
from qinspect.model.quantizers import Affine, Dynamic
from qinspect_kernels.number_types import NUMBER_TYPES

_FP8 = NUMBER_TYPES["float8_e4m3fn"]
_FP4 = NUMBER_TYPES["float4_e2m1fn"]
_ZERO = np.zeros((), np.float32)
_MX_BLOCK = 32
_SMALLEST_FP8 = 2.0**-9


def _dequantize(*types: str) -> Callable[[Builder, Node], bool]:
    """The reader of an operator that is DequantizeLinear for these types."""

    def read(builder: Builder, node: Node) -> bool:
        if qdq.code_storage(builder, node.inputs[0]) not in types:
            raise NotRead(f"its codes are not stored as {types[0]}")
        return qdq.dequantize_linear(builder, node)

    return read


def dynamic_fp4(builder: Builder, node: Node) -> bool:
    """Read ModelOpt's dynamic FP4 quantizer, and return whether that worked.

    Its second result has the blocks' scales, which are float8 codes under one fixed scale.
    """
    of_scales = qdq.affine(builder, node.input(1), "", _FP8.name)
    if of_scales is None:
        return False
    builder.layer(node, "other", [builder.edge(node.inputs[0])], [builder.new_edge(node.outputs[1], of_scales)])
    return qdq.quantize_dynamically(builder, node, Dynamic(_FP4, "block"))


def dynamic_mxfp8(builder: Builder, node: Node) -> bool:
    return qdq.quantize_dynamically(builder, node, Dynamic(_FP8, "block"))


def dequantize_mxfp8(builder: Builder, node: Node) -> bool:
    """Read ModelOpt's MXFP8 dequantizer, and return whether that worked.

    A weight's scales are powers of two, whose exponents are stored as uint8.
    """
    if qdq.is_dynamically_quantized(builder, node):
        return qdq.dequantize_linear(builder, node)
    exponents = builder.constants.value(node.input(1))
    if exponents is None:
        return False
    if builder.storage_of(node.inputs[0]) != _FP8.name or exponents.itemsize != 1:
        raise NotRead("ModelOpt has not compressed its weights yet")
    settings = attributes(node.proto)
    scale = exponents.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    block = max(index(settings.get("block_size", _MX_BLOCK)), 0)
    quantizer = Affine(_FP8, scale, _ZERO, index(settings.get("axis", -1)), block)
    builder.edges[node.outputs[0]] = builder.codes(node.inputs[0], quantizer)
    return True


@np.errstate(all="ignore")
def round_to_nvfp4(builder: Builder, node: Node) -> bool:
    """Read the operator that marks a float weight for NVFP4, and return whether that worked.

    ModelOpt derives the scales from the weight's peaks when it compresses the file.
    """
    weights = builder.constants.get(node.inputs[0])
    if weights is None:
        return False
    block = index(attributes(node.proto)["block_size"])
    if block < 1 or not weights.shape or weights.shape[-1] % block:
        raise NotRead("its blocks do not fit its weights")
    peaks = np.abs(weights.load().reshape(*weights.shape[:-1], -1, block)).max(-1).astype(np.float32)
    shared = peaks.max() / np.float32(_FP4.qmax * _FP8.qmax) or np.float32(1)
    codes = np.where(peaks == 0, 1, peaks / (np.float32(_FP4.qmax) * shared)).clip(_SMALLEST_FP8, _FP8.qmax)
    scale = codes.astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * shared
    quantizer = Affine(_FP4, scale, _ZERO, -1, block)
    builder.edges[node.outputs[0]] = builder.constant(node.outputs[0], weights, quantizer)
    return True


READERS: dict[str, Callable[[Builder, Node], bool]] = {
    "TRT_FP8QuantizeLinear": qdq.quantize_linear,
    "TRT_FP8DequantizeLinear": _dequantize(_FP8.name),
    "TRT_INT4QuantizeLinear": qdq.quantize_linear,
    "TRT_INT4DequantizeLinear": _dequantize("int4", "uint4"),
    "TRT_FP4DynamicQuantize": dynamic_fp4,
    "TRT_FP4QDQ": round_to_nvfp4,
    "TRT_MXFP8DynamicQuantize": dynamic_mxfp8,
    "TRT_MXFP8DequantizeLinear": dequantize_mxfp8,
}
