"""A constant's bytes as an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from qinspect.formats.flatbuffer import Damaged, Table
from qinspect.formats.limits import Allowance
from qinspect.formats.tflite.schema import LevelField, SparsityField
from qinspect.model.sizes import is_possible
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import packed_size, unpack_values

_INDEX_TYPES: dict[int, type[np.generic]] = {1: np.int32, 2: np.uint16, 3: np.uint8}


def loader(
    name: str, data: Array, type_name: str, shape: tuple[int, ...], sparsity: Table | None, allowance: Allowance
) -> Callable[[], Array]:
    """Check that the bytes hold the values, and return a function that gives them."""
    if not is_possible(shape):
        raise Damaged(f"constant {name!r} has the impossible shape {list(shape)}")
    positions = None if sparsity is None else _sparse_positions(name, sparsity, shape, allowance)
    count = math.prod(shape) if positions is None else len(positions)
    needed = packed_size(type_name, count)
    if len(data) < needed:
        raise Damaged(f"constant {name!r}, {type_name} {list(shape)}, needs {needed:,} bytes and has {len(data):,}")
    return partial(_decode, data[:needed], type_name, count, shape, positions)


def _decode(data: Array, type_name: str, count: int, shape: tuple[int, ...], positions: Array | None) -> Array:
    values = unpack_values(data, type_name, count)
    if positions is None:
        return values.reshape(shape)
    dense = np.zeros(shape, values.dtype)
    dense.flat[positions] = values
    return dense


def _sparse_positions(name: str, sparsity: Table, shape: tuple[int, ...], allowance: Allowance) -> Array:
    """Where each stored value lies in the flat tensor.

    The tensor is cut into blocks, whose axes follow its own. Each level, in traversal order, runs along one of these
    axes, either over all of it or over the indices that a CSR pair lists.
    """
    order = sparsity.integers(SparsityField.TRAVERSAL_ORDER)
    blocked = sparsity.integers(SparsityField.BLOCK_MAP)
    levels = sparsity.tables(SparsityField.LEVELS)
    rank = len(shape)
    size = math.prod(shape)
    damaged = Damaged(f"the sparse layout of {name!r} does not fit its shape {list(shape)}")
    allowance.take(size)
    most_positions = min(size, 8 * allowance.file_bytes)  # the file has a value or a segment for each
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order) or set(blocked) - {*range(rank)}:
        raise damaged
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    strides += [strides[axis] for axis in blocked]
    for block, axis in enumerate(blocked, rank):
        strides[axis] *= levels[order.index(block)].scalar(LevelField.DENSE_SIZE, "<i")
    if not all(0 < stride <= size for stride in strides):
        raise damaged
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.scalar(LevelField.IS_SPARSE, "<b"):
            segments = _indices(level, LevelField.SEGMENTS)
            indices = _indices(level, LevelField.INDICES)
            counts = np.diff(segments)
            if len(counts) != len(positions) or (counts < 0).any() or counts.sum() != len(indices):
                raise damaged
            positions = np.repeat(positions, counts) + indices * strides[axis]
        else:
            count = level.scalar(LevelField.DENSE_SIZE, "<i")
            if not 0 < count <= most_positions // max(len(positions), 1):
                raise damaged
            positions = (positions[:, None] + np.arange(count) * strides[axis]).ravel()
    if ((positions < 0) | (positions >= size)).any():
        raise damaged
    return positions


def _indices(level: Table, field: int) -> Array:
    """A sparse level's segments or indices. They are a union of three vector types, whose tag is the field before."""
    vector = level.table(field)
    dtype = _INDEX_TYPES.get(level.scalar(field - 1, "<B"))
    if vector is None or dtype is None:
        raise Damaged("a sparse constant lacks its indices")
    return vector.array(0, dtype).astype(np.int64)
