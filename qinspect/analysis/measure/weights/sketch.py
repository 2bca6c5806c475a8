"""A weight's sketch for what-if, drawn with all its values at hand.

An activation's sketch is drawn as the values stream by, and knows nothing of channels. But a weight's rounding error
comes mostly from its widest channels, and its clipping error from the largest few values of each channel. So those
are drawn more often, and weigh less.
"""

from __future__ import annotations

import numpy as np

from qinspect.analysis.study.matching import scattered
from qinspect.model.measurements import Channels
from qinspect_kernels.number_types import Array
from qinspect_kernels.sketch import Sketch

_POINTS = 4096
"""For the body, and again for the tail."""
_TAIL_SHARE = 0.01
"""The tail is the largest values of each channel, and those of the whole tensor."""


@np.errstate(all="ignore")
def weight_sketch(values: Array, channels: Channels) -> Sketch:
    """Exact, if there are few values. NaN and Inf are left out."""
    axis = channels.axis % values.ndim
    if values.flags.f_contiguous:
        values, axis = values.T, values.ndim - 1 - axis
    cube = values.reshape(int(np.prod(values.shape[:axis])), values.shape[axis], -1)
    if cube.size <= 2 * _POINTS:
        places, weights = np.arange(cube.size), np.ones(cube.size)
    else:
        places, weights = _drawn(cube, np.nan_to_num(np.maximum(-channels.minimum, channels.maximum), neginf=0))
    # The extremes are already counted, so they weigh next to nothing.
    ends = [np.argmin(channels.minimum), np.argmax(channels.maximum)]
    points = np.append(cube.take(places), [channels.minimum[ends[0]], channels.maximum[ends[1]]]).astype(np.float32)
    order = np.argsort(points)
    order = order[np.isfinite(points[order])]
    weights, owners = np.append(weights, [1e-6, 1e-6]), np.append(_channels_of(places, cube), ends)
    return Sketch(points[order], weights[order], owners[order].astype(np.int32))


def _channels_of(places: Array, cube: Array) -> Array:
    return places // cube.shape[2] % cube.shape[1]


def _drawn(cube: Array, reach: Array) -> tuple[Array, Array]:
    """Flat indices into [before, channels, after], and how many values each stands for."""
    before, count, after = cube.shape
    odds = _mixed(np.ones(count), np.square(reach, dtype=np.float64))
    channels = _spread_over(odds * _POINTS)
    outer, inner = np.divmod((scattered(channels.size) * before * after).astype(np.intp), after)
    body, body_weights = (outer * count + channels) * after + inner, before * after / (odds[channels] * _POINTS)

    sizes = np.abs(cube.take(body))
    in_own_channel = reach * np.quantile(np.nan_to_num(sizes / reach[channels]), 1 - _TAIL_SHARE)
    overall = np.quantile(np.nan_to_num(sizes), 1 - _TAIL_SHARE, weights=body_weights, method="inverted_cdf")
    edge = np.minimum(in_own_channel, overall).astype(np.float32)
    in_body = sizes <= edge[channels]
    tail = np.flatnonzero(np.abs(cube) > edge[:, None])
    sizes = np.nan_to_num(np.abs(cube.take(tail), dtype=np.float64), posinf=0)
    squares, shares = np.square(sizes), np.nan_to_num(np.square(sizes / reach[_channels_of(tail, cube)]))
    chances = np.minimum(_mixed(squares, squares * shares * shares, np.square(squares * squares)) * _POINTS, 1)
    chosen = _spread_over(chances)
    return np.append(body[in_body], tail[chosen]), np.append(body_weights[in_body], 1 / chances[chosen])


def _mixed(*interests: Array) -> Array:
    """Odds that serve each of the interests equally."""
    return np.mean([interest / (interest.sum() or 1) for interest in interests], axis=0)


def _spread_over(expected: Array) -> Array:
    """Indices, each of which comes as near to its expected number of times as it can."""
    totals = np.cumsum(expected)
    return np.searchsorted(totals, np.arange(0.5, totals.max(initial=0)))
