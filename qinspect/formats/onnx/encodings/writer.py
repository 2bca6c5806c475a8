"""Writes a copy of an encodings file with some entries changed, or else the QDQ model that the copy stands for."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from qinspect.formats.encoding import checked_grid
from qinspect.formats.onnx import writer
from qinspect.formats.onnx.encodings.documents import parse
from qinspect.formats.onnx.encodings.entries import CODE_TYPES, Changes, Document
from qinspect.formats.onnx.encodings.placement import unstated_axis
from qinspect.formats.onnx.encodings.reader import AppliedGraph, apply
from qinspect.model.edits import Edit, PairedEdit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, same_quantizer


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    """Write the encodings with these edits.

    A name that ends in .onnx gets the QDQ model. Raises FileError for an edit that the encodings cannot state.
    """
    document: Document = graph.document if isinstance(graph, AppliedGraph) else graph.source
    changes = _changes(graph, document, list(edits))
    text = document.edited(changes) if changes else document.text
    if isinstance(graph, AppliedGraph) and path.suffix.lower() == ".onnx":
        writer.write(apply(graph.float_graph, parse(document.path, text)), (), path)
        return
    with document.path.open("rb") as original:
        mark = BOM_UTF8 if original.read(len(BOM_UTF8)) == BOM_UTF8 else b""
    path.write_bytes(mark + text.encode(errors="backslashreplace"))


def _changes(graph: Graph, document: Document, edits: list[Edit]) -> Changes:
    """The edits by entry. A tensor that shares another's entry can only change along with that one."""
    entries = graph.placement.entries if isinstance(graph, AppliedGraph) else {name: name for name in graph.quantized}
    own = {edit.tensor: edit.quantizer for edit in edits if entries.get(edit.tensor) == edit.tensor}
    changes = {}
    for edit in edits:
        tensor = graph.quantized[edit.tensor]
        entry = entries.get(edit.tensor)
        if entry is None:
            raise document.refusal(tensor.name, "the runtime chooses its parameters, so the file cannot change them")
        if entry not in own or not same_quantizer(own[entry], edit.quantizer):
            raise document.refusal(tensor.name, f"it has the parameters of {entry}; change those")
        if why := _why_not(graph, document, tensor, edit):
            raise document.refusal(tensor.name, why)
        assert edit.quantizer is None or isinstance(edit.quantizer, Affine)
        changes[entry] = edit.quantizer
    return changes


def _why_not(graph: Graph, document: Document, tensor: Tensor, edit: Edit) -> str | None:
    if isinstance(edit, PairedEdit):
        return "encodings cannot add a Q/DQ pair"
    quantizer = edit.quantizer
    if not isinstance(quantizer, Affine) or not isinstance(tensor.quantizer, Affine):
        return None
    grid = checked_grid(graph, tensor, quantizer)
    if quantizer.block_size or tensor.quantizer.block_size:
        return "qinspect does not write encodings by block"
    if quantizer.rounding != "half_even":
        return "encodings do not state how to round"
    if quantizer.type_name not in CODE_TYPES:
        return f"QuantizeLinear has no {quantizer.type_name}; choose 4, 8 or 16 bits"
    if not isinstance(graph, AppliedGraph):
        return None
    original = next(each for each in graph.placement.quantizers if each.name == tensor.name)
    if edit.reals is not None and not np.array_equal(edit.reals, original.reals(), equal_nan=True):
        return "encodings cannot change the model's own values"
    if not document.states_axes and grid.channel_axis not in (None, unstated_axis(graph.float_graph, original)):
        return "this version of the encodings has scales only along the output channels"
    return None
