"""Chooses the gains for the channels between convolutions, by the noise that rounding would add.

An activation's step is set by its loudest channel, and so is that of weights with one scale. The noise of each is the
square of a maximum times a sum, which is convex in the gains' logarithms. With a norm in the maximum's place, its
gradient has a part that wants each gain higher and one that wants it lower. Each round moves the gains to level those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qinspect.analysis.tune.rebuild.harm import grouped_filters, variance_of
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import SeenValues
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.ties import tied_groups
from qinspect_kernels.number_types import Array

_POWER = 12
"""Of the norm that stands for a maximum."""
_ROUNDS = 24
_MOST_GAIN = 1000.0
"""It stops the gain of a channel that nothing reads, or that is always zero."""
_WEIGHT_NOISE = 4.0
"""Weights span twice their peak, and noise goes with the square of the span."""
_TINY = 1e-200


class _Pull(NamedTuple):
    """The two parts of the noise's gradient by the logarithms of a tensor's gains."""

    tensor: Tensor
    up: Array
    down: Array


def channel_gains(
    graph: Graph,
    sites: Sequence[Site],
    seen: Mapping[Tensor, SeenValues],
    clamps: Mapping[Tensor, Limits],
    harms: Mapping[Tensor, Array],
    one_scale: Collection[Site],
    fixed: Collection[Tensor],
) -> dict[Tensor, Array]:
    """By activation, what its channels are multiplied by.

    `seen` has the activations that are rounded, and `clamps` the bounds of those that come from a ReLU or the like.
    The weights of the sites in `one_scale` have no scale for each channel, and `fixed` tensors keep their values.
    """
    widths = {tensor: len(channels.low) for tensor, channels in seen.items()}
    groups = tied_groups(graph, {site.layer for site in sites}, widths, fixed)
    groups = [group for group in groups if all(tensor in seen for tensor in group if tensor in clamps)]
    bounds = [_bounds(group, seen, clamps) for group in groups]
    gains = {tensor: np.ones(len(least)) for group, (least, _) in zip(groups, bounds, strict=True) for tensor in group}
    noises: list[_ActivationNoise | _WeightNoise] = [
        _ActivationNoise.of(tensor, seen[tensor], harms[tensor]) for tensor in gains if tensor in seen
    ]
    for site in sites:
        if site.x in gains or site.layer.outputs[0] in gains:
            noises.append(_WeightNoise(site, seen[site.x], harms[site.layer.outputs[0]], site in one_scale))
    for _ in range(_ROUNDS):
        pulls = defaultdict(list)
        for noise in noises:
            for pull in noise.pulls(gains):
                pulls[pull.tensor].append(pull)
        for group, (least, most) in zip(groups, bounds, strict=True):
            up = sum(pull.up for tensor in group for pull in pulls[tensor]) + _TINY
            down = sum(pull.down for tensor in group for pull in pulls[tensor]) + _TINY
            step = np.clip((up / down) ** (0.5 / _POWER), 0.5, 2)  # half of it, as the neighbours move too
            gains |= dict.fromkeys(group, np.clip(gains[group[0]] * step, least, most))
    return {tensor: gain.astype(np.float32) for tensor, gain in gains.items()}


def _bounds(
    group: list[Tensor], seen: Mapping[Tensor, SeenValues], clamps: Mapping[Tensor, Limits]
) -> tuple[Array, Array]:
    """The least and the greatest gains. A ReLU6 keeps its bound, so a channel that reaches it keeps its size."""
    width = next(len(seen[tensor].low) for tensor in group if tensor in seen)
    least = np.full(width, 1 / _MOST_GAIN)
    most = np.full(width, _MOST_GAIN)
    for tensor in filter(clamps.__contains__, group):
        channels = seen[tensor]
        for bound in (abs(bound) for bound in clamps[tensor] if 0 < abs(bound) < np.inf):
            least[channels.peak >= bound] = 1
            most = np.minimum(most, np.maximum(bound / channels.likely_peak, 1))
    return least, most


@dataclass
class _ActivationNoise:
    """The noise of rounding one activation to a range that holds all its channels."""

    tensor: Tensor
    widths: Array
    """The range that each channel would need."""
    harm: Array

    @classmethod
    def of(cls, tensor: Tensor, seen: SeenValues, harm: Array) -> _ActivationNoise:
        return cls(tensor, seen.likely_peak * (2 if seen.low.min() < 0 else 1), harm)

    def pulls(self, gains: Mapping[Tensor, Array]) -> Iterator[_Pull]:
        widths = self.widths * gains[self.tensor]
        noise = widths.max() ** 2 * self.harm / gains[self.tensor] ** 2
        loudness = (widths / widths.max()) ** _POWER
        yield _Pull(self.tensor, noise, noise.sum() * loudness / loudness.sum())


class _WeightNoise:
    """The noise of rounding one layer's weights. A scale for each channel takes up the gains of the outputs."""

    def __init__(self, site: Site, seen: SeenValues, harm: Array, has_one_scale: bool) -> None:
        grouped = grouped_filters(site)
        peaks = np.abs(grouped).max(3).astype(np.float64)
        self._x = site.x
        self._y = site.layer.outputs[0]
        self._has_one_scale = has_one_scale
        self._powers = (peaks / (peaks.max() or 1)) ** _POWER
        self._variance = variance_of(seen).reshape(len(peaks), -1)
        self._harm = harm.reshape(len(peaks), -1) * peaks.max() ** 2 * grouped.shape[3] * _WEIGHT_NOISE

    def pulls(self, gains: Mapping[Tensor, Array]) -> Iterator[_Pull]:
        """Arrays are [groups, channels of one group]."""
        before = gains[self._x].reshape(self._variance.shape) if self._x in gains else np.ones_like(self._variance)
        after = gains[self._y].reshape(self._harm.shape) if self._y in gains else np.ones_like(self._harm)
        energy = self._variance * before**2
        loudness = np.einsum("goi,gi->go", self._powers, before**-_POWER) * after**_POWER + _TINY
        norm = loudness.sum() if self._has_one_scale else loudness
        noise = norm ** (2 / _POWER) * self._harm / after**2 * energy.sum(1, keepdims=True)
        blame = noise.sum() * loudness / norm if self._has_one_scale else noise
        if self._has_one_scale:
            yield _Pull(self._y, noise.ravel(), blame.ravel())
        up = np.einsum("go,goi->gi", blame / loudness * after**_POWER, self._powers) * before**-_POWER
        down = noise.sum(1, keepdims=True) * energy / energy.sum(1, keepdims=True)
        if self._has_one_scale or energy.shape[1] > 1:
            yield _Pull(self._x, up.ravel(), down.ravel())
