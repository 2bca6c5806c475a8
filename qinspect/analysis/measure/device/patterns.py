"""Says where a tensor's errors lie, when no cause reproduces them."""

from __future__ import annotations

import numpy as np

from qinspect.analysis.measure.device.steps import MOST_STEPS, Difference
from qinspect.analysis.measure.device.stretches import Stretch
from qinspect.analysis.measure.device.suspicions import reals_in
from qinspect.model.graph import Graph
from qinspect.wording import listed, number, percent
from qinspect_kernels.number_types import Array

_NEARLY_ALL = 0.95
_FEWEST_ERRORS = 16
"""Fewer fall in some channel or on some border by chance."""
_WIDEST_BORDER = 3
_LARGE = 0.8
"""The quantile from which a value counts as large."""
_LINE_EXPLAINS = 0.9
"""The share of the squared error that a gain and an offset must account for."""


@np.errstate(all="ignore")
def describe_errors(
    graph: Graph, stretch: Stretch, found: Difference, allowed: int, got: Array, expected: Array
) -> tuple[str, tuple[int, ...]]:
    """A clause on where the differences beyond `allowed` steps lie, and the channels that they keep to, if they do."""
    end = stretch.end
    places = found.beyond(min(allowed, found.largest // 2)).places
    device, model = (reals_in({end.key: each.reshape(found.shape)}, end).ravel() for each in (got, expected))
    if not np.isfinite(device[places]).all() and found.largest >= MOST_STEPS:
        return f"{percent(float(np.mean(~np.isfinite(device))))} of the device's values are NaN or infinite", ()
    if device.min() == device.max():
        return f"every value on the device is {number(device[0])}", ()
    if len(places) < _FEWEST_ERRORS or not found.shape:
        return f"{len(places):,} of a batch's {found.size:,} values differ most, too few to show a pattern", ()

    sizes = np.abs(model)
    least = float(np.quantile(sizes[places], 1 - _NEARLY_ALL))
    if least > np.quantile(sizes[sizes > 0] if sizes.any() else sizes, _LARGE):
        return f"only large values are wrong, from about {number(least)}", ()

    indices = np.unravel_index(places, found.shape)
    axis = channel_axis_of(graph, len(found.shape))
    channels = _few_channels(indices[axis], found.shape[axis])
    clauses = [
        f"the errors lie in {len(channels)} of {found.shape[axis]} channels ({listed(channels)})" if channels else "",
        _on_the_borders(indices, found.shape, axis),
        _as_a_line(device, model),
    ]
    spread = f"the errors are spread over {percent(len(places) / found.size)} of the values, with no pattern"
    return ", and ".join(filter(None, clauses)) or spread, channels


def channel_axis_of(graph: Graph, rank: int) -> int:
    window = next((each.window for each in graph.layers if each.window and len(each.window.strides) + 2 == rank), None)
    return 1 if window and not window.channels_last else rank - 1


def _few_channels(channels: Array, count: int) -> tuple[int, ...]:
    """The channels with errors, worst first. Empty unless they are under half of all, and each has several."""
    errors = np.bincount(channels, minlength=count)
    hit = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
    return tuple(hit.tolist()) if 2 * len(hit) <= count and len(channels) >= 4 * len(hit) else ()


def _on_the_borders(indices: tuple[Array, ...], shape: tuple[int, ...], channel_axis: int) -> str:
    axes = [axis for axis in range(1, len(shape)) if axis != channel_axis and shape[axis] > 1]
    for width in range(1, _WIDEST_BORDER + 1) if axes else ():
        at_edge = np.any([(indices[axis] < width) | (indices[axis] >= shape[axis] - width) for axis in axes], axis=0)
        inner_share = np.prod([max(shape[axis] - 2 * width, 0) / shape[axis] for axis in axes])
        if at_edge.mean() >= _NEARLY_ALL and inner_share >= 0.25:
            return "the errors lie on the borders, as when padding differs"
    return ""


def _as_a_line(device: Array, model: Array) -> str:
    unclamped = (device > device.min()) & (device < device.max()) & (model > model.min()) & (model < model.max())
    x = model[unclamped].astype(np.float64)
    y = device[unclamped].astype(np.float64)
    if len(x) < _FEWEST_ERRORS or not x.var():
        return ""
    gain, offset = np.polyfit(x, y, 1)
    explained = 1 - np.mean(np.square(y - gain * x - offset)) / np.mean(np.square(y - x))
    if explained < _LINE_EXPLAINS or abs(np.corrcoef(x, y)[0, 1]) < _LINE_EXPLAINS:
        return ""
    shift = f"{'plus' if offset > 0 else 'less'} {abs(offset):.2g}"
    return f"the device's values are about {gain:.3g} times the model's, {shift}"
