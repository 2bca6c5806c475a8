"""Histograms: values in and out of a quantizer on one axis, its error, and an integer layer's accumulators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from textual.binding import Binding, BindingType

from qinspect.model.inspection import TensorResult
from qinspect.model.measurements import Histograms
from qinspect.report.content.axes import extent, finite_span, padded
from qinspect.report.content.bulk import BULK_TITLE, bulk_histograms, bulk_sentence
from qinspect.report.content.guide import GUIDE
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import GUTTER, Chart, label_row
from qinspect.wording import number, percent
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import NUMBER_TYPES, Array


@dataclass(frozen=True)
class Series:
    name: str
    histogram: Histogram
    ink: str
    clips: bool = False
    """What lies beyond the limits is marked."""


def _around(centres: Array, reach: float, counts: Array) -> Histogram:
    """A bin around each centre, with empty ones between."""
    edges = np.maximum.accumulate((centres[:, None] + [-reach, reach]).ravel())
    return Histogram(edges, np.column_stack([counts, np.zeros(counts.size)]).ravel()[:-1])


def _short(count: float) -> str:
    """A count in a few characters, such as "12.5k"."""
    size, suffix = next(((s, x) for s, x in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if count >= s * 0.9995), (1, ""))
    return f"{count / size:.3g}{suffix}" if suffix or count < 1 else f"{count:.0f}"


class HistogramChart(Chart):
    """Histograms above one another, on one axis."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("l", "log", "Log", tooltip="Switch between logarithmic and linear heights"),
        Binding("z", "fit", "To limits", show=False, tooltip="Zoom to the limits"),
    ]

    log_heights = True
    series: Sequence[Series] = ()
    limits: tuple[float, float] | None = None
    limits_name = "range"
    step: float | None = None
    """The step between the levels, if they are even and shared by all values."""

    def show_series(self, series: Sequence[Series], limits: tuple[float, float] | None, keep_view: bool) -> None:
        self.series = series
        self.limits = limits if limits is not None and np.isfinite(limits).all() else None
        span = finite_span(*(extent(one.histogram) for one in series), self.limits or ())
        self.set_axis(padded(*span), keep_view=keep_view)

    def _binned(self, histogram: Histogram) -> Array:
        counts = histogram.rebin(*self.view, self.columns)
        return np.where(counts > 1e-6, counts, 0)

    def _heights(self, histogram: Histogram) -> Array:
        """The count to draw in each column.

        Columns that hold now two levels and now three would make a comb, so each level gets its step's width.
        What a level has beyond its neighbours is a spike, and stays where it is.
        """
        used = histogram.counts > 0
        width = (self.view[1] - self.view[0]) / self.columns
        if not (self.step and self.step < width and used.any()) or np.diff(histogram.edges)[used].any():
            return self._binned(histogram)
        levels = histogram.edges[1:][used]
        counts = histogram.counts[used]
        body = np.minimum(counts, np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0]))
        return self._binned(_around(levels, self.step / 2, body)) + self._binned(_around(levels, 0, counts - body))

    def _beyond(self) -> Array:
        """Which columns lie wholly outside the limits."""
        edges = self.edges
        low, high = self.limits or (-np.inf, np.inf)
        return (edges[1:] < low) | (edges[:-1] > high)

    def plot(self, canvas: Canvas) -> None:
        counts = [self._heights(series.histogram) for series in self.series]
        top = max(1.0, *(values.max() for values in counts))
        rows = np.linspace(0, canvas.height, len(counts) + 1).round().astype(int)
        for series, values, first, last in zip(self.series, counts, rows, rows[1:], strict=False):
            panel = canvas[first + (first > 0 and canvas.height >= 12) : last]
            shares = np.log1p(values) / np.log1p(top) if self.log_heights else values / top
            panel[:, GUTTER:].bars(shares, np.where(self._beyond() & series.clips, "error", series.ink))
            label_row(panel, 0, _short(top))
            panel.write(0, panel.height // 2, series.name.rjust(GUTTER - 1), series.ink)
        for limit in self.limits or ():
            if (column := self.column_of(limit)) is not None:
                canvas.rule(GUTTER + column, "┊", "limit")

    def _levels(self) -> list[int]:
        """The columns of the quantizer's levels, once they are far enough apart to tell."""
        if not self.step or not self.limits or self.step * self.columns < 2 * (self.view[1] - self.view[0]):
            return []
        low, high = np.clip(self.view, *self.limits) - self.limits[0]
        levels = self.limits[0] + np.arange(np.ceil(low / self.step), high // self.step + 1) * self.step
        return [column for level in levels if (column := self.column_of(level)) is not None]

    def decorate_axis(self, axis: Canvas) -> None:
        for level in self._levels():
            axis.write(level, 0, "┴", "second")
        for limit, bracket in zip(self.limits or (), "[]", strict=False):
            if (column := self.column_of(limit)) is not None:
                axis.write(column, 0, bracket, "limit")

    def legend(self) -> str:
        parts = [f"[ ] {self.limits_name}"] if self.limits else []
        if self._levels():
            parts.append("┴ levels")
        return " · ".join([*parts, "log counts" if self.log_heights else "linear counts"])

    def read_out(self, slot: int) -> str:
        low, high = self.edges[slot : slot + 2]
        digits = int(np.clip(np.log10(max(abs(low), abs(high)) / (high - low)) + 2, 3, 9))
        parts = [f"{low:.{digits}g} to {high:.{digits}g}" + (" (outside)" if self._beyond()[slot] else "")]
        for series in self.series:
            count = self._binned(series.histogram)[slot]
            share = percent(count / max(series.histogram.counts.sum(), 1))
            parts.append(f"{series.name} {_short(count)} ({share})")
        return " · ".join(parts)

    def first_slot(self) -> int:
        return int(self._binned(self.series[0].histogram).argmax())

    def action_log(self) -> None:
        self.log_heights = not self.log_heights
        self.redraw()

    def action_fit(self) -> None:
        if self.limits:
            low, high = padded(*self.limits, 0.1)
            self._look(low, high - low)


class ValuesChart(HistogramChart):
    def show(self, tensor: TensorResult, histograms: Histograms, keep_view: bool = False) -> None:
        even = tensor.scheme == "range" or (tensor.dtype in NUMBER_TYPES and NUMBER_TYPES[tensor.dtype].is_integer)
        shared = tensor.granularity == "tensor" or histograms.unit == "code" or histograms.source == "synthetic"
        limits = histograms.range
        known = even and shared and limits and tensor.levels > 1 and np.isfinite(limits).all()
        step = (limits[1] - limits[0]) / (tensor.levels - 1) if known and limits else None
        self.show_values(histograms, step, keep_view)
        if histograms.bulk:
            self.guide = f"A few values, or a sentinel, set this axis. {BULK_TITLE} shows the rest."

    def show_values(self, histograms: Histograms, step: float | None, keep_view: bool = False) -> None:
        sides = ("input", histograms.input, "first"), ("output", histograms.output, "second")
        series = [Series(name, side, ink, name == "input") for name, side, ink in sides if side is not None]
        if not series:
            return self.show_nothing("No finite value goes in or comes out.")
        self.guide = GUIDE["input"] if histograms.input else GUIDE["levels"]
        if histograms.output is None:
            self.guide = "No finite value comes out of this quantizer."
        self.unit = "code" if histograms.unit == "code" else "value"
        self.step = step
        self.show_series(series, histograms.range, keep_view)


class CloseUpChart(ValuesChart):
    """Most of the real values, where a sentinel or outliers leave them a sliver of the whole axis."""

    def show_tensor(self, tensor: TensorResult, keep_view: bool) -> None:
        close = bulk_histograms(tensor)
        if close is None:
            return self.show_nothing("It needs no close-up: the Values pane hides nothing.")
        self.show_values(close, None, keep_view)
        self.guide = bulk_sentence(tensor)


class ErrorChart(HistogramChart):
    limits_name = "half a step"

    def show(self, histograms: Histograms, keep_view: bool) -> None:
        if histograms.error is None:
            return self.show_nothing("The error is unknown: the values before rounding were not seen.")
        in_steps = histograms.error_unit == "step"
        self.guide = GUIDE["error"] if in_steps else GUIDE["real_error"]
        self.unit = "steps" if in_steps else "value"
        self.show_series(
            [Series("error", histograms.error, "first", True)], (-0.5, 0.5) if in_steps else None, keep_view
        )


class AccumulatorChart(HistogramChart):
    guide = GUIDE["accumulators"]
    unit = "sum"

    def legend(self) -> str:
        return f"accumulators · {super().legend()}"

    def show(self, tensor: TensorResult, keep_view: bool) -> None:
        replay = tensor.replay
        if replay is None or replay.accumulators is None:
            self.entitle("")
            return self.show_nothing("No replayed integer layer sums into this tensor.")
        self.entitle(f"{number(replay.spare_bits)} bits spare")
        self.show_series([Series("sums", replay.accumulators, "first")], None, keep_view)


def share_axis(charts: Sequence[Chart]) -> None:
    """Put versions of one figure on the same axis, if they have the same unit."""
    if all(chart.absent is None and chart.unit == charts[0].unit for chart in charts):
        whole = finite_span(*(chart.whole for chart in charts))
        for chart in charts:
            chart.set_axis(whole, keep_view=False)
