"""Lining a grid's parameters up with a flat tensor, so that one compiled loop serves every granularity.

A kernel walks the tensor in chunks that stay in the L1 cache, and first spreads each chunk's parameters, one per value.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from qinspect_kernels.compiling import helper, stage
from qinspect_kernels.formulas import form_of, scheme_of
from qinspect_kernels.grids import Grid
from qinspect_kernels.lanes import LANES
from qinspect_kernels.memory import load, load_floats, store
from qinspect_kernels.number_types import Array

CHUNK = 512
PADDED = CHUNK + LANES
"""A chunk's buffers have room for one load or store that starts at their last value."""
SPREAD = np.dtype([("values", "f4", 4 * PADDED), ("until", "i8")], align=True)
"""`values` hold good for any chunk that ends by index `until`, which starts at 0."""
SHORT_RUN = 2 * LANES
"""Fewer values in a row than this waste most of the work on a set of lanes."""
_LONG_ROW = 4 * CHUNK
_LOADABLE = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16", "int32")))

Shape = tuple[int, ...]


def flat(values: Array) -> Array:
    if values.dtype == np.float32:
        return values.ravel()
    with np.errstate(over="ignore"):
        return values.astype(np.float32, order="C").ravel()


def flat_codes(codes: Array) -> Array:
    """The codes as a flat array: in their own type if kernels can load that, and otherwise as float32."""
    return codes.ravel() if codes.dtype in _LOADABLE else flat(codes)


def aligned_zeros(size: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no set of lanes straddles two."""
    space = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][: space.size - 64].view(dtype)


class Broadcast:
    """Up to four parameters of one shape, each as one float32 row."""

    def __init__(self, arrays: Sequence[Array], block: tuple[int, int] | None = None) -> None:
        parameters = np.array(arrays, np.float32, order="C")
        self.parameters = parameters.reshape(len(arrays), -1)
        self._entries = parameters.shape[1:]
        self._block = block

    def over(self, shape: Shape) -> tuple[Array, Array]:
        """The parameters and the layout that `spread_parameters` takes for a tensor of this shape."""
        picks, layout = _long_plan(shape, self._entries, self._block)
        return self.parameters if picks is None else self.parameters.take(picks, 1), layout


class PreparedGrid(Broadcast):
    """A grid as the kernels take it."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid.parameters, grid.block)
        self.levels = grid.levels
        self.scheme = scheme_of(grid)
        self.form = form_of(grid)

    @cached_property
    def rescales(self) -> bool:
        """Whether some entry of a FakeQuantize has an output range other than its input range."""
        return self.scheme == "range" and not np.array_equal(self.parameters[:2], self.parameters[2:], True)


@lru_cache(512)
def _long_plan(shape: Shape, entries: Shape, block: tuple[int, int] | None) -> tuple[Array | None, Array]:
    """A pattern of short runs that repeats often is written out as one long row, of the entries given first."""
    layout = _plan(shape, entries, block)
    columns, run = layout[:2].tolist()
    starts = layout[2:]
    period = columns * starts.size
    if (columns if run == 1 else run) >= SHORT_RUN or 16 * max(period, _LONG_ROW) > prod(shape) or period > 1 << 15:
        return None, layout
    picks = np.tile(np.add.outer(starts, np.arange(columns) // run).ravel(), -(-_LONG_ROW // period))
    return picks, np.array([picks.size, 1, 0], np.int64)


def _plan(shape: Shape, entries: Shape, block: tuple[int, int] | None) -> Array:
    """[columns, run, *starts]: with the tensor as rows of `columns` values, the value at (row, column) takes the
    parameter entry `starts[row % len(starts)] + column // run`."""
    spans = [1] * len(shape)
    if block is not None:
        if not -len(shape) <= block[0] < len(shape) or block[1] < 1:
            raise ValueError(f"blocks of {block[1]} along axis {block[0]} do not fit a tensor of shape {shape}")
        spans[block[0]] = block[1]
    if prod(entries) == 1 and block is None:
        return np.array([max(prod(shape), 1)] * 2 + [0], np.int64)
    counts = (1,) * (len(shape) - len(entries)) + entries
    if len(counts) != len(shape) or any(n not in (1, -(-d // s)) for n, d, s in zip(counts, shape, spans, strict=True)):
        blocks = f" in blocks of {block[1]} along axis {block[0]}" if block else ""
        raise ValueError(f"parameters of shape {entries} do not fit a tensor of shape {shape}{blocks}")

    split = len(shape)
    while split and counts[split - 1] == 1:
        split -= 1
    run = prod(shape[split:])
    if split and spans[split - 1] > 1:
        split -= 1
        run *= min(spans[split], shape[split])
    else:
        while split and counts[split - 1] == shape[split - 1]:
            split -= 1
    starts = np.zeros(1, np.int64)
    for axis in range(next((axis for axis in range(split) if counts[axis] > 1), split), split):
        entry = np.arange(shape[axis]) // spans[axis] * (counts[axis] > 1)
        starts = np.add.outer(starts, entry * prod(counts[axis + 1 :])).ravel()
    return np.concatenate([[prod(shape[split:]), run], starts]).astype(np.int64)


@stage
def spread_parameters(spread: Any, parameters: Any, layout: Any, first: int, count: int) -> None:
    """Give each of `count` values, from index `first` on, its own copy of its parameters."""
    if first + count <= spread.until:
        return
    columns, run, starts = layout[0], layout[1], layout.size - 2
    first_row, first_column = first // columns, first % columns
    first_start, first_entry, first_left = first_row % starts, first_column // run, run - first_column % run
    spread.until = first + min(first_left, columns - first_column)
    for which in range(parameters.shape[0]):
        values, start, column, entry, left = parameters[which], first_start, first_column, first_entry, first_left
        at, end = which * PADDED, which * PADDED + count
        while at < end:
            row_end = min(end, at + columns - column)
            entry += layout[2 + start]
            if run == 1:
                for to in range(at, row_end, LANES):
                    store(spread.values, to, load_floats(values, entry + to - at, values.size))
            else:
                while at < row_end:
                    run_end, value = min(at + left, row_end), values[entry]
                    while at < run_end:
                        store(spread.values, at, value)
                        at += LANES
                    at, entry, left = run_end, entry + 1, run
            at, column, entry, left = row_end, 0, 0, run
            start = start + 1 if start + 1 < starts else 0


@helper
def parameters_at(spread: Any, at: int) -> Any:
    values = spread.values
    return load(values, at), load(values, PADDED + at), load(values, 2 * PADDED + at), load(values, 3 * PADDED + at)
