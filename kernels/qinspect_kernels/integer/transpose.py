"""Moving the channels last, where NumPy would go one value at a time."""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.lanes import INT32, intrinsic
from qinspect_kernels.memory import pointer_to
from qinspect_kernels.number_types import Array

_SIDE = 16
"""A tile's rows are 128-bit vectors of bytes, which every CPU interleaves in one instruction."""
_SMALLEST_PLANE = 8 * _SIDE
"""Images with fewer positions are not worth compiling a kernel for."""


def to_channels_last(array: Array) -> Array:
    """[batch, channels, *space] as [batch, *space, channels]. It may be a view."""
    moved = array.transpose(0, *range(2, array.ndim), 1)
    channels = array.shape[1]
    positions = prod(array.shape[2:])
    if array.itemsize > 1 or channels < _SIDE or positions < _SMALLEST_PLANE or not array.flags.c_contiguous:
        return moved
    out = np.empty(moved.shape, array.dtype)
    _transpose()(array.ravel().view(np.uint8), channels, positions, out.ravel().view(np.uint8))
    return out


@kernel(lambda: (input_of(np.uint8), types.intp, types.intp, array_of(np.uint8)))
def _transpose(matrices: Array, rows: int, columns: int, out: Array) -> None:
    """Square tiles cover each matrix, and the last in each direction overlaps the one before."""
    for first in range(0, matrices.size, rows * columns):
        for left in range(0, columns, _SIDE):
            column = left if left + _SIDE < columns else columns - _SIDE
            for top in range(0, rows, _SIDE):
                row = top if top + _SIDE < rows else rows - _SIDE
                _transpose_tile(
                    matrices, first + row * columns + column, columns, out, first + column * rows + row, rows
                )


@intrinsic
def _transpose_tile(typing: Any, source: Any, start: Any, pitch: Any, out: Any, out_start: Any, out_pitch: Any) -> Any:
    """Interleaving the first half of a tile's rows with the second, four times over, turns them into its columns."""
    half = _SIDE // 2
    order = [place + side for place in range(_SIDE) for side in (0, _SIDE)]
    orders = [ir.VectorType(INT32, _SIDE)(part) for part in (order[:_SIDE], order[_SIDE:])]
    line_type = ir.VectorType(ir.IntType(8), _SIDE).as_pointer()

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def line_pointers(kind: Any, array: Any, first: Any, step: Any) -> list[Any]:
            starts = (builder.add(first, builder.mul(step, step.type(line))) for line in range(_SIDE))
            pointers = (pointer_to(context, builder, kind, (array, at), cgutils.intp_t(_SIDE)) for at in starts)
            return [builder.bitcast(pointer, line_type) for pointer in pointers]

        lines = [builder.load(pointer, align=1) for pointer in line_pointers(source, *values[:3])]
        for _ in range(4):
            lines = [builder.shuffle_vector(lines[at], lines[half + at], part) for at in range(half) for part in orders]
        for line, pointer in zip(lines, line_pointers(out, *values[3:]), strict=True):
            builder.store(line, pointer, align=1)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), emit
