"""Moving the channels last, where NumPy would go one value at a time."""

from math import prod
from typing import Any

import numpy as np
from numba import types

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.lanes import INT32, LANES, intrinsic, vector_of
from qinspect_kernels.memory import load, on_stack, store
from qinspect_kernels.number_types import Array

_SMALLEST_PLANE = 8 * LANES
"""Images with fewer positions are not worth compiling a kernel for."""
_TILE = LANES * LANES
_TILES = np.dtype([("values", "u1", 5 * _TILE)])


def to_channels_last(array: Array) -> Array:
    """[batch, channels, *space] as [batch, *space, channels]. It may be a view."""
    moved = array.transpose(0, *range(2, array.ndim), 1)
    channels = array.shape[1]
    positions = prod(array.shape[2:])
    if array.itemsize > 1 or channels < LANES or positions < _SMALLEST_PLANE or not array.flags.c_contiguous:
        return moved
    out = np.empty(moved.shape, array.dtype)
    _transpose()(array.ravel().view(np.uint8), channels, positions, out.ravel().view(np.uint8))
    return out


@kernel(lambda: (input_of(np.uint8), types.intp, types.intp, array_of(np.uint8)))
def _transpose(matrices: Array, rows: int, columns: int, out: Array) -> None:
    """Square tiles cover each matrix, and the last in each direction overlaps the one before.

    Interleaving the first half of a tile's rows with the second, four times over, turns them into its columns.
    """
    tiles = on_stack(_TILES).values
    for first in range(0, matrices.size, rows * columns):
        for left in range(0, columns, LANES):
            column = left if left + LANES < columns else columns - LANES
            for top in range(0, rows, LANES):
                row = top if top + LANES < rows else rows - LANES
                for line in range(LANES):
                    store(tiles, line * LANES, load(matrices, first + (row + line) * columns + column))
                for old in range(0, 4 * _TILE, _TILE):
                    for at in range(0, _TILE // 2, LANES):
                        low, high = _interleaved(load(tiles, old + at), load(tiles, old + _TILE // 2 + at))
                        store(tiles, old + _TILE + 2 * at, low)
                        store(tiles, old + _TILE + 2 * at + LANES, high)
                for line in range(LANES):
                    store(out, first + (column + line) * rows + row, load(tiles, 4 * _TILE + line * LANES))


@intrinsic
def _interleaved(typing: Any, a: Any, b: Any) -> Any:
    """a[0], b[0], a[1], b[1] and so on, as two sets of lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [lane + side for lane in range(LANES) for side in (0, LANES)]
        halves = [builder.shuffle_vector(*values, vector_of(INT32)(part)) for part in (order[:LANES], order[LANES:])]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(a, 2)(a, b), emit
