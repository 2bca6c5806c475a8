"""The constants of an ONNX graph: initializers, Constant nodes, and the few operators that exporters put on them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from qinspect.errors import FileError
from qinspect.files import refuse_lfs_pointer
from qinspect.formats.extents import Extent
from qinspect.formats.limits import Allowance
from qinspect.model.sizes import MAX_RANK
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import dtype_named, packed_size, unpack_values, unpacked_type

MAX_FOLD_DEPTH = 16
_MOST_VALUES_IN_A_BYTE = 4
_MOST_IN_AN_EMPTY_SHAPE = 2**24

_STORAGE_NAMES = {code: helper.tensor_dtype_to_np_dtype(code).name for code in helper.get_all_tensor_dtypes()}


def storage_name(data_type: int) -> str:
    return _STORAGE_NAMES.get(data_type, "")


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    """Of the initializer that its values come from."""
    shape: tuple[int, ...]
    storage: str
    load: Callable[[], Array]


def byte_count(tensor: TensorProto) -> int:
    return packed_size(storage_name(tensor.data_type), math.prod(tensor.dims))


def external_place(tensor: TensorProto) -> tuple[str, int]:
    """The name of the file that holds a tensor's external data, and the offset in it."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries.get("location", ""), int(entries.get("offset") or 0)


def set_external(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def set_internal(tensor: TensorProto, values: Array) -> None:
    """Put the values of a tensor that had them in another file into the tensor itself."""
    tensor.raw_data = values.tobytes()
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _data_file(model: Path, location: str) -> Path:
    """The path of an external data file. Raises FileError unless it lies in the model's folder."""
    file = model.parent / location
    # A download cache links each file of a model into one store, so the model's real folder counts too.
    folders = model.parent.resolve(), model.resolve().parent
    if not any(Path(os.path.realpath(file)).is_relative_to(folder) for folder in folders):
        raise FileError(model, f"external data {location!r} lies outside the model's folder; move it there")
    if not file.is_file():
        raise FileError(model, f"its external data file {location!r} is missing; copy it beside the model")
    refuse_lfs_pointer(file)
    return file


def _load(model: Path, tensor: TensorProto, external: Extent | None) -> Array:
    storage = storage_name(tensor.data_type)
    try:
        if external is None and not tensor.HasField("raw_data"):
            return numpy_helper.to_array(tensor).astype(unpacked_type(storage), copy=False)
        raw = np.frombuffer(tensor.raw_data, np.uint8) if external is None else external.array()
        if raw.size != byte_count(tensor):
            raise ValueError(f"{raw.size} bytes are stored, but its shape needs {byte_count(tensor)}")
        return unpack_values(raw, storage, math.prod(tensor.dims)).reshape(tensor.dims)
    except (ValueError, TypeError, OverflowError) as error:
        raise FileError(model, f"the data of {tensor.name!r} is damaged: {error}") from error


def _known(name: str, values: Array, storage: str | None = None) -> Constant:
    return Constant(name, values.shape, storage or values.dtype.name, lambda: values)


def _filled(shape: Array, value: TensorProto | None = None) -> Array:
    if value is not None and value.data_location == TensorProto.EXTERNAL:
        raise ValueError("a ConstantOfShape keeps its value in another file")
    return np.broadcast_to(np.float32(0) if value is None else numpy_helper.to_array(value).reshape(()), shape.tolist())


def _reshaped(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(shape.tolist())])


_FOLDS: dict[str, Callable[..., Array]] = {
    "Identity": lambda x: x,
    "Cast": lambda x, to, **_: x.astype(dtype_named(_STORAGE_NAMES[to])),
    "Reshape": _reshaped,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "ConstantOfShape": _filled,
    "Mul": np.multiply,
    "Div": np.divide,
}
_ARITHMETIC = ("Mul", "Div")


def _folded_size(op: str, operands: list[Constant]) -> int:
    if op == "ConstantOfShape":
        if math.prod(operands[0].shape) > MAX_RANK:
            raise ValueError(f"a ConstantOfShape has over {MAX_RANK} dimensions")
        return math.prod(operands[0].load().tolist())
    return math.prod(np.broadcast_shapes(*(o.shape for o in operands)) if op in _ARITHMETIC else operands[0].shape)


class Constants:
    """Looks constants up by name, computing those that come from other constants."""

    def __init__(self, model: Path) -> None:
        self.model = model
        self._model_size = model.stat().st_size
        self.allowance = Allowance(model, self._model_size)
        self.files: dict[str, tuple[Path, int]] = {}
        """By location, each external data file that was met, and its size."""
        self.stored: dict[str, Constant] = {}
        self._foldable: dict[str, NodeProto] = {}
        self._folded: dict[str, Constant | None] = {}
        self._values: dict[str, Array | None] = {}

    def _checked(self, tensor: TensorProto, name: str) -> Constant:
        """The tensor as a Constant.

        Raises FileError if the file cannot fill its shape. Others allocate by that shape before they load it.
        """
        model = self.model
        shape = tuple(tensor.dims)
        storage = storage_name(tensor.data_type)
        if not storage or min(shape, default=0) < 0:
            raise FileError(model, f"{name!r} has an unknown type or a negative size; the file is damaged")
        if len(shape) > MAX_RANK:
            raise FileError(model, f"{name!r} has {len(shape)} dimensions, over the limit of {MAX_RANK}")
        external = self.external(tensor) if tensor.data_location == TensorProto.EXTERNAL else None
        room = self._model_size if external is None else external.nbytes
        if math.prod(filter(None, shape)) > max(room * _MOST_VALUES_IN_A_BYTE, _MOST_IN_AN_EMPTY_SHAPE):
            raise FileError(model, f"{name!r} has the shape {list(shape)}, more than the file holds; it is damaged")
        return Constant(name, shape, storage, partial(_load, model, tensor, external))

    def external(self, tensor: TensorProto) -> Extent:
        """The bytes of a tensor with external data."""
        location, offset = external_place(tensor)
        if location not in self.files:
            file = _data_file(self.model, location)
            self.files[location] = file, file.stat().st_size
            if file != self.model:
                self.allowance.file_bytes += self.files[location][1]
        (file, size) = self.files[location]
        length = byte_count(tensor)
        if not 0 <= offset <= offset + length <= size:
            raise FileError(file, f"it ends before the data of {tensor.name!r}; it is truncated, or another model's")
        return Extent(file, offset, (length,), np.dtype(np.uint8))

    def add_initializer(self, tensor: TensorProto) -> None:
        self.stored[tensor.name] = self._checked(tensor, tensor.name)
        self._values.pop(tensor.name, None)  # sibling subgraphs may use one name for different values

    def add_node(self, node: NodeProto, op: str) -> None:
        if op in _FOLDS:
            self._foldable[node.output[0]] = node
        elif op == "Constant":
            name = node.output[0]
            (kind, value) = next(iter(attributes(node).items()))
            self._values.pop(name, None)
            if kind == "value":
                self.stored[name] = self._checked(value, name)
            elif kind.startswith(("value_int", "value_float")):
                self.stored[name] = _known(name, np.array(value, np.int64 if "int" in kind else np.float32))

    def get(self, name: str, depth: int = 0) -> Constant | None:
        if name in self.stored or name not in self._foldable or depth > MAX_FOLD_DEPTH:
            return self.stored.get(name)
        if name not in self._folded:
            self._folded[name] = self._fold(self._foldable[name], depth)
        return self._folded[name]

    def _fold(self, node: NodeProto, depth: int) -> Constant | None:
        operands = []
        for name in node.input:
            if (operand := self.get(name, depth + 1)) is None:
                return None
            operands.append(operand)
        op = node.op_type
        self.allowance.take(_folded_size(op, operands))
        with np.errstate(all="ignore"):
            values = np.asarray(_FOLDS[op](*(operand.load() for operand in operands), **attributes(node)))
        if op in (*_ARITHMETIC, "ConstantOfShape"):
            return _known(node.output[0], values)
        return _known(operands[0].name, values, None if op == "Cast" else operands[0].storage)

    def value(self, name: str) -> Array | None:
        """A small constant's values, such as a scale's."""
        if name not in self._values:
            constant = self.get(name)
            self._values[name] = None if constant is None else constant.load()
        return self._values[name]
