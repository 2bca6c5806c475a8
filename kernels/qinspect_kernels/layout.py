"""Lining a grid's parameters up with a flat tensor, so that one compiled loop serves every granularity.

A kernel walks the tensor in chunks that stay in the L1 cache, and reads each chunk's parameters where they lie.
Only if their runs do not line up with the lanes are they first spread out, one per value.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from qinspect_kernels.compiling import helper
from qinspect_kernels.formulas import form_of, scheme_of
from qinspect_kernels.grids import Grid
from qinspect_kernels.lanes import LANES, MOST_LANES
from qinspect_kernels.memory import address_of, load_floats, load_from, store
from qinspect_kernels.number_types import Array

CHUNK = 512
PADDED = CHUNK + MOST_LANES
"""A chunk's buffers have room for one load or store that starts at their last value."""
SPREAD = np.dtype([("values", "f4", 4 * PADDED)], align=True)
"""Room for a copy of each parameter for each of a chunk's values."""
SHORT_RUN = 32
"""Fewer values in a row than this waste most of the work on a set of lanes."""
_SHORTEST_CUT = CHUNK // 4
"""A chunk ends with its row if rows are at least this long. Shorter chunks would cost more than spreading does."""
_PACE_BITS = 20
"""With this many bits of 1 / run, multiplying divides exactly for runs of up to a chunk and places of up to two."""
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
        """The parameters and the layout that `next_chunk` takes for a tensor of this shape."""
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


def rows_over(grid: Grid, shape: Shape) -> tuple[tuple[Array, ...], Array]:
    """The same as `PreparedGrid(grid).over(shape)` for a single use, with each parameter left where it is."""
    parameters = [np.asarray(values) for values in grid.parameters]
    shapes = [values.shape for values in parameters]
    if len(set(shapes)) > 1:
        raise ValueError(f"a grid's parameters need one shape, not {shapes}")
    picks, layout = _long_plan(shape, shapes[0], grid.block)
    rows = [flat(values) for values in parameters]
    return tuple(rows if picks is None else [row.take(picks) for row in rows]), layout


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


@helper
def next_chunk(spread: Any, parameters: Any, layout: Any, first: int, stop: int) -> Any:
    """The length of the chunk that begins at index `first`, and the cursor with which `parameters_at` reads for it.

    The cursor is (addresses, phase, pace). With a pace of 0, each value has an entry of its own. Otherwise a set of
    lanes shares one, which is `(at + phase) * pace >> _PACE_BITS` entries on.
    """
    columns, run, starts = layout[0], layout[1], layout.size - 2
    count = CHUNK if first + CHUNK < stop else stop - first
    start, column, entry, left = 0, first, 0, run - first
    if left < count:
        start, column = first // columns % starts, first % columns
        entry, left = column // run, run - column % run
    if (column + count > columns) & (columns >= _SHORTEST_CUT) & (columns % MOST_LANES == 0):
        count = columns - column
    period = run if run < CHUNK else CHUNK
    if count <= left:
        phase, pace = 0, 1
    elif (run | left) % LANES == 0:
        phase, pace = period - left, (1 << _PACE_BITS) // period + 1
    else:
        phase = pace = 0
    if (column + count <= columns) & ((pace > 0) | ((run == 1) & (count % LANES == 0))):
        return count, (_addresses_of(parameters, layout[2 + start] + entry), phase, pace)
    for which in range(len(parameters)):
        _spread_out(spread.values, which * PADDED, count, parameters[which], layout, start, column, entry, left)
    address, pitch = address_of(spread.values, 0), 4 * PADDED
    return count, ((address, address + pitch, address + 2 * pitch, address + 3 * pitch), 0, 0)


@helper
def _addresses_of(parameters: Any, entry: int) -> Any:
    """The address of an entry in each of four parameters. Two parameters are taken twice."""
    last = len(parameters) - 1
    return (
        address_of(parameters[0], entry),
        address_of(parameters[1], entry),
        address_of(parameters[last - 1], entry),
        address_of(parameters[last], entry),
    )


@helper
def _spread_out(
    copies: Any, at: int, count: int, values: Any, layout: Any, start: int, column: int, entry: int, left: int
) -> None:
    """Write one parameter for each of `count` values. The first lies in this column, with `left` to go in its run."""
    columns, run, end = layout[0], layout[1], at + count
    while at < end:
        row_end = at + columns - column
        row_end = row_end if row_end < end else end
        entry += layout[2 + start]
        while at < row_end:
            if run == 1:
                store(copies, at, load_floats(values, entry, values.size))
                at, entry = at + LANES, entry + LANES
            else:
                store(copies, at, values[entry])
                step = left if left < LANES else LANES
                at, entry, left = at + step, entry + (step == left), run if step == left else left - step
        at, column, entry, left = row_end, 0, 0, run
        start = start + 1 if start + 3 < layout.size else 0


@helper
def shares_one_entry(cursor: Any) -> bool:
    """Whether all of the chunk's values have the same parameters."""
    return cursor[2] == 1


@helper
def parameters_at(cursor: Any, at: int) -> Any:
    """Four sets of lanes, for the values from `at` on in the chunk. Those beyond the grid's own hold anything."""
    addresses, phase, pace = cursor
    return load_from(addresses, (at + phase) * pace >> _PACE_BITS if pace else at, pace != 0)
