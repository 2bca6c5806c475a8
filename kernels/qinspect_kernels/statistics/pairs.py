"""Streaming statistics of stored weights against their float values."""

import numpy as np

from qinspect_kernels.grids import AffineGrid, Grid
from qinspect_kernels.layout import flat
from qinspect_kernels.number_types import NUMBER_TYPES, Array
from qinspect_kernels.statistics.base import BaseMeter, range_of
from qinspect_kernels.statistics.distance import flat_like
from qinspect_kernels.statistics.histograms import even
from qinspect_kernels.statistics.records import PAIR_BINS
from qinspect_kernels.summary import Summary

SAMPLE_MARGIN = 1.5
"""A limit that comes from a sample is widened by this factor, for the values that the sample missed."""
_UNIT_GRID = AffineGrid(np.ones((), np.float32), np.zeros((), np.float32), NUMBER_TYPES["int24"])


class PairMeter(BaseMeter):
    """The error of stored values y against the float values x that they were made from, however they were rounded.

    Histograms have even bins within ±`limit` and ±`error_limit`, and one more bin for what lies beyond each end.
    """

    _pairs = True

    def __init__(
        self,
        limit: float,
        error_limit: float,
        *,
        channel_axis: int | None = None,
        grid: Grid | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__((grid or _UNIT_GRID).on_output_range(), channel_axis, seed, counted_from=0)
        self._settings["has_grid"] = self._has_grid = grid is not None
        self.limit, self.error_limit = (
            float(np.clip(v, 1e-35, 3.5e38)) if v > 0 else 1.0 for v in (limit, error_limit)
        )
        self._settings["bins_per_unit"] = PAIR_BINS / 2 / self.limit
        self._settings["bins_per_error"] = PAIR_BINS / 2 / self.error_limit

    def update(self, x: Array, y: Array, *, grid: Grid | None = None, threads: int = 1) -> None:
        """Add a batch, or some whole rows. `grid` replaces the meter's with the entries for these rows."""
        if grid is not None and not self._has_grid:
            raise ValueError("a meter that was made without a grid cannot take one")
        self._run(x, y, grid and grid.on_output_range(), threads)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        fields = self._tally.figures()
        totals = self._tally.totals[0]
        if not self._has_grid:
            fields |= dict.fromkeys(("rmse_steps", "clipped", "clipping_share", "channel_clipped"))
        slots = self._tally.histogram
        low = fields["minimum"]
        high = fields["maximum"]
        worst = min(float(totals["max_error"].max()), 7e38)
        return Summary(
            **fields,
            unit="real",
            range=range_of(self._shared_grid()) if self._has_grid else None,
            input=even(slots, 0, self.limit, low, high, int(totals["zeros"])),
            output=even(slots, 1, self.limit, low - worst, high + worst),
            error=even(slots, 2, self.error_limit, -worst, worst),
            error_unit="real",
        )


def largest_finite(values: Array) -> float:
    """The largest magnitude among the finite values, or 0 if there are none."""
    largest = max(-values.min(initial=0), values.max(initial=0))
    return float(largest if np.isfinite(largest) else np.abs(values[np.isfinite(values)]).max(initial=0))


def pair_limits(limit: float, error_limit: float) -> tuple[float, float]:
    """A `PairMeter`'s two limits. An error limit of 0 becomes 1/256 of the values' limit."""
    return limit, error_limit or limit / 256


def limits_around(largest_value: float, largest_sampled_error: float) -> tuple[float, float]:
    """A `PairMeter`'s limits that have the largest value inside the last bin."""
    return pair_limits(1.001 * largest_value, SAMPLE_MARGIN * largest_sampled_error)


@np.errstate(all="ignore")
def compare(
    x: Array, y: Array, *, channel_axis: int | None = None, grid: Grid | None = None, threads: int = 1
) -> Summary:
    """A `PairMeter` over one whole tensor, with limits that fit it."""
    values = flat(x)
    stored = flat_like(y, x)
    some = slice(None, None, x.size // 4096 | 1)
    limits = limits_around(largest_finite(values), largest_finite(stored[some] - values[some]))
    meter = PairMeter(*limits, channel_axis=channel_axis, grid=grid)
    meter.update(values.reshape(x.shape), stored.reshape(x.shape), threads=threads)
    return meter.summary()
