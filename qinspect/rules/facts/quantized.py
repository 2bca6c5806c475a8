"""A tensor with fixed parameters that fit it, and the facts about them that several rules share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from qinspect.model.graph import Tensor
from qinspect.model.intervals import Interval
from qinspect.wording import number, out_of, span
from qinspect_kernels.grids import AffineGrid, Grid
from qinspect_kernels.number_types import Array

PRECISION = {"": 2.0**-22, "float64": 2.0**-22, "float32": 2.0**-22, "float16": 2.0**-9, "bfloat16": 2.0**-6}
"""The relative error allowed for one operation in a float type: four times what one rounding can do."""


class FaultyEntries(NamedTuple):
    """Where a fault lies among a quantizer's entries."""

    entry: tuple[int, ...]
    """The index of the first."""
    channels: tuple[int, ...]
    extent: str
    """A suffix that says how many there are."""


class Quantized:
    """A tensor and its grid. The arrays here have one value for each entry, and broadcast against the tensor."""

    def __init__(self, tensor: Tensor, grid: Grid) -> None:
        self.tensor = tensor
        self.grid = grid
        self.name = tensor.name
        self.affine = grid if isinstance(grid, AffineGrid) else None
        self.levels = grid.levels
        self.is_even = grid.dtype.is_integer
        """Its levels are evenly spaced, unlike those of a float or table type."""
        narrow = self.affine is not None and self.affine.scale.itemsize < 4
        self.precision = PRECISION[self.affine.scale.dtype.name if self.affine and narrow else "float32"]
        self.shape = grid.shape
        """The shape of the entries: () if there is one for the whole tensor."""

    @cached_property
    def invalid(self) -> Array:
        return self.grid.invalid

    @cached_property
    def is_valid(self) -> bool:
        return not np.count_nonzero(self.invalid)

    @cached_property
    def output_range(self) -> Interval:
        return Interval(*self.grid.output_range)

    @cached_property
    def input_range(self) -> Interval:
        return Interval(*self.grid.input_range) if self.rescales else self.output_range

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The values that pass unclipped, over all entries."""
        return self.input_range.extremes()

    @cached_property
    def step(self) -> Array:
        """The distance between two output levels."""
        return self.grid.step

    @cached_property
    def code_range(self) -> Interval:
        """The codes, counted from real zero, over all entries."""
        if self.affine:
            zero_point = self.affine.zero_point.astype(np.float64)
            low, high = Interval(zero_point, zero_point).extremes()
            return Interval(self.affine.dtype.qmin - high, self.affine.dtype.qmax - low)
        step = np.where(self.step > 0, self.step, np.inf) if self.shape else self.step or np.inf
        return Interval(self.output_range.low / step, self.output_range.high / step).hull()

    @cached_property
    def rescales(self) -> bool:
        return self.tensor.rescales

    def shift_to(self, other: "Quantized") -> float:
        """By how many of the other's steps a value moves, at most, if its code is read with the other's parameters."""
        ours = self.output_range.hull()
        theirs = other.output_range.hull()
        return float(max(abs(ours.low - theirs.low), abs(ours.high - theirs.high)) / other.step.max())

    def locate(self, faulty: Array) -> FaultyEntries:
        entries = np.argwhere(faulty)
        entry = tuple(entries[0].tolist())
        axis = self.grid.channel_axis
        if axis is None:
            return FaultyEntries(entry, (), "")
        channels = tuple(dict.fromkeys(entries[:, axis].tolist()))
        if faulty.size == faulty.shape[axis]:
            return FaultyEntries(entry, channels, out_of(len(channels), faulty.size))
        return FaultyEntries(entry, channels, f" (block {list(entry)}; {len(entries):,} of {faulty.size:,} blocks)")

    def describe(self, entry: tuple[int, ...]) -> str:
        grid = self.grid
        if isinstance(grid, AffineGrid):
            return f"scale {number(grid.scale[entry])}, zero point {number(grid.zero_point[entry])}"
        accepted = span(grid.input_low[entry], grid.input_high[entry])
        return f"input range {accepted}, output range {span(grid.output_low[entry], grid.output_high[entry])}"

    def reduce(self, how: np.ufunc, values: Array) -> Array:
        """Combine the values that share an entry. They have the tensor's shape, or broadcast against it."""
        shape = self.shape
        if self.grid.block and np.ndim(values) == len(shape):
            axis, size = self.grid.block
            values = how.reduceat(values, np.arange(0, values.shape[axis], size), axis)
        rank = max(len(shape), np.ndim(values))
        values = np.array(values, ndmin=rank, copy=None)
        shared = tuple(axis for axis in range(-rank, 0) if -axis > len(shape) or shape[axis] == 1)
        combined = how.reduce(values, shared, keepdims=True)
        return np.broadcast_to(combined.reshape(combined.shape[rank - len(shape) :]), shape)

    @cached_property
    def live(self) -> Array:
        """For a constant, the entries whose stored values an empty range would change."""
        assert self.tensor.load is not None
        stored = self.tensor.load().astype(np.float32)
        if not stored.size:
            return np.zeros_like(self.invalid)
        low = self.reduce(np.minimum, stored)
        high = self.reduce(np.maximum, stored)
        if self.affine is None:
            return (low != high) | (low != self.output_range.low)
        at_zero_point = np.abs(low - self.affine.zero_point) < 0.5 * self.tensor.holds_codes
        return (low != high) | ((low != 0) & ~at_zero_point)


def fit(tensor: Tensor) -> Quantized | None:
    """The tensor with its grid, or None unless its parameters are fixed, in memory and of the right shape."""
    return Quantized(tensor, tensor.grid) if tensor.grid and tensor.grid.size else None


def worst_channels(harm: Array) -> tuple[int, ...]:
    """The channels whose harm is not NaN, the most harmed first."""
    order = np.argsort(-np.ravel(harm), kind="stable")
    return tuple(order[: np.count_nonzero(~np.isnan(harm))].tolist())
