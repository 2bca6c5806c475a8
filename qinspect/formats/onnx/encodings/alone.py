"""Reads an encodings file without its model: tensors that have parameters, and no shapes or layers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from qinspect.formats.onnx.encodings import fit
from qinspect.formats.onnx.encodings.documents import load
from qinspect.formats.onnx.encodings.entries import Document, Entry
from qinspect.formats.onnx.encodings.placement import ASSUMPTIONS
from qinspect.model.encoded import EncodedGraph
from qinspect.model.graph import Role, Tensor

_ALL_ROUNDED = "without the model, every entry is taken as rounded, though a runtime leaves many tensors in float"


def read(path: Path) -> EncodedGraph:
    document = load(path)
    return EncodedGraph(
        path,
        "encodings",
        document.producer,
        tuple(map(_tensor, document.entries.values())),
        unread=fit.unread_entries(document, {}),
        source=document,
        encodings=path,
        meant_for=document.producer,
        assumption=_ALL_ROUNDED if document.producer in ASSUMPTIONS else "",
        flaws=tuple(fit.invalid_entries(document)),
        maybe_float=_maybe_float(document),
    )


def _maybe_float(document: Document) -> frozenset[str]:
    """A calibration's entries, but for those with NaN, which shows that it went wrong whether they are used or not."""
    entries = document.entries.values() if document.producer in ASSUMPTIONS else ()
    return frozenset(each.name for each in entries if each.quantizer and not np.isnan(each.quantizer.scale).any())


def _tensor(entry: Entry) -> Tensor:
    """The entry as a tensor.

    Version 2.0.0 does not say which entries are weights, but AIMET gives only those more than one scale.
    """
    quantizer = entry.quantizer
    if quantizer is None:
        return Tensor(entry.name, entry.name)
    is_weight = entry.is_weight or quantizer.scale.size > 1
    role: Role = "bias" if quantizer.type_name == "int32" else "weight" if is_weight else "activation"
    if quantizer.block_size:
        quantizer = replace(quantizer, axis=None)  # blocks cannot be lined up without a shape
    return Tensor(entry.name, entry.name, quantizer=quantizer, role=role)
