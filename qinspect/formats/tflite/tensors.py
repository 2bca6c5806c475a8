"""A subgraph's tensors and their quantizers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qinspect.formats.flatbuffer import Damaged, Table
from qinspect.formats.limits import Allowance
from qinspect.formats.tflite.constants import loader
from qinspect.formats.tflite.schema import BLOCKWISE, MULTI_AXIS, TYPES, DetailsField, QuantizationField, TensorField
from qinspect.formats.unread import NotRead
from qinspect.model.quantizers import Affine
from qinspect.model.sizes import MAX_RANK, Shape, shape_of
from qinspect_kernels.number_types import NUMBER_TYPES, Array, NumberType


@dataclass
class Entry:
    """A tensor as the file describes it."""

    table: Table
    name: str
    type_name: str
    sizes: tuple[int, ...]
    load: Callable[[], Array] | None
    allowance: Allowance

    @classmethod
    def read(cls, table: Table, index: int, buffers: Sequence[Array], allowance: Allowance) -> Entry:
        name = table.text(TensorField.NAME) or f"tensor_{index}"
        sizes = table.integers(TensorField.SHAPE)
        code = table.scalar(TensorField.TYPE, "<B")
        type_name = TYPES[code] if code < len(TYPES) else ""
        buffer = table.scalar(TensorField.BUFFER, "<I")
        if len(sizes) > MAX_RANK:
            raise Damaged(f"tensor {name!r} has {len(sizes)} dimensions, and the limit is {MAX_RANK}")
        if buffer and buffer >= len(buffers):
            raise Damaged(f"tensor {name!r} uses buffer {buffer}, and there are {len(buffers)}")
        load = None
        if buffer and len(buffers[buffer]) and type_name and not table.scalar(TensorField.IS_VARIABLE, "<B"):
            load = loader(name, buffers[buffer], type_name, sizes, table.table(TensorField.SPARSITY), allowance)
        return cls(table, name, type_name, sizes, load, allowance)

    def shape(self, is_input: bool) -> Shape | None:
        """The tensor's shape, or None if it is unknown. Older converters leave that empty, as a scalar's is."""
        if self.load is not None:
            return shape_of(*self.sizes)
        signature = self.table.integers(TensorField.SHAPE_SIGNATURE)
        if self.sizes or is_input or self.table.scalar(TensorField.HAS_RANK, "<B"):
            return shape_of(*(signature if len(signature) == len(self.sizes) else self.sizes))
        return None

    @cached_property
    def number_type(self) -> NumberType | None:
        return NUMBER_TYPES.get(self.type_name)

    def quantizer(self, entries: Sequence[Entry]) -> Affine | None:
        """The tensor's quantizer, or None if it has none. Raises NotRead."""
        parameters = self.table.table(TensorField.QUANTIZATION)
        if parameters is None:
            return None
        scale = parameters.array(QuantizationField.SCALE, np.float32)
        scheme = parameters.scalar(QuantizationField.DETAILS_TYPE, "<B")
        if not scheme and (not scale.size or self.type_name.startswith(("float16", "float32", "bool"))):
            return None
        if self.number_type is None:
            raise NotRead("the type of its codes is not one that qinspect knows")
        if self.table.scalar(TensorField.EXTERNAL_BUFFER, "<I"):
            raise NotRead("its codes are in an external buffer")
        if scheme:
            return self._detailed(self.number_type, scheme, parameters.table(QuantizationField.DETAILS), entries)
        zero_point = parameters.array(QuantizationField.ZERO_POINT, np.int64)
        zero_point = zero_point.copy() if zero_point.size else np.zeros(1, np.int64)
        if scale.size == zero_point.size == 1:
            return Affine(self.number_type, scale.reshape(()).copy(), zero_point.reshape(()))
        return Affine(self.number_type, scale.copy(), zero_point, parameters.scalar(QuantizationField.DIMENSION, "<i"))

    def _detailed(self, dtype: NumberType, scheme: int, details: Table | None, entries: Sequence[Entry]) -> Affine:
        """The schemes whose scales and zero points are tensors of their own."""
        if details is None or scheme not in (BLOCKWISE, MULTI_AXIS) or not self.sizes:
            raise NotRead("its quantization scheme is not one that qinspect knows")
        block_size = details.scalar(DetailsField.BLOCK_SIZE, "<i")
        dimensions = details.integers(DetailsField.DIMENSIONS)
        scale = self._parameter(details.scalar(DetailsField.SCALES, "<i"), entries).astype(np.float32)
        zero_points = details.scalar(DetailsField.ZERO_POINTS, "<i")
        zero_point = np.zeros((), np.int64) if zero_points < 0 else self._parameter(zero_points, entries)
        if scheme == MULTI_AXIS and not block_size and list(dimensions) == sorted(dimensions):
            shape = [size if axis in dimensions else 1 for axis, size in enumerate(self.sizes)]
            return Affine(dtype, _shaped(scale, shape), _shaped(zero_point, shape))
        if scheme == BLOCKWISE and dimensions and math.prod(dimensions) == dimensions[-1]:
            block_size = dimensions[-1]
            dimensions = ()
        if scheme == MULTI_AXIS or dimensions or block_size <= 0:
            raise NotRead("its blocks do not run along its last axis alone")
        shape = [*self.sizes[:-1], -(-self.sizes[-1] // block_size)]
        return Affine(dtype, _shaped(scale, shape), _shaped(zero_point, shape), len(shape) - 1, block_size)

    def _parameter(self, index: int, entries: Sequence[Entry]) -> Array:
        if not 0 <= index < len(entries):
            raise Damaged(f"the parameters of {self.name!r} are in tensor {index}, and there are {len(entries)}")
        load = entries[index].load
        if load is None or entries[index].type_name.startswith("complex"):
            raise NotRead("its parameters are not constants in this file")
        self.allowance.take(math.prod(entries[index].sizes))
        return load()


def _shaped(parameter: Array, shape: list[int]) -> Array:
    """The parameter in this shape. One with the wrong count stays flat, for the rules to report."""
    return parameter.reshape(shape) if min(shape) > 0 and parameter.size == math.prod(shape) else parameter.ravel()
