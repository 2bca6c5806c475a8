"""Edits as advice for a PT2E quantizer, by the names of the user's modules."""

from __future__ import annotations

from collections.abc import Iterable

from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES, walk_back


def advice(graph: Graph, edits: Iterable[Edit]) -> dict[str, object]:
    """A quantizer gives a tensor to the layers on both sides of it, so both are named.

    A layer that is not a module of its own, such as a residual addition, is named as an operator.
    """
    skipped: list[Layer] = []
    widened: dict[Layer, str] = {}
    per_channel: list[Layer] = []
    ranges = {}
    for edit in edits:
        tensor = graph.quantized[edit.tensor]
        old = tensor.quantizer
        new = edit.quantizer
        if not isinstance(new, Affine) or not isinstance(old, Affine):
            skipped += _layers_around(graph, tensor)
        elif new.dtype.bits > old.dtype.bits:
            widened |= dict.fromkeys(_layers_around(graph, tensor), new.type_name)
        elif tensor.role == "weight" and (old.granularity, new.granularity) == ("tensor", "axis"):
            per_channel += _layers_around(graph, tensor)
        elif tensor.role == "activation":
            low, high = new.grid(tensor.shape).output_range
            ranges[tensor.name] = [float(low.min()), float(high.max())]
    modules = {layer: module for layer, module in graph.source.modules.items() if layer.name.split("#")[0] == module}
    widened = {layer: type_name for layer, type_name in widened.items() if layer not in skipped}
    return {
        "quantizer": "pt2e",
        "modules_to_skip": list(dict.fromkeys(modules[layer] for layer in skipped if layer in modules)),
        "modules_to_widen": {modules[layer]: name for layer, name in widened.items() if layer in modules},
        "modules_per_channel": list(dict.fromkeys(modules.get(layer, layer.name) for layer in per_channel)),
        "operators_to_skip": list(dict.fromkeys(layer.name for layer in skipped if layer not in modules)),
        "operators_to_widen": {layer.name: name for layer, name in widened.items() if layer not in modules},
        "ranges": ranges,
    }


def _layers_around(graph: Graph, tensor: Tensor) -> list[Layer]:
    """The layer that computes the tensor, before any ReLU, and those that compute with it."""
    *_, result = walk_back(graph, tensor, CASTS_AND_CLAMPS)
    layers = (graph.producer(result), *graph.consumers(tensor))
    return [layer for layer in layers if layer in graph.source.modules and layer and layer.kind not in MOVES]
