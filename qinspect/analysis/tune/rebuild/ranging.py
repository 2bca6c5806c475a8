"""Chooses the static range of an activation between convolutions."""

from __future__ import annotations

import numpy as np

from qinspect.analysis.tune.rebuild.statistics import SeenValues
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.recipe import RANGE_STEPS
from qinspect.model.walks import is_hard_swished, is_swished, sole_reader
from qinspect_kernels.number_types import Array

_HARD_SWISH_FLOOR = -3.0
"""A hard-swish gives 0 for this input and all below, so those need no codes."""
_SIGMOID_REACH = 8.0
"""Further from 0, a sigmoid is within 0.0004 of 0 or 1. Below, a swish is within 0.003 of 0."""
FEW_ROWS = 128
_ROOM = 2
"""A range from fewer rows, as after a global pooling, is so much wider. RegNet's overflow by that on other pictures."""
_SHRINKS = 2.0 ** -np.arange(0.5, 4.5, 0.5)
_WORTH_CLIPPING = 0.7
"""A few samples understate the tails, so clipping must cut the harm on them to this share."""


def full_limits(seen: SeenValues, gain: Array | None, clamp: Limits | None) -> Limits:
    """The range that holds every value. Gains bring many channels near its end, so each is then given room to grow."""
    reach = 1 if gain is None else gain * seen.likely_peak / np.where(seen.peak > 0, seen.peak, np.inf)
    low, high = clamp or (-np.inf, np.inf)
    return max(float((seen.low * reach).min()), low), min(float((seen.high * reach).max()), high)


def with_room(limits: Limits, clamp: Limits | None) -> Limits:
    """The range of a tensor that gave few rows, widened to what other inputs may reach."""
    low, high = clamp or (-np.inf, np.inf)
    return max(_ROOM * limits[0], low), min(_ROOM * limits[1], high)


def without_ignored_values(graph: Graph, tensor: Tensor, limits: Limits) -> Limits:
    """The range less the part that the tensor's activation function treats all alike."""
    low, high = limits
    if is_swished(graph, tensor):
        step = (high + _SIGMOID_REACH) / RANGE_STEPS
        return max(low, -_SIGMOID_REACH - step / 2), high
    reader = sole_reader(graph, tensor)
    if reader is not None and reader.kind == "sigmoid":
        return max(low, -_SIGMOID_REACH), min(high, _SIGMOID_REACH)
    if not is_hard_swished(graph, tensor):
        return limits
    step = (high - _HARD_SWISH_FLOOR) / RANGE_STEPS  # rounding the zero point moves the range by up to half of it
    return max(low, _HARD_SWISH_FLOOR - step), high


def least_harmful(limits: Limits, rows: Array, harm: Array) -> Limits:
    """The range, cut short if clipping a few loud channels does much less harm than a coarse step does to the rest.

    `harm` is that of noise of unit variance in each column of `rows`.
    """
    rows = rows.clip(*limits)

    def harm_of(candidate: Limits) -> float:
        low, high = candidate
        clipping = np.square(rows - rows.clip(low, high)).mean(0, dtype=np.float64)
        return float((clipping + ((high - low) / RANGE_STEPS) ** 2 / 12) @ harm)

    low, high = limits
    peaks = (max(high, -low) * _SHRINKS).tolist()
    best = min(((max(low, -peak), min(high, peak)) for peak in peaks), key=harm_of)
    return best if harm_of(best) < _WORTH_CLIPPING * harm_of(limits) else limits
