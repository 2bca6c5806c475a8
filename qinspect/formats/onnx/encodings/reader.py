"""Reads a float model and its encodings as one quantized Graph."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from qinspect.errors import FileError
from qinspect.formats.onnx import reader
from qinspect.formats.onnx.builder import Builder
from qinspect.formats.onnx.encodings import fit
from qinspect.formats.onnx.encodings.entries import Document
from qinspect.formats.onnx.encodings.inserting import why_no_pair, with_pairs
from qinspect.formats.onnx.encodings.placement import ASSUMPTIONS, Placement, place
from qinspect.model.encoded import EncodedGraph
from qinspect.model.graph import Graph, Tensor
from qinspect.wording import listed


@dataclass(frozen=True, eq=False, kw_only=True)
class AppliedGraph(EncodedGraph):
    """The QDQ model, with what it was made from."""

    float_graph: Graph
    document: Document
    placement: Placement


class _RenamingBuilder(Builder):
    """Calls each quantized tensor by its name in the float model, whichever edge its Q/DQ pair reads."""

    def __init__(self, path: Path, model: ModelProto, names: dict[str, str]) -> None:
        super().__init__(path, model)
        self._float_names = names

    def add(self, key: str, name: str, **more: Any) -> Tensor:
        return super().add(key, self._float_names.get(name, name) if more.get("quantizer") else name, **more)


@np.errstate(all="ignore")
def apply(float_graph: Graph, document: Document) -> AppliedGraph:
    """The model quantized as the document says. Raises FileError."""
    if float_graph.quantized:
        raise FileError(float_graph.path, "it is quantized already; --encodings goes with the float model")
    unmatched = list(fit.unmatched_names(float_graph, document))
    if len(unmatched) == len(document.entries):
        theirs = listed([repr(flaw.tensor) for flaw in unmatched])
        cause = f"none of its names, such as {theirs}, is a tensor of {float_graph.path.name}"
        raise FileError(document.path, f"{cause}; give the model that was calibrated")
    placement = place(float_graph, document)
    unread = {tensor.name: "the tensor is inside a subgraph" for tensor in float_graph.tensors if tensor.scope}
    for tensor, quantizer in list(placement.quantizers.items()):
        if why := why_no_pair(tensor, quantizer):
            unread[tensor.name] = why
            del placement.quantizers[tensor]
    model, names = with_pairs(float_graph, placement.quantizers)
    paired = reader.graph_of(float_graph.path, _RenamingBuilder(float_graph.path, model, names))
    graph = replace(
        paired,
        files=float_graph.files,
        metadata=float_graph.metadata,
        unread=float_graph.unread + fit.unread_entries(document, unread),
    )
    return AppliedGraph(
        **{field.name: getattr(graph, field.name) for field in fields(Graph)},
        encodings=document.path,
        meant_for=document.producer,
        flaws=(
            *fit.invalid_entries(document),
            *fit.unused_nans(document, placement),
            *unmatched,
            *fit.missing_entries(float_graph, document),
        ),
        assumption=ASSUMPTIONS.get(document.producer, ""),
        float_graph=float_graph,
        document=document,
        placement=placement,
    )
