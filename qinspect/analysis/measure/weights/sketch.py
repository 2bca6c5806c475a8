"""A weight's sketch for what-if, drawn with all its values at hand.

An activation's sketch is drawn as the values stream by, and knows nothing of channels. But a weight's rounding error
comes mostly from its widest channels, and its clipping error from the largest few values of each channel. So those
are drawn more often, and weigh less.
"""

from __future__ import annotations

import numpy as np

from qinspect.model.measurements import Channels
from qinspect_kernels.number_types import Array
from qinspect_kernels.sketch import Sketch

_POINTS = 4096
"""How many points are drawn from the body of the values, and as many again from the tail."""
_TAIL_SHARE = 0.01
"""The tail is the largest values of each channel, and those of the whole tensor."""


@np.errstate(all="ignore")
def weight_sketch(values: Array, channels: Channels) -> Sketch:
    """Weighted points that stand for the weight's finite values. A small weight keeps every value."""
    axis = channels.axis % values.ndim
    if values.flags.f_contiguous:
        values, axis = values.T, values.ndim - 1 - axis
    cube = values.reshape(int(np.prod(values.shape[:axis])), values.shape[axis], -1)
    if cube.size <= 2 * _POINTS:
        places = np.arange(cube.size)
        weights = np.ones(cube.size)
    else:
        places, weights = _draw_points(cube, np.nan_to_num(np.maximum(-channels.minimum, channels.maximum), neginf=0))
    # The extremes are already counted, so they weigh next to nothing.
    ends = [np.argmin(channels.minimum), np.argmax(channels.maximum)]
    points = np.append(cube.take(places), [channels.minimum[ends[0]], channels.maximum[ends[1]]]).astype(np.float32)
    order = np.argsort(points)
    order = order[np.isfinite(points[order])]
    weights = np.append(weights, [1e-6, 1e-6])
    owners = np.append(_channels_of(places, cube), ends)
    return Sketch(points[order], weights[order], owners[order].astype(np.int32))


def _channels_of(places: Array, cube: Array) -> Array:
    return places // cube.shape[2] % cube.shape[1]


def _draw_points(cube: Array, reach: Array) -> tuple[Array, Array]:
    """Flat indices into [before, channels, after], and how many values each stands for."""
    before, count, after = cube.shape
    odds = _mean_odds(np.ones(count), np.square(reach, dtype=np.float64))
    channels = _systematic_sample(odds * _POINTS)
    outer, inner = np.divmod((_scattered(channels.size) * before * after).astype(np.intp), after)
    body = (outer * count + channels) * after + inner
    body_weights = before * after / (odds[channels] * _POINTS)

    sizes = np.abs(cube.take(body))
    in_own_channel = reach * np.quantile(np.nan_to_num(sizes / reach[channels]), 1 - _TAIL_SHARE)
    overall = np.quantile(np.nan_to_num(sizes), 1 - _TAIL_SHARE, weights=body_weights, method="inverted_cdf")
    edge = np.minimum(in_own_channel, overall).astype(np.float32)
    in_body = sizes <= edge[channels]
    tail = np.flatnonzero((cube > edge[:, None]) | (cube < -edge[:, None]))
    sizes = np.nan_to_num(np.abs(cube.take(tail), dtype=np.float64), posinf=0)
    squares = np.square(sizes)
    shares = np.nan_to_num(np.square(sizes / reach[_channels_of(tail, cube)]))
    chances = np.minimum(_mean_odds(squares, squares * shares * shares, np.square(squares * squares)) * _POINTS, 1)
    chosen = _systematic_sample(chances)
    return np.append(body[in_body], tail[chosen]), np.append(body_weights[in_body], 1 / chances[chosen])


def _mean_odds(*scores: Array) -> Array:
    """The mean of the scores, after each has been scaled to sum to 1."""
    return np.mean([score / (score.sum() or 1) for score in scores], axis=0)


def _systematic_sample(expected: Array) -> Array:
    """Indices drawn by systematic sampling, so that each occurs within one of its expected number of times."""
    totals = np.cumsum(expected)
    return np.searchsorted(totals, np.arange(0.5, totals.max(initial=0)))


def _scattered(count: int) -> Array:
    """Numbers in [0, 1) of which any run is evenly spread. Steps of the golden ratio fall into no rhythm."""
    return np.arange(count) * (np.sqrt(5) - 1) / 2 % 1
