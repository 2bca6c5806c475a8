"""Edits as advice for a PT2E quantizer, by the names of the user's modules."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from qinspect.formats.pytorch.builder import PyTorchSource
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES, walk_back

_NAME_IN_MODULE = re.compile(r'"name": "(\w+)"[^{}]{0,500}"pass_name": "ExportedProgram\.module\(\)"')
"""In a node's history, its name in a module that was made of a program. `prepare_pt2e` got the oldest one."""


def advice(graph: Graph, edits: Iterable[Edit]) -> dict[str, object]:
    """The edits as settings for a PT2E quantizer.

    A quantizer gives a tensor to the layers on both sides of it, so both are named. A layer that is not a module of its
    own, such as a residual addition, is named as an operator.
    """
    edits = list(edits)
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
        "observers": _observers(graph, edits),
    }


def _observers(graph: Graph, edits: Sequence[Edit]) -> dict[str, dict[str, object]]:
    """The arguments of each changed tensor's observer, by the name of what it observes. Biases follow their layers."""
    changed = ((graph.quantized[edit.tensor], edit.quantizer) for edit in edits)
    return {
        _observed_name(graph.source, tensor): _observer(new if isinstance(new, Affine) else None)
        for tensor, new in changed
        if tensor.role != "bias"
    }


def _observed_name(source: PyTorchSource, tensor: Tensor) -> str:
    """A weight's name in the module's state, or the name that an activation's node had before it was converted."""
    if tensor.is_constant or not source.quantizers[tensor.name]:
        return tensor.name
    value = source.quantizers[tensor.name][0].reads[0]
    maker = source.program.makers.get(value)
    names = _NAME_IN_MODULE.findall(maker.history) if maker and len(maker.results) == 1 else []
    return names[-1] if names else value


def _observer(quantizer: Affine | None) -> dict[str, object]:
    if quantizer is None:
        return {"dtype": "float32"}
    dtype = quantizer.dtype
    codes = {"dtype": dtype.container.name, "quant_min": int(dtype.qmin), "quant_max": int(dtype.qmax)}
    if quantizer.scale.size > 1:
        return codes | {"ch_axis": quantizer.axis}
    return codes | {"scale": float(quantizer.scale.item()), "zero_point": int(quantizer.zero_point.item())}


def _layers_around(graph: Graph, tensor: Tensor) -> list[Layer]:
    """The layer that computes the tensor, before any ReLU, and those that compute with it."""
    *_, result = walk_back(graph, tensor, CASTS_AND_CLAMPS)
    layers = (graph.producer(result), *graph.consumers(tensor))
    return [layer for layer in layers if layer in graph.source.modules and layer and layer.kind not in MOVES]
