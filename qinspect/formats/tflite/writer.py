"""Writes a copy of a TFLite model with other parameters and constants. Its operators stay as they are."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.files import staged
from qinspect.formats.encoding import checked_grid, encode
from qinspect.formats.tflite.generated import packed_model, unpacked
from qinspect.formats.tflite.reader import location
from qinspect.formats.tflite.schema import TYPES
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import is_hybrid_weight
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import pack_values, unpacked_type

_ALIGNMENT = 64


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    changes = [(*_checked(graph, edit), edit.reals) for edit in edits]
    schema, original, model = unpacked(graph.path)
    editor = _Editor(graph, schema, model)
    for tensor, quantizer, reals in changes:
        editor.apply(tensor, quantizer, reals)
    with staged(path, [graph.path]) as copy:
        _save(model, original, copy)
        _copy_associated_files(graph.path, copy)


def _checked(graph: Graph, edit: Edit) -> tuple[Tensor, Affine | None]:
    tensor = graph.quantized.get(edit.tensor)
    new = edit.quantizer
    if tensor is None or not isinstance(old := tensor.quantizer, Affine):
        reason = "the model has no such quantized tensor"
    elif new is None and edit.reals is not None and is_hybrid_weight(graph, tensor):
        return tensor, None
    elif not isinstance(new, Affine):
        reason = "leaving it in float needs other operators"
    elif new.dtype.stored_name != old.dtype.name:
        reason = f"changing {old.dtype.name} to {new.dtype.name} needs other operators"
    elif new.granularity != old.granularity and not _may_regroup(graph, tensor, new):
        reason = f"its operators cannot change from parameters per {old.granularity} to per {new.granularity}"
    else:
        return tensor, new
    raise FileError(graph.path, f"cannot change {edit.tensor!r} in a TFLite file: {reason}; convert the model again")


def _may_regroup(graph: Graph, tensor: Tensor, new: Affine) -> bool:
    """Whether the tensor may change between one scale and one for each channel.

    Only the signed weights and the biases of convolutions and FULLY_CONNECTED can have the second.
    """
    takes_both = all(
        layer.op in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED") for layer in graph.consumers(tensor)
    )
    plain = not any(isinstance(each, Affine) and each.granularity == "block" for each in (tensor.quantizer, new))
    return tensor.is_constant and tensor.storage.startswith("int") and (takes_both or new.scale.size == 1) and plain


class _Editor:
    def __init__(self, graph: Graph, schema: ModuleType, model: Any) -> None:
        self._graph = graph
        self._schema = schema
        self._model = model
        tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors or ()]
        self._users = Counter(user.buffer for user in tensors + (model.metadata or []))

    def apply(self, tensor: Tensor, quantizer: Affine | None, reals: Array | None) -> None:
        subgraph, index = location(tensor.key)
        tensors = self._model.subgraphs[subgraph].tensors
        stored = tensors[index]
        if quantizer is None:
            stored.type = self._schema.TensorType.FLOAT32
            stored.quantization = None
            self._store(tensor, stored, np.asarray(reals, np.float32))
            return
        parameters = tensors[index].quantization
        if parameters.details is not None:
            quantizer = self._set_details(tensor, quantizer, parameters.details, tensors)
        else:
            grid = checked_grid(self._graph, tensor, quantizer)
            parameters.scale = grid.scale.astype(np.float32).ravel()
            parameters.zeroPoint = grid.zero_point.astype(np.int64).ravel()
            parameters.quantizedDimension = int(np.argmax(grid.scale.shape)) if grid.scale.size > 1 else 0
            parameters.min = parameters.max = None
        if reals is not None:
            self._store(tensor, stored, encode(self._graph, tensor, quantizer, reals))

    def _set_details(self, tensor: Tensor, quantizer: Affine, details: Any, tensors: list[Any]) -> Affine:
        """Store the parameters in their own tensors, and return the quantizer with its scales as they were rounded."""
        old = tensor.quantizer
        scales = tensors[details.scales]
        assert isinstance(old, Affine)
        same_blocks = (quantizer.block_size, quantizer.scale.shape) == (old.block_size, old.scale.shape)
        others = [each.quantization.details for each in tensors if each.quantization is not None]
        shared = sum(getattr(each, "scales", -1) == details.scales for each in others)
        if not same_blocks or shared > 1 or np.any(quantizer.zero_point != old.zero_point):
            raise FileError(
                self._graph.path,
                f"cannot change {tensor.name!r} in a TFLite file: only its own blocks' scales can be replaced",
            )
        scale = quantizer.scale.astype(unpacked_type(TYPES[scales.type]))
        self._store(tensor, scales, scale)
        return replace(quantizer, scale=scale.astype(np.float32))

    def _store(self, tensor: Tensor, stored: Any, values: Array) -> None:
        if stored.sparsity is not None:
            raise FileError(self._graph.path, f"cannot change the values of {tensor.name!r}: it is stored sparse")
        if self._users[stored.buffer] > 1:  # the converter gives equal constants one buffer
            self._users[stored.buffer] -= 1
            stored.buffer = len(self._model.buffers)
            self._model.buffers.append(None)
        self._model.buffers[stored.buffer] = self._schema.BufferT()
        self._model.buffers[stored.buffer].data = pack_values(values, TYPES[stored.type])


def _save(model: Any, original: Array, path: Path) -> None:
    """Write the model. What lay past the flatbuffer follows the new one, moved as a whole."""
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators or ()]
    outside = [(buffer, "offset", buffer.size) for buffer in model.buffers]
    outside += [(operator, "largeCustomOptionsOffset", operator.largeCustomOptionsSize) for operator in operators]
    outside = [(owner, field, size) for owner, field, size in outside if getattr(owner, field) > 1]
    start = min((getattr(owner, field) for owner, field, _ in outside), default=0) // _ALIGNMENT * _ALIGNMENT
    end = max((getattr(owner, field) + size for owner, field, size in outside), default=0)
    head = packed_model(model)
    if outside:
        length = -(-len(head) // _ALIGNMENT) * _ALIGNMENT
        for owner, field, _ in outside:
            setattr(owner, field, getattr(owner, field) - start + length)
        head = packed_model(model).ljust(length, b"\0")
    with path.open("wb") as file:
        file.write(head)
        file.write(original[start:end].data)


def _copy_associated_files(original: Path, copy: Path) -> None:
    """Copy the label maps and vocabularies, which are a zip archive at the end of the model."""
    if zipfile.is_zipfile(original):
        try:
            with zipfile.ZipFile(original) as source, zipfile.ZipFile(copy, "a") as target:
                for member in source.infolist():
                    target.writestr(member, source.read(member))
        except zipfile.BadZipFile as error:
            raise FileError(original, f"the files packed with the model are damaged: {error}") from error
