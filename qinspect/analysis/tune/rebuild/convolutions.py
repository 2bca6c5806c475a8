"""Puts convolutions in integers.

Runtimes have a fast kernel only for a convolution whose input and result both have static ranges, so the codes are
also kept through the additions and poolings between convolutions.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from qinspect.analysis.tune.rebuild.balance import range_between
from qinspect.analysis.tune.rebuild.dense import QuantizedSite
from qinspect.analysis.tune.rebuild.equalizing import channel_gains
from qinspect.analysis.tune.rebuild.harm import channel_harms
from qinspect.analysis.tune.rebuild.ranging import (
    FEW_ROWS,
    full_limits,
    least_harmful,
    with_room,
    without_ignored_values,
)
from qinspect.analysis.tune.rebuild.rounding import FeedbackRounder, Headroom, steps
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import RowSample, SeenValues
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.recipe import Codes, NewProduct, Range
from qinspect.model.walks import computed_from, sole_reader
from qinspect_kernels.number_types import Array

_KEEP_CODES = ("add", "concat", "max_pool", "average_pool")
_MOST_POOLED_ROWS = 2**15
_BIAS_TOP = 2**30
"""Half of int32, which leaves the other half to the products."""


def result_of(graph: Graph, layer: Layer) -> Tensor:
    """The layer's output, after a ReLU or the like that a range can stand for."""
    reader = sole_reader(graph, layer.outputs[0])
    if reader is not None and reader.kind == "clamp" and reader.clamp and reader.clamp[0] <= 0 <= reader.clamp[1]:
        return reader.outputs[0]
    return layer.outputs[0]


def rounded_tensors(graph: Graph, sites: Collection[Site]) -> dict[Tensor, Tensor]:
    """The activations that get a range if these convolutions run in integers, each with the one that sets it."""
    rounded = {tensor: tensor for site in sites for tensor in (site.x, result_of(graph, site.layer))}
    for layer in graph.layers:
        if layer.kind in _KEEP_CODES and not layer.outputs[0].scope and all(each in rounded for each in layer.inputs):
            result = result_of(graph, layer)
            source = layer.inputs[0]
            rounded[result] = rounded[source] if source and layer.kind == "max_pool" else result
    return rounded


class Equalized:
    """The convolutions of one model, with their channels equalized."""

    def __init__(
        self,
        graph: Graph,
        sites: Sequence[Site],
        seen: Mapping[Tensor, SeenValues],
        patches: Mapping[Site, RowSample],
        clamps: Mapping[Tensor, Limits],
        one_scale: Collection[Site] = (),
        fixed: Collection[Tensor] = (),
    ) -> None:
        """`clamps`, `one_scale` and `fixed` are as for `channel_gains`."""
        self._graph = graph
        self._seen = seen
        self._patches = patches
        self._clamps = clamps
        self._one_scale = one_scale
        self._inner = _between(graph, sites)
        self._harms = channel_harms(graph, sites, seen, clamps)
        uses = Counter(site.weights for site in sites)
        self._sharing = {site for site in sites if uses[site.weights] > 1}
        """Their codes must not depend on their inputs, so that the file can hold them once."""
        fixed = {*fixed, *(tensor for site in self._sharing for tensor in (site.x, site.layer.outputs[0]))}
        self.gains = channel_gains(graph, sites, seen, clamps, self._harms, one_scale, fixed)
        """By activation, what the convolution before it multiplies each channel by, and those after it divide by."""

    def limits(self, tensor: Tensor) -> Limits:
        """The activation's range. Only one between the sites may clip, since only there is the harm known."""
        seen = self._seen[tensor]
        limits = full_limits(seen, self.gains.get(tensor), self._clamps.get(tensor))
        is_rarely_seen = tensor in self._inner and seen.sample.offered < FEW_ROWS
        if is_rarely_seen:
            limits = with_room(limits, self._clamps.get(tensor))
        limits = without_ignored_values(self._graph, tensor, limits)
        if tensor not in self._inner or is_rarely_seen:
            return limits
        gain = self.gains.get(tensor, 1)
        return least_harmful(limits, seen.sample.rows * gain, self._harms[tensor] / np.square(gain))

    def in_float(self, site: Site) -> NewProduct:
        """The layer with its channels equalized, which its neighbours count on."""
        filters = site.filters()
        result_gain = self.gains.get(site.layer.outputs[0], np.ones(len(filters), np.float32))
        gain = result_gain[:, None] / _by_filter(self._input_gain(site), site)
        scaled = filters * gain.reshape(*gain.shape, *[1] * (filters.ndim - 2))
        return NewProduct(site.layer, scaled, site.biases() * result_gain, in_float=True)

    def rounded(self, site: Site, input_scale: float, *, may_saturate: bool) -> NewProduct:
        """The layer in integers. With `may_saturate`, its kernel adds pairs of products in 16 bits."""
        exact = self.in_float(site)
        assert isinstance(exact.weights, np.ndarray)
        outputs, inputs, *kernel = exact.weights.shape
        gain = self._input_gain(site)
        sample = self._patches.get(site, self._seen[site.x].sample).rows
        rows = sample.reshape(len(sample), len(gain), -1) * gain[:, None]
        mean = rows.mean(0)
        # Runtimes go through the channels at one place in the kernel after another.
        centred = (rows - mean).reshape(len(rows), site.layer.groups, inputs, -1).swapaxes(2, 3)
        weights = exact.weights.reshape(outputs, inputs, -1)
        flat = weights.swapaxes(1, 2).reshape(outputs, -1)
        headroom = _headroom(site) if may_saturate else "none"
        least_scale = np.abs(exact.bias) / input_scale / _BIAS_TOP
        if site in self._one_scale:
            least_scale = np.maximum(least_scale, steps(flat, headroom)).max()
        pooled = np.zeros_like(flat[:1]) if site in self._sharing else _pooled(centred)
        found = FeedbackRounder(pooled, headroom)(flat, 1, least_scale)
        codes = Codes(found.codes.reshape(outputs, -1, inputs).swapaxes(1, 2), found.scale)
        correction = ((weights - codes.reals()).reshape(outputs, -1) * _by_filter(mean, site)).sum(1)
        codes = Codes(codes.codes.reshape(outputs, inputs, *kernel), codes.scale)
        return NewProduct(site.layer, codes, exact.bias, correction=correction)

    def _input_gain(self, site: Site) -> Array:
        return self.gains.get(site.x, np.ones(len(self._seen[site.x].low), np.float32))


class Convolutions(Equalized):
    """The convolutions of a float model, with uint8 ranges around them."""

    def __init__(
        self, graph: Graph, sites: Sequence[Site], seen: Mapping[Tensor, SeenValues], patches: Mapping[Site, RowSample]
    ) -> None:
        clamps = {layer.outputs[0]: layer.clamp for layer in graph.layers if layer.clamp}
        super().__init__(graph, sites, seen, patches, clamps)
        sources = rounded_tensors(graph, sites)
        fitted = {each: range_between(*self.limits(each)) for each in sources.values() if each in seen}
        self._ranges = {tensor: fitted[source] for tensor, source in sources.items() if source in fitted}

    def ranges(self, sites: Collection[Site]) -> dict[Tensor, Range]:
        """The ranges that are needed if only these sites run in integers."""
        return {each: self._ranges[each] for each in rounded_tensors(self._graph, sites) if each in self._ranges}

    def quantize(self, site: Site) -> QuantizedSite:
        product = self.rounded(site, self._ranges[site.x].scale, may_saturate=True)
        return QuantizedSite(product, self._noise(site.x) + self._noise(result_of(self._graph, site.layer)))

    def with_small_weights(self, site: Site) -> NewProduct:
        """The layer in float, with its weights stored as codes."""
        return replace(self.rounded(site, math.inf, may_saturate=False), in_float=True)

    def _noise(self, tensor: Tensor) -> float:
        return self._seen[tensor].rounding_noise(self._ranges[tensor].scale, self.gains.get(tensor, 1))


def _between(graph: Graph, sites: Sequence[Site]) -> set[Tensor]:
    """The activations that come from one of the sites, and lead to another."""
    results = {site.layer.outputs[0] for site in sites}
    leading: set[Tensor | None] = {site.x for site in sites}
    for layer in reversed(graph.layers):
        if not leading.isdisjoint(layer.outputs):
            leading.update(layer.inputs)
    return {tensor for tensor in results | computed_from(graph, results) if tensor in leading} - {*graph.outputs}


def _headroom(site: Site) -> Headroom:
    outputs, inputs = site.filters().shape[:2]
    if site.layer.groups == 1:
        return "half" if inputs % 2 else "pairs"
    return "none" if inputs == 1 and outputs == site.layer.groups else "half"  # depthwise kernels add no pairs


def _pooled(rows: Array) -> Array:
    """Rows of [samples, groups, *inputs] as those of one group. Neighbouring pixels are alike in all of them."""
    every = -(-rows.shape[0] * rows.shape[1] // max(_MOST_POOLED_ROWS, len(rows)))
    return rows[::every].reshape(-1, math.prod(rows.shape[2:]))


def _by_filter(values: Array, site: Site) -> Array:
    """Values for each of the layer's inputs, as [outputs, those of the output's group]."""
    return np.repeat(values.reshape(site.layer.groups, -1), len(site.filters()) // site.layer.groups, axis=0)
