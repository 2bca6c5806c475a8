"""Edits as settings for onnxruntime's `quantize_static`, by the names of the float model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NumberType


def _quant_type(dtype: NumberType) -> str:
    """The name of the narrowest of onnxruntime's QuantTypes that holds these codes."""
    if not dtype.is_integer:
        return "QFLOAT8E4M3FN"  # its only float
    bits = 4 if dtype.bits <= 4 else 8 if dtype.bits <= 8 else 16
    return f"Q{'U' if dtype.qmin == 0 else ''}Int{bits}"


def _override(tensor: Tensor, quantizer: Affine) -> dict[str, Any]:
    override: dict[str, Any] = {"quant_type": _quant_type(quantizer.dtype)}
    if tensor.is_constant:
        return override | ({"axis": quantizer.axis} if quantizer.granularity == "axis" else {})
    low, high = quantizer.grid(tensor.shape).output_range
    return override | {"rmin": float(low.min()), "rmax": float(high.max())}


def advice(graph: Graph, edits: Iterable[Edit]) -> dict[str, object]:
    """The edits as `quantize_static`'s settings.

    The quantizer skips a tensor only if every node that touches it is excluded.
    """
    excluded = {}
    overrides = {}
    for edit in edits:
        tensor = graph.quantized[edit.tensor]
        if edit.quantizer is None:
            excluded.update(
                dict.fromkeys(layer.name for layer in (graph.origin(tensor), *graph.consumers(tensor)) if layer)
            )
        elif isinstance(edit.quantizer, Affine) and tensor.role != "bias":
            overrides[(tensor.aliases or (tensor.name,))[0]] = [_override(tensor, edit.quantizer)]
    return {"quantizer": "onnxruntime", "nodes_to_exclude": list(excluded), "TensorQuantOverrides": overrides}
