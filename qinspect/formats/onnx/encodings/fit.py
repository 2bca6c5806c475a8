"""Where an encodings file and its model do not meet: names that match no tensor, and tensors with no entry."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

import numpy as np

from qinspect.formats.onnx.encodings.entries import Document
from qinspect.formats.onnx.encodings.placement import (
    PRODUCT_OPS,
    Placement,
    activations,
    fused_results,
    keeps_grid,
    stored_weights,
)
from qinspect.model.encoded import Flaw
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.wording import listed

_MADE_BY_TENSORRT = re.compile(r"\(Unnamed Layer\*|ONNXTRT_")
"""The names of the tensors that TensorRT's parser adds. It also adds a layer's or a constant's name plus `_output`."""
_MOST_SUGGESTIONS = 3


def invalid_entries(document: Document) -> list[Flaw]:
    return [Flaw("invalid", entry.name, entry.invalid) for entry in document.entries.values() if entry.invalid]


def unused_nans(document: Document, placement: Placement) -> Iterator[Flaw]:
    """The entries that round nothing here, so that no rule sees them, and that show a calibration gone wrong."""
    for name, entry in document.entries.items():
        if entry.quantizer and name not in placement.entries and np.isnan(entry.quantizer.scale).any():
            yield Flaw("invalid", name, "its range is NaN")


def unread_entries(document: Document, more: Mapping[str, str]) -> tuple[str, ...]:
    """A sentence for each reason why entries are not applied. `more` has further reasons, by name."""
    names = defaultdict(list)
    for entry in document.entries.values():
        if why := entry.unread or more.get(entry.name):
            names[why].append(entry.name)
    return tuple(f"{listed(each)}: the encodings were not applied, as {why}" for why, each in names.items())


def unmatched_names(graph: Graph, document: Document) -> Iterator[Flaw]:
    known = {tensor.name for tensor in graph.tensors} | {each.name for each in graph.source.model.graph.initializer}
    stems = known | {layer.name for layer in graph.layers}
    names = [name for name in document.entries if name not in known]
    if document.producer == "tensorrt":
        names = [
            name for name in names if not (_MADE_BY_TENSORRT.search(name) or name.removesuffix("_output") in stems)
        ]
    unused = sorted(known - document.entries.keys())
    for position, name in enumerate(names):
        close = get_close_matches(name, unused, 1) if position < _MOST_SUGGESTIONS else []
        hint = f"; the model has {close[0]!r}, with no entry" if close else ""
        yield Flaw(
            "unmatched", name, f"{document.path.name} has an entry for it, but the model has no such tensor{hint}"
        )


def _on_one_grid(graph: Graph, tensor: Tensor) -> list[Tensor]:
    """The tensor, and those before it whose values it merely moves."""
    tensors = [tensor]
    while (layer := graph.producer(tensors[-1])) and keeps_grid(layer):
        source = layer.input(0)
        if source is None or source in tensors:
            break
        tensors.append(source)
    return tensors


def missing_entries(graph: Graph, document: Document) -> Iterator[Flaw]:
    """The products' inputs, weights and final results that have no entry.

    Where the producer takes a list of operators, one that has no entry anywhere was left in float on purpose.
    """

    def is_covered(tensor: Tensor) -> bool:
        return any(each.name in document.entries for each in _on_one_grid(graph, tensor))

    def has_entries(layer: Layer) -> bool:
        return any(each and each.name in document.entries for each in (*layer.inputs, *layer.outputs))

    products = [layer for layer in graph.layers if layer.op in PRODUCT_OPS and layer.outputs]
    products = [layer for layer in products if not layer.outputs[0].scope and activations(graph, layer.outputs)]
    calibrated = {layer.op for layer in products if has_entries(layer)}
    flaws = {}
    for layer in products:
        if document.omits_operators and layer.op not in calibrated:
            continue
        needed = dict.fromkeys(activations(graph, layer.inputs[:2]), "an input")
        results = fused_results(graph, layer)
        weights = stored_weights(graph, layer) if document.producer == "qnn" else None
        if weights is not None:
            needed[weights] = "the weights"
        has_result = any(each.name in document.entries for each in results)
        if document.producer != "tensorrt" and results[-1] in graph.outputs and not has_result:
            needed[results[-1]] = "the result"
        lacking = [tensor for tensor in needed if not is_covered(tensor)]
        if document.omits_floats and weights in lacking and (len(lacking) == len(needed) or not has_result):
            continue
        for tensor in lacking:
            *_, source = _on_one_grid(graph, tensor)
            name = source.name if document.producer == "qnn" else tensor.name
            flaws[name] = f"it is {needed[tensor]} of {layer.op} {layer.name}, but has no entry in {document.path.name}"
    return (Flaw("missing", name, message) for name, message in flaws.items())
