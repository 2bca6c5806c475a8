"""Charts of a whole model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.axes import HIGHEST_DB, finite_span, padded
from qinspect.report.content.columns import impact_column
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.heat_map import HeatMap, heat_maps
from qinspect.report.content.impact import impact_heading, largest_impacts, loss_name
from qinspect.report.content.shortening import Shortener, shortened
from qinspect.report.content.tensor_facts import has_sentinels
from qinspect.report.plots.chart import Axis, Chart, Dots, Ink, Level, Mark, Shape, Steps, Tiles, fractions
from qinspect.report.plots.scales import bounded_db, index_axis, log_axis, round_values, sqnr_axis, value_axis
from qinspect.wording import decibels, percent, span

_MOST_PROJECTIONS = 24
_BAR_INKS: dict[str | None, Ink] = {"error": "error", "warning": "warning"}
_TROUBLE_DB = 20
"""Where GUIDE["sqnr"] says that trouble starts."""


class _Point(NamedTuple):
    tensor: TensorResult
    height: float
    note: str


def model_plots(inspection: Inspection) -> list[Chart]:
    """The whole model's charts for which something was measured, the most telling first."""
    tensors = sorted((t for t in inspection.tensors if t.role != "bias"), key=lambda tensor: tensor.depth)
    charts = [*map(_heat, heat_maps(inspection))]
    if any(tensor.local or (tensor.accumulated and tensor.role == "activation") for tensor in tensors):
        charts.append(_error(inspection, tensors))
    if any(tensor.local for tensor in tensors):
        charts.append(_lost(tensors))
    elif widths := _widths(tensors):
        y = log_axis("width of the range", [point.height for point in widths])
        marks = [*_by_role(widths), *_rings(widths)]
        charts.append(Chart("Ranges along the model", GUIDE["ranges"], _positions(tensors), y, marks))
    return charts


def impact_plots(inspection: Inspection) -> list[Chart]:
    """A bar for each of the largest impacts, if there are any. The HTML report lists those in a table of links."""
    leaders = largest_impacts(inspection)
    if not leaders:
        return []
    names = Shortener(tensor.title for tensor in inspection.tensors)
    ticks = [(row, f"{names.fit(each.tensor.title, 40)}  {percent(each.share)}") for row, each in enumerate(leaders)]
    shares = [each.share for each in leaders]
    x = value_axis(f"share of {loss_name(inspection)}", shares, (0,), show=lambda share: f"{100 * share:g}%")
    bars = [
        Steps([0, each.share], [row + 0.35], _BAR_INKS.get(each.tensor.severity, "blue"), bottoms=[row - 0.35])
        for row, each in enumerate(leaders)
    ]
    y = Axis("", len(leaders) - 0.5, -0.5, ticks)
    guide = impact_column(inspection).guide
    return [Chart(impact_heading(inspection), guide, x._replace(low=0), y, bars, 1.1 + 0.2 * len(leaders))]


def _positions(tensors: Sequence[TensorResult]) -> Axis:
    return index_axis("position in the model", tensors[0].depth, tensors[-1].depth)


def _dots(points: Sequence[_Point], label: str, ink: Ink, shape: Shape = "circle") -> list[Dots]:
    """The points as one mark, or as none if there are none."""
    if not points:
        return []
    tensors, heights, notes = zip(*points, strict=True)
    depths = [tensor.depth for tensor in tensors]
    return [Dots(depths, heights, ink, label, shape, tensors=[tensor.name for tensor in tensors], notes=notes)]


def _by_role(points: Sequence[_Point], prefix: str = "") -> list[Dots]:
    weights = [point for point in points if point.tensor.role == "weight"]
    activations = [point for point in points if point.tensor.role == "activation"]
    return [*_dots(weights, f"{prefix}weights", "muted", "square"), *_dots(activations, f"{prefix}activations", "blue")]


def _rings(points: Sequence[_Point]) -> list[Dots]:
    """Rings around the points of the tensors that have a finding."""
    warnings = _dots([point for point in points if point.tensor.severity == "warning"], "warning", "warning")
    errors = _dots([point for point in points if point.tensor.severity == "error"], "error", "error", "diamond")
    return [dots._replace(is_ring=True, tensors=(), notes=()) for dots in (*warnings, *errors)]


def _sqnr_points(figures: Sequence[tuple[TensorResult, float]], kind: str) -> list[_Point]:
    heights = bounded_db([sqnr_db for _, sqnr_db in figures]).tolist()
    return [
        _Point(tensor, height, f"{kind} SQNR {decibels(sqnr_db)}")
        for (tensor, sqnr_db), height in zip(figures, heights, strict=True)
    ]


def _error(inspection: Inspection, tensors: Sequence[TensorResult]) -> Chart:
    local = _sqnr_points([(t, t.local.sqnr_db) for t in tensors if t.local], "local")
    activations = [tensor for tensor in tensors if tensor.role == "activation" and not has_sentinels(tensor.histograms)]
    figures = [(t, t.accumulated.sqnr_db) for t in activations if t.accumulated]
    # An exact tensor after inexact ones lies on a side branch, as a mask does, and would put a spike in the line.
    exact_start = list(takewhile(lambda pair: pair[1] == math.inf, figures))
    total = _sqnr_points([*exact_start, *(pair for pair in figures if pair[1] != math.inf)], "accumulated")
    guide = GUIDE["weight_sqnr"] if inspection.is_checkpoint else f"{GUIDE['sqnr']} {GUIDE['local']}"
    if total:
        guide += f" {GUIDE['accumulated']}"
    if any(point.tensor.severity == "error" and point.height == HIGHEST_DB for point in local):
        guide += " A broken tensor can score high, when a few huge values carry nearly all the signal."
    line = [dots._replace(is_joined=True) for dots in _dots(total, "accumulated", "violet")]
    marks: list[Mark] = [Level(_TROUBLE_DB), *line, *_by_role(local, "local: "), *_rings(local or total)]
    y = sqnr_axis("SQNR, dB (higher is better)", [point.height for point in (*local, *total)], (_TROUBLE_DB,))
    return Chart("Error along the model", guide, _positions(tensors), y, marks, 2.7)


def _lost(tensors: Sequence[TensorResult]) -> Chart:
    def point(tensor: TensorResult, share: float, fate: str) -> _Point:
        return _Point(tensor, 100 * share, f"{percent(share)} {fate}")

    zeroed = [point(t, t.local.zeroed, "zeroed") for t in tensors if t.local]
    clipped = [point(t, t.local.clipped, "clipped") for t in tensors if t.local and t.local.clipped is not None]
    larger = [point(t, max(t.local.zeroed, t.local.clipped or 0), "lost") for t in tensors if t.local]
    marks = [*_dots(clipped, "clipped", "teal", "triangle"), *_dots(zeroed, "zeroed", "blue"), *_rings(larger)]
    guide = f"{GUIDE['clipped']} {GUIDE['zeroed']}" if clipped else GUIDE["zeroed"]
    y = value_axis("% of values", [point.height for point in larger], (0, 1), margin=0.08)
    return Chart("Values lost along the model", guide, _positions(tensors), y, marks)


def _widths(tensors: Sequence[TensorResult]) -> list[_Point]:
    return [
        _Point(tensor, math.log10(width), f"range {span(*tensor.range)}")
        for tensor in tensors
        if tensor.range and 0 < (width := abs(tensor.range[1] - tensor.range[0])) < math.inf
    ]


def _heat(heat: HeatMap) -> Chart:
    projections = heat.projections[:_MOST_PROJECTIONS]
    columns = {layer: column for column, layer in enumerate(heat.layers)}
    rows = {projection: row for row, projection in enumerate(projections)}
    cells = {(columns[layer], rows[name]): cell for (layer, name), cell in heat.cells.items() if name in rows}
    x, y = np.array(list(cells)).T
    values, tensors = zip(*cells.values(), strict=True)
    key, to_key = _share_key(heat, values) if heat.holds_shares else _figure_key(heat, values)
    notes = [
        heat.describe(value) if heat.holds_shares else f"{heat.metric}: {heat.describe(value)}" for value in values
    ]
    shades = np.nan_to_num(fractions(to_key(values), key))
    marks: list[Mark] = [Tiles(x, y, shades, [tensor.name for tensor in tensors], notes)]
    if (is_broken := np.array([tensor.severity == "error" for tensor in tensors])).any():
        marks.append(Dots(x[is_broken], y[is_broken], "error", "error", "cross", is_ring=True))
    hidden = len(heat.projections) - len(projections)
    label = f"layer ({hidden:,} more projections are not shown)" if hidden else "layer"
    numbered = [(column, str(layer)) for layer, column in columns.items()]
    layers = Axis(label, -0.5, len(columns) - 0.5, numbered[:: -(-len(columns) // 20)])
    names = Axis("", len(rows) - 0.5, -0.5, [(row, shortened(name, 24)) for name, row in rows.items()])
    title = "Share of the KL, by layer and projection" if heat.holds_shares else "Layer by projection"
    return Chart(title, heat.guide, layers, names, marks, 1.2 + 0.21 * len(rows), key)


_Key = tuple[Axis, Callable[[Sequence[float]], np.ndarray]]
"""A colour key, and the function that gives figures' values on it."""


def _share_key(heat: HeatMap, shares: Sequence[float]) -> _Key:
    """The colour key of a map of shares.

    It holds square roots, since one large share would leave the rest one colour. The largest is darkest.
    """
    largest = finite_span(tuple(shares))[1] or 1.0
    ticks = [(math.sqrt(share), f"{100 * share:g}%") for share in round_values(0, largest, 4)]
    return Axis(heat.metric, math.sqrt(largest), 0, ticks), lambda values: np.sqrt(np.maximum(values, 0))


def _figure_key(heat: HeatMap, figures: Sequence[float]) -> _Key:
    low, high = padded(*finite_span(bounded_db(figures)), resolution=0.01)
    ticks = [(value, f"{value:g}") for value in round_values(low, high)]
    return Axis(heat.metric, low, high, ticks), bounded_db
