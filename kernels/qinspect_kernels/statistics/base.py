"""What all meters share. They have a fixed size, merge and pickle, and each is for one thread at a time."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from qinspect_kernels.grids import AffineGrid, Grid
from qinspect_kernels.layout import SHORT_RUN, PreparedGrid, flat
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics.distance import flat_like
from qinspect_kernels.statistics.passes import fused_pass
from qinspect_kernels.statistics.records import SETTINGS
from qinspect_kernels.statistics.sums import MOST_AT_ONCE, ChannelSums, RunningSums, channel_runs
from qinspect_kernels.threads import in_threads, shares

_NOTHING = np.empty(0, np.float32)
_MOST_COUNTED_LEVELS = 1 << 16
_WELL_SAMPLED = 1 << 14
_LONGEST_STRIDE = 256


class BaseMeter:
    _pairs = False

    def __init__(self, grid: Grid, channel_axis: int | None, seed: int, counted_from: int) -> None:
        self.grid = grid
        self.channel_axis = channel_axis
        self._prepared = PreparedGrid(grid)
        self._settings = np.zeros(1, SETTINGS)
        self._seed = seed
        levels = self._prepared.levels
        self._counted_levels = levels if counted_from < levels <= _MOST_COUNTED_LEVELS else 0
        self._one_grid = True

    @cached_property
    def _tally(self) -> RunningSums:
        """The sums, which take about 100 kB. They are made at first use, since some meters never get a value."""
        return RunningSums(self._seed, self._counted_levels)

    def _run(self, x: Array, other: Array | None, grid: Grid | None, threads: int) -> None:
        prepared = self._prepared
        if grid is not None and grid is not self.grid:
            prepared = PreparedGrid(grid)
            self._one_grid = False
            if prepared.levels != self._prepared.levels:
                raise ValueError(
                    f"this meter counts {self._prepared.levels} levels, but the grid has {prepared.levels}"
                )
        values = flat(x)
        others = _NOTHING if other is None else flat_like(other, x)
        if not x.size:
            return
        # Beyond 24 bits float32 cannot hold the levels, so the pass must bound them itself.
        is_wide = prepared.scheme == "plain" and prepared.levels > 2**24 and not self._pairs
        kernel = fused_pass("integer" if is_wide else prepared.scheme, self._pairs, prepared.rescales)
        parameters, layout = prepared.over(x.shape)
        channels, inner = channel_runs(x.shape, self.channel_axis)
        seen = self._tally.count
        stride = min((seen + x.size) // _WELL_SAMPLED + 1, _LONGEST_STRIDE)

        def measure(start: int, stop: int) -> RunningSums:
            tally = RunningSums(self._seed + seen + start, self._counted_levels) if start else self._tally
            whole = tally.channels_for(channels)
            # Short runs that come round often are measured place by place, as if each were a channel.
            by_place = whole.count and 1 < inner < SHORT_RUN and 16 * max(channels * inner, 2048) <= stop - start
            figures = ChannelSums(channels * inner) if by_place else whole
            for first in range(start, stop, MOST_AT_ONCE):
                end = min(first + MOST_AT_ONCE, stop)
                tally.make_room(end - first)
                kernel(
                    values, others, first, end, parameters, layout, prepared.form, self._settings,
                    tally.totals, tally.distance.sums, tally.sampler, tally.levels_seen, figures.extremes,
                    figures.sums, figures.clipped, 1 if by_place else inner, inner, channels or 1, stride,
                )  # fmt: skip
            if by_place:
                whole.add_places(figures)
            if other is not None and not self._pairs:
                tally.distance.count += stop - start
            return tally

        if threads == 1:
            measure(0, x.size)
        else:
            for tally in in_threads(measure, shares(x.size, threads))[1:]:
                self._tally.merge(tally)

    def merge(self, other: Self) -> None:
        """Add what another meter of the same tensor has seen."""
        if self._settings.tobytes() != other._settings.tobytes() or self._prepared.levels != other._prepared.levels:
            raise ValueError("meters with different settings cannot be merged")
        same = np.array_equal(self._prepared.parameters, other._prepared.parameters, equal_nan=True)
        self._one_grid &= other._one_grid and same
        if self.channel_axis is None:
            self._tally.channels_for(0)  # so that it takes over none of the other's channels
        self._tally.merge(other._tally)

    def _shared_grid(self) -> Grid | None:
        """The grid with scalar parameters, if all values met the same ones."""
        parameters = self._prepared.parameters
        bits = parameters.view(np.int32)
        if not (self._one_grid and bits.size and (bits == bits[:, :1]).all()):
            return None
        first = [np.asarray(value) for value in parameters[:, 0]]
        grid = self.grid.with_parameters(*first)
        if isinstance(grid, AffineGrid):  # the prepared parameters are float32, whatever the scale's own type
            return replace(grid, scale=grid.scale.astype(self.grid.parameters[0].dtype), block=None)
        return grid


def is_rangeless(grid: Grid) -> bool:
    """Whether every entry is invalid or binarizes, which leaves no axis to count on."""
    return bool(grid.rangeless.all())


def input_line(grid: Grid | None) -> tuple[float, float] | None:
    """The slope and intercept from a code to the input that it stands for, if a scalar grid has a range."""
    if grid is None or is_rangeless(grid):
        return None
    slope, intercept = grid.input_line
    return float(slope), float(intercept)


def range_of(grid: Grid | None) -> tuple[float, float] | None:
    if grid is None or (line := input_line(grid)) is None:
        return None
    dtype = grid.dtype
    low, high = sorted(line[0] * code + line[1] for code in (dtype.qmin, dtype.qmax))
    return low, high
