"""Writes a copy of a layer file, with its arrays, in which some tensors are quantized differently."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from qinspect.errors import FileError
from qinspect.files import staged
from qinspect.formats.encoding import checked_grid, encode
from qinspect.formats.layers.document import save
from qinspect.formats.layers.reader import read
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, FakeRange, same_quantizer
from qinspect_kernels.unpack import unpacked_type

Table = dict[str, Any]

_MOVES = ("reshape", "transpose", "max_pool")


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    """Write the edited copy.

    Every tensor is stated in full, so that no default changes its meaning when another tensor is edited.
    """
    copy = DocumentCopy(graph, {edit.tensor: edit for edit in edits})
    with staged(path, (graph.path, *graph.files)) as file:
        save(copy.document(), file)
        try:
            written = read(file)
        except FileError as error:
            raise FileError(graph.path, f"a layer file cannot state these changes: {error.cause}") from error
        _check_accumulators(graph, written)


class DocumentCopy:
    def __init__(self, graph: Graph, edits: dict[str, Edit]) -> None:
        self._graph = graph
        self._edits = edits
        self._tensors = {tensor.name: tensor for tensor in graph.tensors}
        for name in edits.keys() - graph.quantized.keys():
            raise FileError(graph.path, f"cannot change {name!r}: the model has no such quantized tensor")

    def document(self) -> Table:
        document = msgspec.to_builtins(self._graph.source)
        document["inputs"] = [
            {"name": each["name"], "shape": each["shape"], **self.stated(each["name"])} for each in document["inputs"]
        ]
        if constants := document.get("constants"):
            document["constants"] = [{"name": each["name"], **self._constant(each["name"])} for each in constants]
        document["layers"] = [self._layer(layer) for layer in document["layers"]]
        return document

    def _quantizer(self, tensor: Tensor) -> Any:
        return self._edits[tensor.name].quantizer if tensor.name in self._edits else tensor.quantizer

    def stated(self, name: str) -> Table:
        tensor = self._tensors[name]
        quantizer = self._quantizer(tensor)
        if quantizer is None:
            return {"type": "float32" if tensor.quantizer is not None else tensor.storage}
        if not isinstance(quantizer, Affine) or not quantizer.dtype.is_integer:
            raise FileError(
                self._graph.path, f"cannot change {name!r} to {quantizer.type_name}: it takes integer types"
            )
        if name in self._edits:
            checked_grid(self._graph, tensor, quantizer)
        table: Table = {"type": quantizer.dtype.name, "scale": np.asarray(quantizer.scale, np.float32)}
        if np.any(quantizer.zero_point):
            table["zero_point"] = np.asarray(quantizer.zero_point)
        if quantizer.granularity != "tensor" and (quantizer.axis is not None or np.ndim(quantizer.scale) < 2):
            table["axis"] = -1 if quantizer.axis is None else quantizer.axis
        if quantizer.block_size:
            table["block_size"] = quantizer.block_size
        return table if quantizer.rounding == "half_even" else table | {"rounding": quantizer.rounding}

    def _constant(self, name: str) -> Table:
        tensor = self._tensors[name]
        edit = self._edits.get(name)
        quantizer = self._quantizer(tensor)
        reals = edit.reals if edit else None
        assert tensor.load is not None
        if isinstance(quantizer, Affine) and tensor.holds_codes:
            stated = self.stated(name)
            if reals is None:
                return stated | {"codes": tensor.load()}
            codes = encode(self._graph, tensor, quantizer, reals)
            return stated | {"codes": codes.astype(unpacked_type(quantizer.dtype.name))}
        if reals is None:
            reals = tensor.reals() if tensor.holds_codes else tensor.load()
        if isinstance(quantizer, FakeRange):
            return {"values": reals, "fake_quantize": _bounds(quantizer)}
        return self.stated(name) | {"values": reals}

    def _layer(self, layer: Table) -> Table:
        name = layer["name"]
        kind = layer["kind"]
        quantizer = self._quantizer(self._tensors[name])
        if kind == "fake_quantize":
            head = {key: layer[key] for key in ("kind", "name", "inputs") if key in layer}
            if isinstance(quantizer, FakeRange):
                return head | _bounds(quantizer)
            return head | {"kind": "quantize", "output": self.stated(name)}
        layer = {key: value for key, value in layer.items() if key != "config"}
        layer |= {key: self._constant(f"{name}.{key}") for key in ("weights", "scale", "bias") if key in layer}
        follows_input = kind in _MOVES and "output" not in layer and name not in self._edits
        return layer if follows_input or kind == "dequantize" else layer | {"output": self.stated(name)}


def _bounds(quantizer: FakeRange) -> Table:
    bounds = {key: np.asarray(bound, np.float32) for key, bound in quantizer.parameters.items()}
    return {**bounds, "levels": quantizer.levels}


def _check_accumulators(graph: Graph, written: Graph) -> None:
    """Raise FileError if an edit changes the unit of raw accumulators, on which the layers after them rely."""
    new = {layer.name: layer for layer in written.layers if layer.accumulates}
    for layer in graph.layers:
        pairs = zip(layer.inputs[:2], new[layer.name].inputs, strict=False) if layer.accumulates else ()
        for old, changed in pairs:
            if old and changed and not same_quantizer(old.quantizer, changed.quantizer):
                reason = f"layer {layer.name!r} gives raw accumulators, whose unit would change"
                raise FileError(graph.path, f"cannot change {old.name!r}: {reason}")
