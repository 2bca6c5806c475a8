"""Edits as settings for onnxruntime's `quantize_static`, by the names of the float model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from qinspect.formats.onnx.protos import AXIS_OPSET
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, Fixed
from qinspect_kernels.number_types import NumberType

_FIRST_OPSET = 10
"""The first that has QuantizeLinear."""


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


def _cannot_advise_channels(graph: Graph, tensor: Tensor, quantizer: Fixed) -> bool:
    """Whether the tensor gets a scale for each channel that `quantize_static` cannot give it.

    `quantize_static` would pass a table's scales on to the rows that Gather picks. It also treats a weight in a
    Constant node as an activation, with one scale. Such a weight is known by being rounded at run time.
    """
    is_table = any(layer.kind == "pick" for layer in graph.consumers(tensor))
    is_rounded_at_run_time = tensor.is_constant and not tensor.holds_codes
    return quantizer.granularity == "axis" and (is_table or is_rounded_at_run_time)


def advice(graph: Graph, edits: Iterable[Edit]) -> dict[str, object]:
    """The edits as `quantize_static`'s settings.

    The quantizer skips a tensor only if every node that touches it is excluded. It raises the opset by itself for
    16 bits, but not for a scale for each channel, and then writes a model that does not load.
    """
    excluded = {}
    overrides = {}
    for edit in edits:
        tensor = graph.quantized[edit.tensor]
        if edit.quantizer is None or _cannot_advise_channels(graph, tensor, edit.quantizer):
            excluded.update(
                dict.fromkeys(layer.name for layer in (graph.origin(tensor), *graph.consumers(tensor)) if layer)
            )
        elif isinstance(edit.quantizer, Affine) and tensor.role != "bias":
            overrides[(tensor.aliases or (tensor.name,))[0]] = [_override(tensor, edit.quantizer)]
    has_channels = any("axis" in override for (override,) in overrides.values())
    return {
        "quantizer": "onnxruntime",
        "least_opset": AXIS_OPSET if has_channels else _FIRST_OPSET,
        "nodes_to_exclude": list(excluded),
        "TensorQuantOverrides": overrides,
    }
