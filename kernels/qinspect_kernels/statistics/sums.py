"""The state that the fused pass updates, and the figures that follow from it."""

from math import nan, prod
from typing import Any

import numpy as np

from qinspect_kernels.formulas import sqnr_db
from qinspect_kernels.lanes import MOST_LANES
from qinspect_kernels.layout import aligned_zeros
from qinspect_kernels.number_types import Array
from qinspect_kernels.sketch import SAMPLER, merge_samplers, sketch_of
from qinspect_kernels.statistics.distance import Distance
from qinspect_kernels.statistics.records import COUNTS, SUMS, TALLY

_NARROWEST_ROW = 128
MOST_AT_ONCE = 1 << 31


class ChannelSums:
    """Figures for each channel, as `add_channels` lays them out. With no channels, there are none."""

    def __init__(self, count: int) -> None:
        self.count = count
        pitch = count and count * -(-_NARROWEST_ROW // count) + MOST_LANES
        self.extremes = aligned_zeros(2 * pitch, np.float32)
        self.sums = aligned_zeros(2 * pitch, np.float64)
        self.extremes[:pitch] = np.inf
        self.extremes[pitch:] = -np.inf
        self.clipped = aligned_zeros(pitch, np.int32)

    def merge(self, other: "ChannelSums") -> None:
        mine = self.extremes.reshape(2, -1)
        theirs = other.extremes.reshape(2, -1)
        mine[:] = np.minimum(mine[0], theirs[0]), np.maximum(mine[1], theirs[1])
        self.sums += other.sums
        self.clipped += other.clipped

    @np.errstate(invalid="ignore")
    def add_places(self, places: "ChannelSums") -> None:
        """Add figures that were kept for each place in a channel's run."""
        lows, highs = self.extremes.reshape(2, -1)[:, : self.count]
        extremes, sums, clipped = (
            places._folded(figures, kinds).reshape(kinds, -1, self.count, places.count // self.count)
            for figures, kinds in ((places.extremes, 2), (places.sums, 2), (places.clipped, 1))
        )
        np.minimum(lows, extremes[0].min(axis=(0, 2)), out=lows)
        np.maximum(highs, extremes[1].max(axis=(0, 2)), out=highs)
        self.sums.reshape(2, -1)[:, : self.count] += sums.sum(axis=(1, 3))
        self.clipped[: self.count] += clipped[0].sum(axis=(0, 2))

    def figures(self, values: int) -> tuple[Array, Array, Array, Array]:
        """Minimum, maximum, SQNR and share clipped, after this many values in all."""
        lows, highs = self._folded(self.extremes, 2)
        low = lows.min(axis=0)
        high = highs.max(axis=0)
        sqnr = sqnr_db(*self._folded(self.sums, 2).sum(axis=1))
        clipped = self._folded(self.clipped.view(np.uint32), 1)[0].sum(axis=0) * (self.count / values)
        seen = low <= high
        return np.where(seen, low, nan), np.where(seen, high, nan), np.where(seen, sqnr, nan), clipped

    def _folded(self, figures: Array, kinds: int) -> Array:
        return figures.reshape(kinds, -1)[:, :-MOST_LANES].reshape(kinds, -1, self.count)


_NO_CHANNELS = ChannelSums(0)


class RunningSums:
    def __init__(self, seed: int, levels: int) -> None:
        """`levels` is how many levels to tick off one by one, where the histogram cannot tell which were used."""
        self.count = 0
        self.totals = np.zeros(1, TALLY)
        self.totals["minimum"] = np.inf
        self.totals["maximum"] = -np.inf
        self.sampler = np.zeros(1, SAMPLER)
        self.sampler["random"] = seed % 2**64
        self.distance = Distance()
        self.levels_seen = np.zeros(levels and levels + 1, np.bool_)
        self.channels: ChannelSums | None = None
        self._carried: Array | int = 0
        self._room = MOST_AT_ONCE

    @property
    def histogram(self) -> Array:
        return self.totals["histogram"][0].astype(np.int64) + self._carried

    def make_room(self, count: int) -> None:
        """Count in so many more values, and see that they cannot overflow the pass's histogram."""
        if count > self._room:
            self._carried = self.histogram
            self.totals["histogram"] = 0
            self._room = MOST_AT_ONCE
        self._room -= count
        self.count += count

    def channels_for(self, count: int) -> ChannelSums:
        """The figures for a batch with this many channels. Once that number changes, they are dropped for good."""
        if self.channels is None:
            self.channels = ChannelSums(count)
        elif self.channels.count != count:
            self.channels = _NO_CHANNELS
        return self.channels

    @np.errstate(invalid="ignore")
    def merge(self, other: "RunningSums") -> None:
        mine = self.totals[0]
        theirs = other.totals[0]
        for name in (*SUMS, *COUNTS):
            mine[name] += theirs[name]
        for name, pick in (("minimum", np.minimum), ("maximum", np.maximum), ("max_error", np.maximum)):
            mine[name] = pick(mine[name], theirs[name])
        self._carried = self._carried + other.histogram
        self.count += other.count
        self.levels_seen |= other.levels_seen
        self.distance.merge(other.distance)
        merge_samplers(self.sampler[0], other.sampler[0])
        if other.channels is not None and self.channels_for(other.channels.count).count:
            self.channels_for(other.channels.count).merge(other.channels)

    def figures(self) -> dict[str, Any]:
        """The fields of `Summary` that do not depend on the histogram."""
        totals = self.totals[0]
        energy, signal, noise, error, clipped_noise, steps = (float(totals[name].sum()) for name in SUMS)
        finite, inf, non_finite_out, zeros, zeroed, clipped, rectified = (int(totals[name]) for name in COUNTS)
        extremes = [float(totals["minimum"].min()), float(totals["maximum"].max())] if finite else [nan, nan]
        low, high, sqnr, channel_clipped = (
            self.channels.figures(self.count) if self.channels and self.channels.count else [None] * 4
        )
        where = (
            [0, 0]
            if low is None or high is None
            else [int(np.argmax(low == extremes[0])), int(np.argmax(high == extremes[1]))]
        )
        sketch = sketch_of(self.sampler[0], finite, zeros, extremes, where)
        if low is None:
            sketch.channels[:] = 0
        return {
            "count": self.count,
            "nan": self.count - finite - inf,
            "inf": inf,
            "non_finite_out": non_finite_out,
            "minimum": extremes[0],
            "maximum": extremes[1],
            "rms": (energy / (finite or nan)) ** 0.5,
            "sqnr_db": float(sqnr_db(signal, noise)) if finite else nan,
            "rmse_steps": (steps / (finite or nan)) ** 0.5,
            "mean_error": error / (finite or nan),
            "max_error": float(totals["max_error"].max()) if finite and not np.isnan(noise) else nan,
            "clipped": clipped / max(finite, 1),
            "zeroed": zeroed / max(finite - zeros, 1),
            "rectified": rectified / max(self.count, 1),
            "levels_used": int(np.count_nonzero(self.levels_seen[:-1])) if self.levels_seen.size else None,
            "clipping_share": clipped_noise / noise if noise else 0.0,
            "channel_minimum": low,
            "channel_maximum": high,
            "channel_sqnr_db": sqnr,
            "channel_clipped": channel_clipped,
            "accumulated_sqnr_db": self.distance.sqnr_db if self.distance.count else None,
            "cosine": self.distance.cosine if self.distance.count else None,
            "sketch": sketch,
        }


def channel_runs(shape: tuple[int, ...], axis: int | None) -> tuple[int, int]:
    """How many channels there are, and how many values in a row share one. A tensor without that axis has none."""
    if axis is None or not -len(shape) <= axis < len(shape):
        return 0, 1
    return shape[axis], prod(shape[axis:][1:])
