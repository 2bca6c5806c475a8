"""Charts of a checkpoint's run on text."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from qinspect.model.language import RoundedActivation, TextRun
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.language import KINDS, clipped
from qinspect.report.plots.chart import Axis, Chart, Dots, Ink, Shape
from qinspect.report.plots.scales import bounded_db, index_axis, log_axis, sqnr_axis, value_axis
from qinspect.report.plots.tensor_plots import histogram_plots
from qinspect.wording import decibels, percent

_INKS: tuple[Ink, ...] = ("blue", "violet", "teal")
_SHAPES: tuple[Shape, ...] = ("circle", "triangle", "square")


def stream_plots(run: TextRun) -> list[Chart]:
    charts = []
    if any(block.accumulated for block in run.blocks):
        charts.append(_error(run))
    if any(np.isfinite(outlier.ratio) for block in run.blocks for outlier in block.outliers):
        charts.append(_outliers(run))
    return charts


def clipping_plots(run: TextRun) -> list[Chart]:
    """The clipping of all the stored scales, if any of them clips."""
    placed = [activation for activation in run.activations if activation.block is not None]
    if not any(map(clipped, placed)):
        return []
    marks = []
    for (kind, label), ink, shape in zip(KINDS.items(), _INKS, _SHAPES, strict=True):
        if scales := [each for each in placed if each.kind == kind]:
            blocks = [each.block or 0 for each in scales]
            percents = [100 * clipped(each) for each in scales]
            notes = [f"{percent(clipped(each))} clipped" for each in scales]
            marks.append(Dots(blocks, percents, ink, label, shape, tensors=[each.name for each in scales], notes=notes))
    places = [each.block or 0 for each in placed]
    y = value_axis("% of values", *(dots.y for dots in marks), (0,), margin=0.08)
    return [Chart("Clipping by block", GUIDE["clipped"], index_axis("block", min(places), max(places)), y, marks, 2.1)]


def scale_plots(activation: RoundedActivation) -> list[Chart]:
    return histogram_plots(activation.histograms, to_limits=True) if activation.histograms else []


def _error(run: TextRun) -> Chart:
    figures = {block.block: block.accumulated.sqnr_db for block in run.blocks if block.accumulated}
    notes = [f"{decibels(sqnr_db)} after block {block}" for block, sqnr_db in figures.items()]
    line = Dots(list(figures), bounded_db(list(figures.values())), "violet", is_joined=True, notes=notes)
    y = sqnr_axis("SQNR, dB", line.y)
    return Chart("Error of the residual stream", GUIDE["stream"], _block_axis(run), y, [line], 2.0)


def _outliers(run: TextRun) -> Chart:
    """A line for each channel. The few that reach highest are named."""
    ratios: dict[int, list[float]] = defaultdict(lambda: [np.nan] * len(run.blocks))
    for index, block in enumerate(run.blocks):
        for outlier in block.outliers:
            if np.isfinite(outlier.ratio):
                ratios[outlier.channel][index] = outlier.ratio
    blocks = [block.block for block in run.blocks]
    marks = []
    for place, channel in enumerate(sorted(ratios, key=lambda channel: -np.nanmax(ratios[channel]))):
        notes = [f"channel {channel}: {ratio:,.0f} times the median" for ratio in ratios[channel]]
        dots = Dots(blocks, np.log10(ratios[channel]), "muted", "others" if place == len(_INKS) else "", notes=notes)
        if place < len(_INKS):
            dots = dots._replace(ink=_INKS[place], label=f"channel {channel}", is_joined=True)
        marks.append(dots)
    y = log_axis("peak over median", np.append(marks[0].y, 0), lambda ratio: f"{ratio:,.0f}×")
    return Chart("Its outlier channels", GUIDE["outliers"], _block_axis(run), y, marks, 2.1)


def _block_axis(run: TextRun) -> Axis:
    return index_axis("block", run.blocks[0].block, run.blocks[-1].block)
