"""A streaming, mergeable summary of a layer's accumulators."""

from dataclasses import dataclass, field

import numpy as np
from numba import types

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.lanes import LANES
from qinspect_kernels.layout import CHUNK
from qinspect_kernels.memory import on_stack, store
from qinspect_kernels.number_types import Array

_BINS = 128
_COPIES = 8
"""Neighbouring values are counted apart, since adding to one counter must wait for the addition before."""
_SCRATCH = np.dtype([("slots", "u4", CHUNK), ("copies", "u4", _BINS * _COPIES)])


@dataclass(eq=False)
class AccumulatorSummary:
    """The extremes and the histogram of a layer's accumulators.

    Bin i holds the values whose `value >> shift` is i modulo the number of bins. The shift grows with the range.
    """

    minimum: int = 2**63 - 1
    maximum: int = -(2**63)
    shift: int = 0
    counts: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    @property
    def bits(self) -> int:
        """The width of the narrowest signed type that holds them all."""
        return max(self.maximum, -self.minimum - 1).bit_length() + 1

    def update(self, accumulators: Array) -> None:
        if not accumulators.size:
            return
        if accumulators.dtype == np.int32:  # the bins seldom change, so count first, and again if they did
            counts = np.zeros(_BINS, np.int64)
            shift = self.shift
            self._cover(*_count()(accumulators.ravel(), min(shift, 31), counts))
            if self.shift == shift:
                self.counts += counts
                return
        else:
            self._cover(int(accumulators.min()), int(accumulators.max()))
        _count()((accumulators >> self.shift).astype(np.int32).ravel(), 0, self.counts)

    def merge(self, other: "AccumulatorSummary") -> None:
        if other.minimum <= other.maximum:
            self._cover(other.minimum, other.maximum, other.shift)
            self.counts += other._coarser(self.shift)

    def histogram(self) -> Histogram:
        """At most 128 even bins, whose edges lie halfway between integers."""
        bins = np.arange(self.minimum >> self.shift, (self.maximum >> self.shift) + 2)
        return Histogram(bins * 2.0**self.shift - 0.5, self.counts[bins[:-1] % _BINS])

    def _cover(self, minimum: int, maximum: int, shift: int = 0) -> None:
        minimum = min(minimum, self.minimum)
        maximum = max(maximum, self.maximum)
        shift = max(shift, self.shift)
        while (maximum >> shift) - (minimum >> shift) >= _BINS:
            shift += 1
        if shift != self.shift and self.minimum <= self.maximum:
            self.counts = self._coarser(shift)
        self.minimum = minimum
        self.maximum = maximum
        self.shift = shift

    def _coarser(self, shift: int) -> Array:
        bins = np.arange(self.minimum >> self.shift, (self.maximum >> self.shift) + 1)
        counts = np.zeros_like(self.counts)
        np.add.at(counts, (bins >> (shift - self.shift)) % _BINS, self.counts[bins % _BINS])
        return counts


@kernel(lambda: (input_of(np.int32), types.int32, array_of(np.int64)))
def _count(values: Array, shift: int, counts: Array) -> tuple[int, int]:
    """Add to the counts, and give the lowest and highest value."""
    scratch, low, high = on_stack(_SCRATCH), values[0], values[0]
    slots, copies = scratch.slots, scratch.copies
    for at in range(0, copies.size, LANES):
        store(copies, at, 0)
    for first in range(0, values.size, CHUNK):
        chunk = values[first : first + CHUNK]
        for at in range(chunk.size):
            value = chunk[at]
            low, high = value if value < low else low, value if value > high else high
            slots[at] = ((value >> (shift & 31)) & (_BINS - 1)) * _COPIES + (at & (_COPIES - 1))
        for at in range(chunk.size):
            copies[slots[at]] += 1
    for at in range(copies.size):
        counts[at // _COPIES] += copies[at]
    return low, high
