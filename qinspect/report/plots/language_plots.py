"""Plots of a checkpoint's run on text."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from qinspect.model.language import RoundedActivation, TextRun
from qinspect.report.content.axes import HIGHEST_DB, LOWEST_DB
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.language import KINDS, clipped
from qinspect.report.plots.figures import BLUE, GREY, TEAL, VIOLET, Plot, add_legend, whole_ticks
from qinspect.report.plots.tensor_plots import histogram_plots

_COLOURS = (BLUE, VIOLET, TEAL)


def stream_plots(run: TextRun) -> list[Plot]:
    plots = []
    if any(block.accumulated for block in run.blocks):
        plots.append(Plot("Error of the residual stream", GUIDE["stream"], partial(_error, run), 2.0, top=0.3))
    if any(np.isfinite(outlier.ratio) for block in run.blocks for outlier in block.outliers):
        plots.append(Plot("Its outlier channels", GUIDE["outliers"], partial(_outliers, run), 2.1))
    return plots


def clipping_plots(run: TextRun) -> list[Plot]:
    """The clipping of all the stored scales, if any of them clips."""
    placed = [activation for activation in run.activations if activation.block is not None]
    if not any(map(clipped, placed)):
        return []
    return [Plot("Clipping by block", GUIDE["clipped"], partial(_clipping, placed), 2.1)]


def scale_plots(activation: RoundedActivation) -> list[Plot]:
    return histogram_plots(activation.histograms, to_limits=True) if activation.histograms else []


def _error(run: TextRun, axes: Axes) -> None:
    blocks, figures = zip(*((b.block, b.accumulated.sqnr_db) for b in run.blocks if b.accumulated), strict=True)
    bounded = np.clip(np.nan_to_num(figures, nan=LOWEST_DB), LOWEST_DB, HIGHEST_DB)
    axes.plot(blocks, bounded, "o-", color=VIOLET, ms=4, mew=0, lw=1.2)
    axes.set_ylabel("SQNR, dB")
    axes.margins(y=0.15)
    _block_axis(run.blocks[0].block, run.blocks[-1].block, axes)


def _outliers(run: TextRun, axes: Axes) -> None:
    """A line for each channel. The few that reach highest are named."""
    ratios: dict[int, list[float]] = defaultdict(lambda: [np.nan] * len(run.blocks))
    for index, block in enumerate(run.blocks):
        for outlier in block.outliers:
            if np.isfinite(outlier.ratio):
                ratios[outlier.channel][index] = outlier.ratio
    blocks = [block.block for block in run.blocks]
    channels = sorted(ratios, key=lambda channel: -np.nanmax(ratios[channel]))
    for channel, colour in zip(channels, _COLOURS, strict=False):
        axes.plot(
            blocks, ratios[channel], "o-", color=colour, ms=4, mew=0, lw=1.2, label=f"channel {channel}", zorder=3
        )
    for index, channel in enumerate(channels[len(_COLOURS) :]):
        axes.plot(blocks, ratios[channel], ".", color=GREY, ms=4, mew=0, label=None if index else "others")
    axes.set_yscale("log")
    axes.set_ylim(bottom=1)
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(lambda value, position: f"{value:,.0f}×")
    axes.set_ylabel("peak over median")
    _block_axis(blocks[0], blocks[-1], axes)
    add_legend(axes)


def _clipping(activations: list[RoundedActivation], axes: Axes) -> None:
    for (kind, label), colour, marker in zip(KINDS.items(), _COLOURS, "o^s", strict=True):
        if points := [(each.block, 100 * clipped(each)) for each in activations if each.kind == kind]:
            blocks, percents = zip(*points, strict=True)
            axes.plot(blocks, percents, marker, color=colour, ms=4.5, mew=0, label=label)
    axes.set_ylabel("% of values")
    places = [each.block or 0 for each in activations]
    _block_axis(min(places), max(places), axes)
    add_legend(axes)


def _block_axis(first: int, last: int, axes: Axes) -> None:
    axes.set(xlabel="block", xlim=(first - 0.5, last + 0.5))
    whole_ticks(axes)
