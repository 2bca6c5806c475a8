"""Plots of how far a device's tensors are from what the model computes."""

from __future__ import annotations

from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from qinspect.model.device import DeviceDifference
from qinspect.model.inspection import Inspection
from qinspect.report.content.device import DeviceRow, bin_labels, device_rows
from qinspect.report.content.guide import GUIDE
from qinspect.report.plots.figures import (
    BLUE,
    GREY,
    MANY_POINTS,
    SEVERITY_COLOURS,
    VIOLET,
    Plot,
    add_legend,
    whole_ticks,
)

_RAREST_SHARE = 1e-5
_POSITION = "compared tensor, in the order of computing"


def device_plots(inspection: Inspection) -> list[Plot]:
    rows = device_rows(inspection)
    if not any(row.found.max_steps for row in rows):
        return []
    return [
        Plot("Steps of difference along the model", GUIDE["device"], partial(_along_the_model, rows)),
        Plot("Each tensor's differences", GUIDE["device_map"], partial(_histograms, rows), 2.6, right=0.95),
    ]


def difference_plot(found: DeviceDifference) -> Plot:
    return Plot("Difference on the device", GUIDE["device_steps"], partial(_histogram, found))


def _along_the_model(rows: list[DeviceRow], axes: Axes) -> None:
    allowed = [row.found.allowed_steps for row in rows]
    edges = np.arange(len(rows) + 1) - 0.5
    axes.stairs(allowed, edges, fill=True, color=GREY, alpha=0.25, label="rounding explains")
    kinds = (
        ("within rounding", ("exact", "rounding"), BLUE, "o"),
        ("not its own fault", ("inherited", "cpu"), SEVERITY_COLOURS["warning"], "s"),
        ("wrong", ("wrong",), SEVERITY_COLOURS["error"], "D"),
    )
    for label, verdicts, colour, marker in kinds:
        points = [(index, row.found.max_steps) for index, row in enumerate(rows) if row.found.verdict in verdicts]
        if points:
            x, y = zip(*points, strict=True)
            axes.plot(x, y, marker, color=colour, ms=4.5, mew=0, label=label, rasterized=len(x) > MANY_POINTS)
    top = max(*allowed, *(row.found.max_steps for row in rows))
    axes.set_yscale("symlog", linthresh=2)
    ticks = [tick for tick in (0, 1, 2, *(4**power for power in range(1, 9))) if tick <= 1.5 * top]
    axes.set_yticks(ticks, map(str, ticks))
    axes.set(xlabel=_POSITION, ylabel="largest difference, steps", ylim=(-0.25, 1.5 * top), xlim=edges[[0, -1]])
    whole_ticks(axes)
    add_legend(axes)


def _histograms(rows: list[DeviceRow], axes: Axes) -> None:
    """Each column is one tensor's histogram. They are all centred on 0, and have the same bins as far as they reach."""
    widest = max((row.found.histogram for row in rows), key=lambda histogram: histogram.counts.size)
    bins = widest.counts.size
    counts = np.array(
        [np.pad(each.counts, (bins - each.counts.size) // 2) for each in (r.found.histogram for r in rows)]
    )
    shares = np.ma.masked_equal(counts / counts.sum(1, keepdims=True), 0).clip(_RAREST_SHARE)
    edges = np.arange(len(rows) + 1) - 0.5, np.arange(bins + 1) - 0.5
    colours = matplotlib.colormaps["viridis_r"]
    norm = LogNorm(_RAREST_SHARE, 1)
    mesh = axes.pcolormesh(*edges, shares.T, cmap=colours, norm=norm, rasterized=shares.size > MANY_POINTS)
    axes.set_yticks(*_ticks(bin_labels(widest), 3))
    axes.set(xlabel=_POSITION, ylabel="device − model, steps")
    axes.grid(False)
    whole_ticks(axes)
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.02, 0, 0.02, 1)), label="share of the values")
    bar.set_ticks([1e-4, 1e-2, 1], labels=["0.01%", "1%", "100%"])
    bar.minorticks_off()
    bar.outline.set_visible(False)


def _histogram(found: DeviceDifference, axes: Axes) -> None:
    counts = found.histogram.counts
    axes.bar(range(counts.size), 100 * counts / counts.sum(), 0.85, color=VIOLET, alpha=0.75, log=True)
    axes.set_xticks(*_ticks(bin_labels(found.histogram), 2))
    axes.yaxis.set_major_formatter(lambda value, position: f"{value:g}")
    axes.minorticks_off()
    axes.set(xlabel="device − model, in steps", ylabel="% of values (log scale)")


def _ticks(labels: list[str], each_side: int) -> tuple[list[int], list[str]]:
    middle = len(labels) // 2
    places = sorted({middle + round(middle * side / each_side) for side in range(-each_side, each_side + 1)})
    return places, [labels[place] for place in places]
