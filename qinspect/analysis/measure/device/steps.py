"""The difference between two runs' values of one tensor, in steps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from qinspect.model.graph import Tensor
from qinspect_kernels import formulas
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array

MOST_STEPS = 2**16
"""No two codes are further apart. NaN and Inf count as this far from any number."""
_FLOAT_LEVELS = 255
_MASKED = -6e4
"""Masks are often far below this, and float16 makes them -65504 or -Inf, with the same effect."""
_FLOAT8_SPACING = 0.25
"""The largest distance between two neighbouring float8 values, over their size."""
_CHANCE_OF_ONE_SUM = 4.0
"""One sum is twice its deviation now and then, which the sums of many channels are not."""
_UPPER_EDGES = np.concatenate([np.arange(8), 2 ** np.arange(3, 17)]) + 0.5
_EDGES = np.concatenate([-_UPPER_EDGES[::-1], _UPPER_EDGES])
"""A bin for each difference up to 8 steps, and then bins that double in width."""


@dataclass(frozen=True, eq=False)
class Difference:
    """Where two runs' values of a tensor differ, and by how many steps. Most are equal on a healthy device."""

    shape: tuple[int, ...]
    size: int
    places: Array
    """Flat indices."""
    steps: Array
    """Whole numbers, as float32."""

    @property
    def largest(self) -> int:
        return int(np.abs(self.steps).max(initial=0))

    @property
    def mean_square(self) -> float:
        return float(np.square(self.steps).sum(dtype=np.float64)) / max(self.size, 1)

    def leaning(self, axis: int) -> float:
        """How much the differences share a sign, overall or in each channel. It is about 1 if they do by chance."""
        if not self.steps.size or not self.shape:
            return 1.0
        channels = self.places // math.prod(self.shape[axis + 1 :]) % self.shape[axis]
        sums = np.bincount(channels, self.steps)
        overall = sums.sum() ** 2 / _CHANCE_OF_ONE_SUM
        return max(max(overall, np.square(sums).sum()) / (self.mean_square * self.size), 1.0)

    def dense(self) -> Array:
        """The difference at each place, flat."""
        steps = np.zeros(self.size, np.float32)
        steps[self.places] = self.steps
        return steps

    def beyond(self, steps: int) -> Difference:
        """The same without the differences of up to so many steps."""
        kept = np.abs(self.steps) > steps
        return Difference(self.shape, self.size, self.places[kept], self.steps[kept])


@np.errstate(all="ignore")
def difference(tensor: Tensor, got: Array, expected: Array) -> Difference:
    """`got` less `expected`. Both are as the engine stores the tensor, and have as many values."""
    got = got.reshape(expected.shape)
    if got.dtype.kind in "iu" and expected.dtype.kind in "iu":
        places = np.flatnonzero(got != expected)
        steps = got.ravel()[places].astype(np.float32) - expected.ravel()[places]
    else:
        got = got.astype(np.float32, copy=False)
        expected = expected.astype(np.float32, copy=False)
        whole = np.rint((got - expected) / step_of(tensor, expected)).ravel()
        places = np.flatnonzero(whole)
        one = got.ravel()[places]
        other = expected.ravel()[places]
        alike = (one == other) | (np.isnan(one) & np.isnan(other)) | ((one < _MASKED) & (other < _MASKED))
        places = places[~alike]
        steps = np.nan_to_num(whole[places], nan=MOST_STEPS).clip(-MOST_STEPS, MOST_STEPS)
    return Difference(expected.shape, expected.size, places, steps)


def step_of(tensor: Tensor, stored: Array) -> Array | float:
    """One step, in the units in which the tensor is stored."""
    grid = tensor.grid
    if grid is not None and grid.dtype.is_integer and tensor.holds_codes:
        return 1.0
    if grid is not None and grid.dtype.is_integer and not grid.rangeless.any():
        return (grid.step.max() if grid.block else grid.step).astype(np.float32)
    low, high = stored.min(initial=0), stored.max(initial=0)
    if not _MASKED < low <= high < np.inf:
        usable = (stored > _MASKED) & (stored < np.inf)
        low, high = stored.min(initial=0, where=usable), stored.max(initial=0, where=usable)
    step = (float(high) - float(low)) / _FLOAT_LEVELS or 1 / _FLOAT_LEVELS
    return step if grid is None else np.maximum(np.abs(stored) * _FLOAT8_SPACING, step)


@np.errstate(all="ignore")
def stored_as(tensor: Tensor, reals: Array, like: Array) -> Array:
    """What the engine would hold for the tensor if these real values reached it, with the type and shape of `like`."""
    reals = reals.reshape(like.shape)
    if tensor.grid is not None:
        rounded = formulas.codes_of if tensor.holds_codes else formulas.outputs_of
        reals = rounded(np.nan_to_num(reals.astype(np.float32)), tensor.grid)
    return np.ascontiguousarray(reals, like.dtype)


class StepMeter:
    """Adds up one tensor's differences over the batches, in a fixed size."""

    def __init__(self) -> None:
        self.size = 0
        self.largest = 0
        self.worst_sample = 0
        self._counts = np.zeros(len(_EDGES) - 1, np.int64)
        self._sum = 0.0

    def add(self, found: Difference, first_sample: int) -> None:
        self.size += found.size
        if not found.steps.size:
            return
        if (largest := found.largest) > self.largest:
            self.largest = largest
            self.worst_sample = first_sample
        reach = min(largest, MOST_STEPS)
        counts = np.bincount(found.steps.clip(-reach, reach).astype(np.intp) + reach, minlength=2 * reach + 1)
        np.add.at(self._counts, np.searchsorted(_EDGES, np.arange(-reach, reach + 1)) - 1, counts)
        self._sum += float(found.steps.sum(dtype=np.float64))

    @property
    def different(self) -> float:
        return int(self._counts.sum()) / self.size

    @property
    def mean(self) -> float:
        return self._sum / self.size

    def histogram(self) -> Histogram:
        """The histogram of the differences, centred on 0. It reaches as far as the largest, or one step."""
        middle = len(self._counts) // 2
        counts = self._counts.copy()
        counts[middle] = self.size - counts.sum()
        reach = max(int(np.abs(np.flatnonzero(counts) - middle).max()), 1)
        return Histogram(_EDGES[middle - reach : middle + reach + 2], counts[middle - reach : middle + reach + 1])
