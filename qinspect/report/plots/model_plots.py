"""Plots of a whole model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import FuncFormatter, MaxNLocator

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.axes import HIGHEST_DB, LOWEST_DB
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.heat_map import HeatMap, heat_maps
from qinspect.report.content.order import has_kl_shares
from qinspect.report.content.shortening import Shortener, shortened
from qinspect.report.plots.figures import (
    BLUE,
    GREY,
    MANY_POINTS,
    MUTED,
    SEVERITY_COLOURS,
    TEAL,
    VIOLET,
    Plot,
    add_legend,
    drawable,
    whole_ticks,
)

_MOST_IMPACTS = 10
_MOST_PROJECTIONS = 24

Points = Sequence[tuple[TensorResult, float]]


def model_plots(inspection: Inspection) -> list[Plot]:
    """The whole model's plots for which something was measured, the most telling first."""
    tensors = sorted((t for t in inspection.tensors if t.role != "bias"), key=lambda tensor: tensor.depth)
    plots = []
    for heat in heat_maps(inspection):
        left = 0.3 + 0.07 * min(max(map(len, heat.projections)), 24)
        height = 1.2 + 0.21 * min(len(heat.projections), _MOST_PROJECTIONS)
        title = "Share of the KL, by layer and projection" if heat.holds_shares else "Layer by projection"
        plots.append(Plot(title, heat.guide, partial(_heat, heat), height, left, 0.95))
    if any(tensor.local or tensor.accumulated for tensor in tensors):
        guide = GUIDE["weight_sqnr"] if inspection.is_checkpoint else f"{GUIDE['sqnr']} {GUIDE['local']}"
        if any(tensor.accumulated for tensor in tensors):
            guide += f" {GUIDE['accumulated']}"
        if any(t.severity == "error" and t.local and t.local.sqnr_db > HIGHEST_DB for t in tensors):
            guide += " A broken tensor can score high, when a few huge values carry nearly all the signal."
        plots.append(Plot("Error along the model", guide, partial(_error, tensors), 2.7))
    if any(tensor.local for tensor in tensors):
        plots.append(
            Plot("Values lost along the model", f"{GUIDE['clipped']} {GUIDE['zeroed']}", partial(_lost, tensors))
        )
    elif any(0 < _width(tensor) < np.inf for tensor in tensors):
        guide = (
            "Ideally: neighbours have ranges of similar size. One far from the rest was set by an outlier or a mask."
        )
        plots.append(Plot("Ranges along the model", guide, partial(_ranges, tensors)))
    ranked = sorted((t for t in inspection.tensors if t.impact), key=lambda t: -(t.impact or 0))[:_MOST_IMPACTS]
    if ranked:
        plots.insert(int(bool(plots)) if has_kl_shares(inspection) else len(plots), _impact_plot(inspection, ranked))
    return plots


def _impact_plot(inspection: Inspection, ranked: Sequence[TensorResult]) -> Plot:
    are_shares = has_kl_shares(inspection)
    if are_shares:
        title = "The weights that matter most"
    else:
        is_estimated = inspection.ranking is not None and inspection.ranking.estimated
        title = f"Impact on the outputs{' (estimated)' if is_estimated else ''}"
    draw = partial(_impacts, ranked, Shortener(tensor.name for tensor in inspection.tensors), are_shares)
    return Plot(title, GUIDE["kl_share" if are_shares else "impact"], draw, 1 + 0.2 * len(ranked), 3.1, top=0.3)


def _dots(axes: Axes, points: Points, label: str, colour: str, marker: str = "o", line: str = "") -> None:
    if points:
        depths = [tensor.depth for tensor, _ in points]
        values = [value for _, value in points]
        size = 4.5 if max(depths) < 80 else 2.5
        many = len(points) > MANY_POINTS
        axes.plot(depths, values, marker + line, color=colour, ms=size, mew=0, lw=1.2, label=label, rasterized=many)


def _by_role(axes: Axes, points: Points, prefix: str = "") -> None:
    _dots(axes, [point for point in points if point[0].role == "weight"], f"{prefix}weights", MUTED, "s")
    _dots(axes, [point for point in points if point[0].role == "activation"], f"{prefix}activations", BLUE)


def _finish(axes: Axes, points: Points, label: str) -> None:
    """Ring the points of tensors that have a finding, and label the axes."""
    for severity, marker in (("warning", "o"), ("error", "D")):
        if flagged := [(tensor.depth, value) for tensor, value in points if tensor.severity == severity]:
            ring = {
                "mfc": "none",
                "mec": SEVERITY_COLOURS[severity],
                "ms": 6.5,
                "rasterized": len(flagged) > MANY_POINTS,
            }
            axes.plot(*zip(*flagged, strict=True), marker, label=severity, **ring)  # type: ignore[arg-type]
    axes.set(xlabel="position in the model", ylabel=label)
    axes.margins(0.02, 0.08)
    whole_ticks(axes)
    add_legend(axes)


def _error(tensors: Sequence[TensorResult], axes: Axes) -> None:
    def bounded(sqnr_db: float) -> float:
        return LOWEST_DB if np.isnan(sqnr_db) else min(max(sqnr_db, LOWEST_DB), HIGHEST_DB)

    local = [(tensor, bounded(tensor.local.sqnr_db)) for tensor in tensors if tensor.local]
    total = [(t, bounded(t.accumulated.sqnr_db)) for t in tensors if t.accumulated and t.role == "activation"]
    axes.axhline(20, color=GREY, lw=0.8, ls=(0, (4, 3)))
    _dots(axes, total, "accumulated", VIOLET, ".", "-")
    _by_role(axes, local, "local: ")
    _finish(axes, local or total, "SQNR, dB (higher is better)")
    ends = {LOWEST_DB: "≤", HIGHEST_DB: "≥"}
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, position: f"{ends.get(value, '')}{value:g}"))


def _lost(tensors: Sequence[TensorResult], axes: Axes) -> None:
    zeroed = [(tensor, 100 * tensor.local.zeroed) for tensor in tensors if tensor.local]
    clipped = [(t, 100 * t.local.clipped) for t in tensors if t.local and t.local.clipped is not None]
    _dots(axes, clipped, "clipped", TEAL, "^")
    _dots(axes, zeroed, "zeroed", BLUE)
    larger = [(t, 100 * max(t.local.zeroed, t.local.clipped or 0)) for t in tensors if t.local]
    _finish(axes, larger, "% of values")


def _width(tensor: TensorResult) -> float:
    return abs(tensor.range[1] - tensor.range[0]) if tensor.range else 0.0


def _ranges(tensors: Sequence[TensorResult], axes: Axes) -> None:
    points = [(tensor, float(np.log10(_width(tensor)))) for tensor in tensors if 0 < _width(tensor) < np.inf]
    _by_role(axes, points)
    _finish(axes, points, "width of the range")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda exponent, position: f"{10**exponent:.3g}"))


def _percent_tick(share: float, position: float) -> str:
    return f"{100 * share:g}%"


def _impacts(ranked: Sequence[TensorResult], names: Shortener, are_shares: bool, axes: Axes) -> None:
    colours = [SEVERITY_COLOURS.get(tensor.severity or "", BLUE) for tensor in ranked]
    axes.barh(range(len(ranked)), [tensor.impact or 0 for tensor in ranked], 0.7, color=colours)
    labels = [names.fit(drawable(tensor.name), 44) for tensor in ranked]
    axes.set_yticks(range(len(ranked)), labels, family="monospace", size=7.5)
    axes.invert_yaxis()
    axes.grid(False)
    axes.set_xlabel("share of the KL" if are_shares else "impact (larger is worse)")
    if are_shares:
        axes.xaxis.set_major_formatter(_percent_tick)


def _heat(heat: HeatMap, axes: Axes) -> None:
    projections = heat.projections[:_MOST_PROJECTIONS]
    values = np.full((len(projections), len(heat.layers)), np.nan)
    flagged = []
    for column, layer in enumerate(heat.layers):
        for row, projection in enumerate(projections):
            if cell := heat.cells.get((layer, projection)):
                values[row, column] = min(cell[0], HIGHEST_DB)
                if cell[1].severity == "error":
                    flagged.append((column, row))
    colours = matplotlib.colormaps["viridis_r" if heat.holds_shares else "viridis"].with_extremes(bad="#f1f2f5")
    norm = PowerNorm(0.5, vmin=0) if heat.holds_shares else None  # one large share would leave the rest one colour
    edges = np.arange(len(heat.layers) + 1) - 0.5, np.arange(len(projections) + 1) - 0.5
    is_large = values.size > MANY_POINTS
    mesh = axes.pcolormesh(*edges, values, cmap=colours, norm=norm, ec="white", lw=0.4, rasterized=is_large)
    if flagged:
        axes.plot(*zip(*flagged, strict=True), "X", color=SEVERITY_COLOURS["error"], mec="white", ms=8, label="error")
        add_legend(axes)
    step = -(-len(heat.layers) // 20)
    axes.set_xticks(range(0, len(heat.layers), step), map(str, heat.layers[::step]))
    axes.set_yticks(range(len(projections)), [shortened(drawable(name), 24) for name in projections])
    hidden = len(heat.projections) - len(projections)
    axes.set(xlabel=f"layer ({hidden:,} more projections are not shown)" if hidden else "layer")
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.02, 0, 0.02, 1)), label=heat.metric)
    bar.outline.set_visible(False)
    if heat.holds_shares:
        bar.locator = MaxNLocator(4, steps=[1, 2, 5, 10])
        bar.formatter = FuncFormatter(_percent_tick)
