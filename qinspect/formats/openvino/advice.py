"""Edits as settings for `nncf.quantize`, by the names of the float model."""

from collections.abc import Iterable

from qinspect.model.edits import Edit
from qinspect.model.graph import Graph

_LEVELS_OF_8_BITS = 256


def advice(graph: Graph, edits: Iterable[Edit]) -> dict[str, object]:
    """The edits as NNCF's ignored scope.

    NNCF quantizes a layer's inputs, so the layers to ignore are those that read a widened or removed quantizer.
    """
    widened = (edit for edit in edits if edit.quantizer is None or edit.quantizer.levels > _LEVELS_OF_8_BITS)
    readers = (layer.name for edit in widened for layer in graph.consumers(graph.quantized[edit.tensor]))
    return {"quantizer": "nncf", "ignored_scope": {"names": list(dict.fromkeys(readers)), "validate": False}}
