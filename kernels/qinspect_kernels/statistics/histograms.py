"""Turning the fused pass's slots into compact histograms."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from qinspect_kernels.formulas import all_codes
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array, NumberType
from qinspect_kernels.statistics.records import ABOVE, BELOW, CELLS, PAIR_BINS, TAIL, TAIL_SHIFT, TAIL_START

_ROWS = 256
_MOST_TAIL_BINS = 160
_TAIL_BITS = np.minimum(np.arange(TAIL + 1) + TAIL_START << TAIL_SHIFT, 0x7F800000).astype(np.int32)
_TAIL_EDGES = np.minimum(_TAIL_BITS.view(np.float32).astype(np.float64), 1e100)
_TAIL_EDGES[np.argmax(_TAIL_EDGES)] = 2.0**128
"""The last slot in use is for distances beyond float32. `compact` cuts it off at the extreme value."""


def compact(edges: Array, counts: Array, low: float, high: float, zeros: int = 0) -> Histogram | None:
    """Cut to [low, high], drop the empty ends, and give the exact zeros a bin of their own."""
    used = np.flatnonzero(counts)
    if not used.size:
        return None
    edges = np.clip(edges[used[0] : used[-1] + 2], low, high)
    counts = counts[used[0] : used[-1] + 1].copy()
    if zeros:
        slack = 1e-4 * np.diff(edges)
        holders = np.flatnonzero((edges[:-1] <= slack) & (edges[1:] >= -slack) & (counts >= zeros))
        if holders.size:
            at = holders[counts[holders].argmax()]
            left = min(edges[at], 0)
            right = max(edges[at + 1], 0)
            rest = counts[at] - zeros
            below = round(rest * left / (left - right)) if left else 0
            edges = np.concatenate([edges[:at], [left, 0, 0, right], edges[at + 2 :]])
            counts = np.concatenate([counts[:at], [below, zeros, rest - below], counts[at + 1 :]])
            return compact(edges, counts, low, high)
    return Histogram(edges, counts)


def spikes(values: Array, counts: Array) -> Histogram | None:
    """Bins of no width."""
    used = np.flatnonzero((counts > 0) & np.isfinite(values))
    used = used[np.argsort(values[used])]
    spaced = np.zeros(2 * used.size, np.int64)
    spaced[::2] = counts[used]
    return Histogram(np.repeat(values[used].astype(np.float64), 2), spaced[:-1]) if used.size else None


def estimated(values: Array, weights: Array) -> Histogram | None:
    """From a sketch's points, for a grid that gives no axis to count on."""
    finite = np.isfinite(values)
    distinct, which = np.unique(values[finite].astype(np.float64), return_inverse=True)
    weights = np.bincount(which, weights[finite])
    if distinct.size <= _ROWS // 2:
        return spikes(distinct, _whole(weights))
    counts, edges = np.histogram(distinct, _ROWS // 2, weights=weights)
    return Histogram(edges, _whole(counts))


def _whole(weights: Array) -> Array:
    return np.diff(np.rint(np.cumsum(weights)), prepend=0).astype(np.int64)


def even(slots: Array, which: int, limit: float, low: float, high: float, zeros: int = 0) -> Histogram | None:
    """One of a pair's three histograms. The bins at the ends reach from the limit to `low` and `high`."""
    counts = slots[which * (PAIR_BINS + 2) :][: PAIR_BINS + 2]
    return compact(
        np.concatenate([[-np.inf], np.linspace(-limit, limit, PAIR_BINS + 1), [np.inf]]), counts, low, high, zeros
    )


def _tail(counts: Array) -> tuple[Array, Array]:
    """Each bin's far edge in steps, and its count. Empty stretches are joined, and neighbours if there are too many."""
    used = (counts != 0).nonzero()[0]
    if not used.size:
        return _TAIL_EDGES[:0], used
    for shift in range(8):
        groups = used >> shift
        is_end = np.zeros(groups[-1] + 2, np.bool_)
        is_end[groups] = is_end[groups + 1] = True
        ends = is_end.nonzero()[0] << shift
        if ends.size <= _MOST_TAIL_BINS:
            break
    ends = ends[ends > 0]
    return _TAIL_EDGES[ends], np.add.reduceat(counts[: ends[-1]], np.concatenate([[0], ends[:-1]]))


@lru_cache(64)
def _input_bins(rows: int, splits: int, reach: float) -> tuple[Array, Array]:
    """The edges of the inputs' histogram and each cell's bin in it, for `Cells` with a row for each level."""
    per_step = int(splits / (2 * reach))
    per_level = min(per_step, 1 << ((_ROWS // rows).bit_length() - 1))
    cell = np.add.outer(np.arange(rows) * per_step, np.arange(splits) + (per_step - splits) // 2)
    bins = np.clip(cell // (per_step // per_level), 0, rows * per_level - 1).ravel()
    return np.arange(bins.max() + 2) / per_level - 0.5, bins


@dataclass(frozen=True)
class Cells:
    """How the fine histogram is laid out for a number type. Positions on it count levels, from 0."""

    dtype: NumberType
    levels_per_row: int
    splits: int
    reach: float
    """How many steps from its level a value can lie without being clipped."""

    @property
    def rows(self) -> int:
        return -(-max(self.dtype.levels, 1) // self.levels_per_row)

    def _table(self, slots: Array) -> Array:
        return slots[: self.rows * self.splits].reshape(self.rows, self.splits)

    def codes_at(self, positions: Array) -> Array:
        """Between levels this interpolates, and beyond the ends it goes on with the last step."""
        if self.dtype.is_integer:
            return positions + self.dtype.qmin
        codes = all_codes(self.dtype)
        below = np.clip(positions, 0, codes.size - 2).astype(np.intp)
        return codes[below] + (positions - below) * (codes[below + 1] - codes[below])

    def row_counts(self, slots: Array) -> Array:
        counts = self._table(slots).sum(axis=1)
        counts[0] += slots[BELOW:][:TAIL].sum()
        counts[-1] += slots[ABOVE:][:TAIL].sum()
        return counts

    def row_edges(self) -> Array:
        return np.minimum(np.arange(self.rows + 1.0) * self.levels_per_row, self.dtype.levels) - 0.5

    def inputs_and_errors(self, slots: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """Edges and counts of the inputs' positions, and of the errors in steps."""
        table = self._table(slots)
        top = self.dtype.levels - 1
        if self.levels_per_row > 1:
            edges = self.row_edges()
            counts = table.sum(axis=1)
        else:
            edges, bins = _input_bins(self.rows, self.splits, self.reach)
            counts = np.bincount(bins, table.ravel()).astype(np.int64)
        tails = [_tail(slots[side:][:TAIL]) for side in (BELOW, ABOVE)]
        (under, below), (over, above) = tails
        inputs = np.concatenate([-under[::-1], edges, top + over]), np.concatenate([below[::-1], counts, above])
        return inputs, self._errors(table.sum(axis=0), slots, tails)

    def _errors(self, counts: Array, slots: Array, tails: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        edges = (np.arange(self.splits + 1) * 2 / self.splits - 1) * self.reach
        if near := int(np.searchsorted(_TAIL_EDGES, self.reach)):
            # Under floor or truncation, a value can be clipped and still lie within reach.
            for sign, side in ((-1, BELOW), (1, ABOVE)):
                counts += np.histogram(sign * 1.001 * _TAIL_EDGES[:near], edges, weights=slots[side:][:near])[0]
            tails = [_tail(slots[side:][:TAIL] * (np.arange(TAIL) >= near)) for side in (BELOW, ABOVE)]
        (under, below), (over, above) = tails
        edges = np.concatenate([-np.maximum(over, self.reach)[::-1], edges, np.maximum(under, self.reach)])
        return edges, np.concatenate([above[::-1], counts[::-1], below])


@lru_cache(64)
def cells_for(dtype: NumberType, nearest: bool) -> Cells:
    bits = max(int(dtype.levels) - 1, 0).bit_length()
    return Cells(dtype, 1 << max(bits - 8, 0), min(CELLS >> min(bits, 8), 64), 0.5 if nearest else 1.0)
