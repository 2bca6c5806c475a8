"""Plots of one tensor."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from qinspect.analysis.results.probe import histograms_of
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import Channels, Histograms
from qinspect.report.content.axes import HIGHEST_DB, extent, finite_span, padded
from qinspect.report.content.guide import GUIDE
from qinspect.report.plots.device_plots import difference_plot
from qinspect.report.plots.figures import (
    BLUE,
    INK,
    PALE_BLUE,
    SEVERITY_COLOURS,
    TEAL,
    VIOLET,
    Plot,
    add_legend,
    drawable,
    whole_ticks,
)
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array

_BINS = 96
_MOST_STEPS = 256
_RED = SEVERITY_COLOURS["error"]


def tensor_plots(inspection: Inspection, tensor: TensorResult) -> list[Plot]:
    if inspection.refuses(tensor):
        return []
    plots = [difference_plot(tensor.device)] if tensor.device and tensor.device.max_steps else []
    if histograms := histograms_of(tensor):
        plots += histogram_plots(histograms, to_limits=tensor.role != "bias")
    if tensor.replay and (sums := tensor.replay.accumulators) and sums.counts.any():
        label = f"sum, in int{tensor.replay.accumulator_bits}"
        plots.append(Plot("Accumulators", GUIDE["accumulators"], partial(_single, sums, TEAL, label, ())))
    if tensor.storage and tensor.storage.code_shares:
        plots.append(Plot("Use of the codes", GUIDE["storage"], partial(_codes, tensor.storage.code_shares)))
    if (channels := tensor.channels) and channels.minimum.size > 1:
        plots.append(Plot("Values by channel", GUIDE["channels"], partial(_channel_ranges, channels)))
        if channels.sqnr_db is not None:
            guide = f"Ideally: no channel far below the others. {HIGHEST_DB:g} dB stands for anything higher."
            sqnr_db = np.minimum(channels.sqnr_db, HIGHEST_DB)
            plots.append(Plot("SQNR by channel", guide, partial(_by_channel, sqnr_db, "SQNR, dB")))
    elif varying := [p for p in tensor.parameters if p.values is not None and p.count > 1 and p.name != "zero_point"]:
        shown = max(varying, key=lambda parameter: parameter.non_finite)
        draw = partial(_by_channel, np.asarray(shown.values), drawable(shown.name.replace("_", " ")))
        plots.append(Plot("Parameters by channel", GUIDE["channels"], draw))
    return plots


def histogram_plots(histograms: Histograms, *, to_limits: bool) -> list[Plot]:
    made_up = histograms.source == "synthetic"
    suffix, caution = (" (synthetic)", "A made-up bell curve, not the model's data. ") if made_up else ("", "")
    plots = []
    if present := [side for side in (histograms.input, histograms.output) if side and side.counts.any()]:
        limits = histograms.range if histograms.range and to_limits else ()
        whole = _window(*map(extent, present), limits)
        core = extent(present[0], 0.005)
        title = "Input and output" if len(present) == 2 else "Input" if histograms.input else "Output"
        guide = caution + GUIDE["levels" if not histograms.input else "input" if histograms.range else "output"]
        if made_up and not histograms.output:
            guide += " Here no output is finite."
        plots.append(Plot(title + suffix, guide, partial(_values, histograms, whole)))
        if 0 < core[1] - core[0] < (whole[1] - whole[0]) / 8:
            plots.append(Plot("The middle 99%", GUIDE["output"], partial(_values, histograms, _window(core))))
    if histograms.error and histograms.error.counts.any():
        in_steps = histograms.error_unit == "step"
        label, least = ("output − input, in steps", (-0.5, 0.5)) if in_steps else ("output − input", ())
        guide = GUIDE["error" if in_steps else "real_error"]
        plots.append(Plot("Error" + suffix, guide, partial(_single, histograms.error, VIOLET, label, least)))
    return plots


def _window(*ends: tuple[float, ...]) -> tuple[float, float]:
    return padded(*finite_span(*ends), resolution=0.002)  # the ticks' labels have four digits


def _heights(histogram: Histogram, window: tuple[float, float]) -> Array:
    """The bars' heights on a log scale, where a bin with one value still shows."""
    return np.log10(1 + np.maximum(histogram.rebin(*window, _BINS), 0))


def _count_axis(axes: Axes, window: tuple[float, float], label: str) -> None:
    top = max(axes.dataLim.y1, 1.0) * 1.05
    powers = range(1, int(top) + 1, max(int(top) // 3, 1))
    labels = [f"{10 ** (power % 3)}{' kMGTPE'[power // 3]}".strip() for power in powers]
    axes.set_yticks([0, *np.log10([1 + 10.0**power for power in powers])], ["0", *labels])
    axes.set(xlim=window, ylim=(0, top), xlabel=label, ylabel="count (log scale)")


def _single(histogram: Histogram, colour: str, label: str, least: tuple[float, ...], axes: Axes) -> None:
    """The axis reaches the values in `least`, however little of it the data fills."""
    window = _window(extent(histogram), least)
    _bars(axes, np.linspace(*window, _BINS + 1), _heights(histogram, window), color=colour, alpha=0.75)
    _count_axis(axes, window, label)
    if least and window[1] - window[0] < 2 * (least[1] - least[0]):
        axes.set_xticks([least[0], 0, least[1]])


def _bars(axes: Axes, edges: Array, tops: Array, bottoms: Array | None = None, **style: Any) -> None:
    floor = 0 if bottoms is None else np.repeat(bottoms, 2)
    axes.fill_between(np.repeat(edges, 2)[1:-1], floor, np.repeat(tops, 2), lw=0.5 if "ec" in style else 0, **style)


def _values(histograms: Histograms, window: tuple[float, float], axes: Axes) -> None:
    edges = np.linspace(*window, _BINS + 1)
    if histograms.input:
        _bars(axes, edges, _heights(histograms.input, window), color=PALE_BLUE, label="input")
    if histograms.output:
        heights = np.pad(np.repeat(_heights(histograms.output, window), 2), 1)
        inside = "none" if histograms.input else PALE_BLUE
        axes.fill(np.repeat(edges, 2), heights, fc=inside, ec=INK, lw=0.7, label="output")
    for side, limit in enumerate(histograms.range or ()):
        if window[0] <= limit <= window[1]:
            named = not side or not window[0] <= (histograms.range or window)[0] <= window[1]
            axes.axvline(limit, color=_RED, lw=0.9, ls=(0, (3, 2)), label="range" if named else None)
            axes.axvspan(limit, window[side], color=_RED, alpha=0.07, lw=0)
    _count_axis(axes, window, "value" if histograms.unit == "real" else "value, in codes")
    add_legend(axes)


def _codes(shares: tuple[float, ...], axes: Axes) -> None:
    _bars(axes, np.arange(len(shares) + 1), 100 * np.array(shares), color=TEAL, alpha=0.75)
    axes.set_xticks([0.5, len(shares) - 0.5], ["lowest", "highest"])
    axes.set(xlabel="code", ylabel="% of weights", ylim=(0, None))


def _groups(count: int) -> Array:
    """Where each drawn step starts. Where channels share a step it shows their extremes."""
    return np.arange(0, count, -(-count // _MOST_STEPS))


def _channel_ranges(channels: Channels, axes: Axes) -> None:
    starts = _groups(channels.minimum.size)
    low = np.fmin.reduceat(channels.minimum.astype(np.float64), starts)
    high = np.fmax.reduceat(channels.maximum.astype(np.float64), starts)
    _bars(axes, np.append(starts, channels.minimum.size) - 0.5, high, low, fc=PALE_BLUE, ec=BLUE)
    axes.set(
        xlabel="channel on the last axis" if channels.axis == -1 else f"channel on axis {channels.axis}",
        ylabel="lowest to highest",
    )
    whole_ticks(axes)


def _by_channel(values: Array, label: str, axes: Axes) -> None:
    values = values.astype(np.float64).ravel()
    finite = np.where(np.isfinite(values), values, np.nan)
    starts = _groups(values.size)
    for extreme in (np.fmin, np.fmax)[: 1 + (starts.size < values.size)]:
        axes.plot(starts, extreme.reduceat(finite, starts), "o", color=BLUE, ms=4 if values.size < 40 else 2, mew=0)
    if (unplotted := np.flatnonzero(np.isnan(finite))).size:
        marks = unplotted[_groups(unplotted.size)]
        at_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "scaley": False}
        axes.plot(marks, np.full(marks.size, 0.97), "x", color=_RED, ms=4, label="not finite", **at_top)
        add_legend(axes)
    axes.set(xlabel="channel", ylabel=label, xlim=padded(-0.5, values.size - 0.5))
    whole_ticks(axes)
