"""Charts of one tensor."""

from __future__ import annotations

import numpy as np

from qinspect.analysis.results.probe import histograms_of
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import Channels, Histograms
from qinspect.report.content.axes import HIGHEST_DB, extent
from qinspect.report.content.bulk import BULK_TITLE, bulk_histograms, bulk_sentence
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.tensor_facts import has_sentinels
from qinspect.report.plots.chart import Axis, Chart, Dots, Ink, Limit, Mark, Steps
from qinspect.report.plots.device_plots import difference_plots
from qinspect.report.plots.scales import count_axis, count_heights, index_axis, value_axis
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array

_BINS = 96
_BIN_EDGES = np.linspace(0, 1, _BINS + 1)
_MOST_STEPS = 128
"""A small chart is about twice as many pixels wide."""


def tensor_plots(inspection: Inspection, tensor: TensorResult) -> list[Chart]:
    if inspection.refuses(tensor):
        return []
    charts = difference_plots(tensor.device)
    if close := bulk_histograms(tensor):
        axis = value_axis(_value_label(close), *(extent(side) for side in (close.input, close.output) if side))
        charts.append(_values(BULK_TITLE, bulk_sentence(tensor), close, axis))
    if histograms := histograms_of(tensor):
        charts += histogram_plots(histograms, to_limits=tensor.role != "bias")
    if has_sentinels(tensor.histograms):  # they would swamp the other charts, and make the tensor look sound
        return charts
    if tensor.replay and (sums := tensor.replay.accumulators) and sums.counts.any():
        axis = value_axis(f"sum, in int{tensor.replay.accumulator_bits}", extent(sums))
        charts.append(_single("Accumulators", GUIDE["accumulators"], sums, axis, "teal"))
    if tensor.storage and tensor.storage.code_shares:
        charts.append(_codes(tensor.storage.code_shares))
    return charts + _channel_plots(tensor)


def histogram_plots(histograms: Histograms, *, to_limits: bool) -> list[Chart]:
    made_up = histograms.source == "synthetic"
    suffix = " (synthetic)" if made_up else ""
    charts = []
    if present := [side for side in (histograms.input, histograms.output) if side and side.counts.any()]:
        label = _value_label(histograms)
        whole = value_axis(label, *map(extent, present), histograms.range if histograms.range and to_limits else ())
        title = "Input and output" if len(present) == 2 else "Input" if histograms.input else "Output"
        guide = GUIDE["levels" if not histograms.input else "input" if histograms.range else "output"]
        if histograms.bulk:
            guide = GUIDE["stretched"]
        if made_up:
            guide = GUIDE["synthetic"] + ("" if histograms.output else " Here no output is finite.")
        charts.append(_values(title + suffix, guide, histograms, whole))
        low, high = extent(present[0], 0.005)
        if not histograms.bulk and 0 < high - low < (whole.high - whole.low) / 8:
            charts.append(_values("The middle 99%", GUIDE["output"], histograms, value_axis(label, (low, high))))
    if (error := histograms.error) and error.counts.any() and not has_sentinels(histograms):
        in_steps = histograms.error_unit == "step"
        label, least = ("output − input, in steps", (-0.5, 0.5)) if in_steps else ("output − input", ())
        guide = GUIDE["synthetic_error" if made_up else "error" if in_steps else "real_error"]
        charts.append(_single("Error" + suffix, guide, error, value_axis(label, extent(error), least), "violet"))
    return charts


def _value_label(histograms: Histograms) -> str:
    return "value" if histograms.unit == "real" else "value, in codes"


def _binned(histogram: Histogram, axis: Axis, fill: Ink | None, outline: Ink | None = None, label: str = "") -> Steps:
    heights = count_heights(histogram.rebin(axis.low, axis.high, _BINS))
    return Steps(axis.low + (axis.high - axis.low) * _BIN_EDGES, heights, fill, outline, label)


def _single(title: str, guide: str, histogram: Histogram, axis: Axis, ink: Ink) -> Chart:
    bars = _binned(histogram, axis, ink)
    return Chart(title, guide, axis, count_axis(np.asarray(bars.tops)), [bars])


def _values(title: str, guide: str, histograms: Histograms, axis: Axis) -> Chart:
    bars = []
    if histograms.input:
        bars.append(_binned(histograms.input, axis, "pale", label="input"))
    if histograms.output:
        bars.append(_binned(histograms.output, axis, None if histograms.input else "pale", "ink", "output"))
    limits: list[Limit] = []
    for limit, end in zip(histograms.range or (), (axis.low, axis.high), strict=False):
        if axis.low <= limit <= axis.high:
            limits.append(Limit(limit, end, "" if limits else "range"))
    return Chart(title, guide, axis, count_axis(*(np.asarray(each.tops) for each in bars)), [*bars, *limits])


def _codes(shares: tuple[float, ...]) -> Chart:
    percents = 100 * np.array(shares)
    x = Axis("code", 0, len(shares), [(0.5, "lowest"), (len(shares) - 0.5, "highest")])
    y = value_axis("% of weights", percents, (0,))._replace(low=0)
    return Chart("Use of the codes", GUIDE["storage"], x, y, [Steps(np.arange(len(shares) + 1), percents, "teal")])


def _channel_plots(tensor: TensorResult) -> list[Chart]:
    """The channels' extremes and SQNR or, where those were not measured, the parameter that varies among them."""
    channels = tensor.channels
    if channels and channels.minimum.size > 1:
        charts = [_channel_ranges(channels)]
        if channels.sqnr_db is not None:
            guide = f"Ideally: no channel far below the others. {HIGHEST_DB:g} dB stands for anything higher."
            charts.append(_by_channel("SQNR by channel", guide, np.minimum(channels.sqnr_db, HIGHEST_DB), "SQNR, dB"))
        return charts
    varying = [p for p in tensor.parameters if p.values is not None and p.count > 1 and p.name != "zero_point"]
    if not varying:
        return []
    shown = max(varying, key=lambda parameter: parameter.non_finite)
    label = shown.name.replace("_", " ")
    return [_by_channel("Parameters by channel", GUIDE["channels"], np.asarray(shown.values), label)]


def _groups(count: int) -> Array:
    """Where each drawn step starts. Where channels share a step it shows their extremes."""
    return np.arange(0, count, -(-count // _MOST_STEPS))


def _channel_ranges(channels: Channels) -> Chart:
    count = channels.minimum.size
    starts = _groups(count)
    low = np.fmin.reduceat(channels.minimum.astype(np.float64), starts)
    high = np.fmax.reduceat(channels.maximum.astype(np.float64), starts)
    label = "channel on the last axis" if channels.axis == -1 else f"channel on axis {channels.axis}"
    x = index_axis(label, 0, count - 1, is_wide=False)
    y = value_axis("lowest to highest", low, high, margin=0.05)
    low, high = np.clip(np.nan_to_num([low, high]), y.low, y.high)
    bars = Steps(np.append(starts, count) - 0.5, high, "pale", "blue", bottoms=low)
    return Chart("Values by channel", GUIDE["channels"], x, y, [bars])


def _by_channel(title: str, guide: str, values: Array, label: str) -> Chart:
    values = values.astype(np.float64).ravel()
    finite = np.where(np.isfinite(values), values, np.nan)
    starts = _groups(values.size)
    extremes = (np.fmin, np.fmax) if starts.size < values.size else (np.fmin,)
    marks: list[Mark] = [Dots(starts, extreme.reduceat(finite, starts), "blue") for extreme in extremes]
    y = value_axis(label, finite, margin=0.08)
    if (unplotted := np.flatnonzero(np.isnan(finite))).size:
        marked = unplotted[_groups(unplotted.size)]
        near_top = np.full(marked.size, y.high - 0.04 * (y.high - y.low))
        marks.append(Dots(marked, near_top, "error", "not finite", "cross"))
    return Chart(title, guide, index_axis("channel", 0, values.size - 1, is_wide=False), y, marks)
