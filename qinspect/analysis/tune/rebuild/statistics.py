"""What calibration keeps of the float model's activations. Its size does not grow with the samples."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qinspect.model.graph import Window
from qinspect_kernels.number_types import Array

_MOST_EXTREMES = 32
_LARGEST = 1e15
_LOUD = 4.0
"""A row counts as if it had at most this many times the median energy. What reads a loud row is loud already."""


class RowSample:
    """An even random sample of the rows that it is offered."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.offered = 0
        self._random = np.random.default_rng(0)
        self._rows: Array | None = None

    @property
    def rows(self) -> Array:
        assert self._rows is not None
        return self._rows[: self.offered]

    def add(self, rows: Array, row_axes: int = 1) -> None:
        """The first `row_axes` axes count the rows. Only the rows that are kept are copied (Vitter's algorithm R)."""
        shape = rows.shape[:row_axes]
        numbers = self.offered + np.arange(np.prod(shape))
        slots = np.where(numbers < self.capacity, numbers, self._random.integers(0, numbers + 1))
        kept = np.flatnonzero(slots < self.capacity)
        width = int(np.prod(rows.shape[row_axes:]))
        if self._rows is None:
            self._rows = np.empty((self.capacity, width), np.float32)
        self._rows[slots[kept]] = rows[np.unravel_index(kept, shape)].reshape(-1, width)
        self.offered += len(numbers)


class SeenValues:
    """The values of one activation, as rows with a column for each channel."""

    def __init__(self, capacity: int) -> None:
        self.sample = RowSample(capacity)
        self.low: Array = np.array(np.inf, np.float32)
        self.high: Array = np.array(-np.inf, np.float32)
        self.extremes: deque[tuple[Array, Array]] = deque(maxlen=_MOST_EXTREMES)
        """Each channel's least and greatest value in some batches, with the padding, as a run-time range meets them."""

    @property
    def peak(self) -> Array:
        """Each channel's greatest distance from zero."""
        return np.maximum(self.high, -self.low)

    @property
    def likely_peak(self) -> Array:
        """The peak that each channel may reach on other inputs: the geometric mean of its own and the loudest's.

        No channel is taken for quieter than the median one. On MobileNets and ResNets, that does better than a
        fixed margin, since the quietest channels are the ones that other pictures wake.
        """
        peak = self.peak.astype(np.float64)
        if not peak.any():
            return np.ones(len(peak))
        return np.sqrt(np.maximum(peak, np.median(peak[peak > 0])) * peak.max())

    @property
    def is_usable(self) -> bool:
        """Whether it met values, and only such as can be squared and summed in float32."""
        return bool((np.abs([self.low, self.high]) < _LARGEST).all())

    def rounding_noise(self, step: float, gain: Array | float) -> float:
        """The noise of rounding to this step after the gain, as a share of a channel's variance, on average."""
        variance = (self.sample.rows * gain).var(0, dtype=np.float64)
        return float(np.mean(np.minimum(step**2 / 12 / variance[variance > 0], 1).tolist() or [0]))

    def add(self, values: Array, real: Array | None = None) -> None:
        """Channels are the last axis. `real` is False for the rows that are padding."""
        if not values.size:
            return
        rows = values.reshape(-1, values.shape[-1])
        low, high = rows.min(0), rows.max(0)
        self.extremes.append((low, high))
        if real is not None and real.size == len(rows) and real.any():
            rows = rows[real.ravel()]
            low, high = rows.min(0), rows.max(0)
        self.low = np.minimum(self.low, low)
        self.high = np.maximum(self.high, high)
        self.sample.add(rows)


def patches(values: Array, kernel: tuple[int, ...], window: Window) -> Array:
    """A view of what a convolution multiplies, as [batch, *positions, channels, *kernel]. Channels come in last."""
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, window.dilations, strict=True)]
    same = [((span - 1) // 2, span // 2) for span in spans]
    padded = np.pad(values, [(0, 0), *(same if isinstance(window.padding, str) else window.padding), (0, 0)])
    view = sliding_window_view(padded, spans, axis=tuple(range(1, 1 + len(kernel))))
    steps = (1, *window.strides, 1, *window.dilations)
    return view[tuple(slice(None, None, step) for step in steps)]


def pooled_rows(channels: Iterable[SeenValues]) -> Array:
    samples = [each.sample.rows for each in channels]
    return np.concatenate([rows[:: len(samples)] for rows in samples])


def row_shares(rows: Array) -> Array:
    """How much each row counts. The shares sum to 1."""
    energy = np.square(rows - np.median(rows[:64], axis=0), dtype=np.float64).sum(1)
    limit = _LOUD * np.median(energy) or np.inf
    shares = 1 / np.maximum(energy / limit, 1)
    return (shares / shares.sum()).astype(np.float32)
