"""Puts convolutions in integers.

Runtimes have a fast kernel only for a convolution whose input and result both have static ranges, so the codes are
also kept through the additions and poolings between convolutions.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from qinspect.analysis.tune.rebuild.balance import Balance, range_between
from qinspect.analysis.tune.rebuild.dense import Quantized
from qinspect.analysis.tune.rebuild.rounding import Rounder, round_nearest
from qinspect.analysis.tune.rebuild.sites import Site, sole_reader
from qinspect.analysis.tune.rebuild.statistics import Channels, RowSample
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.recipe import Codes, Product, Range
from qinspect_kernels.number_types import Array

_KEEP_CODES = ("add", "concat", "max_pool", "average_pool")
_HEADROOM = 2.5
"""A channel is raised to at most the range over this. On other pictures, a ResNet's channels peak twice as high."""
_WORTH_THE_RISK = 0.05
"""A raised channel may clip on other inputs, so the noise must fall to this share. ResNet-18 loses by smaller gains."""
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


class Convolutions:
    """The convolutions of one model, with their channels equalized and their ranges chosen."""

    def __init__(
        self, graph: Graph, sites: Sequence[Site], seen: Mapping[Tensor, Channels], patches: Mapping[Site, RowSample]
    ) -> None:
        self._graph = graph
        self._seen = seen
        self._patches = patches
        self._sites = {site.layer: site for site in sites}
        self.gains = {result_of(graph, site.layer): gain for site in sites if (gain := self._gain(site)) is not None}
        """By activation, what the convolution before it multiplies each channel by, and those after it divide by."""
        self._sources = rounded_tensors(graph, sites)
        fitted = {each: _fit(seen[each], self.gains.get(each, 1)) for each in self._sources.values() if each in seen}
        self._ranges = {tensor: fitted[source] for tensor, source in self._sources.items() if source in fitted}

    def ranges(self, sites: Collection[Site]) -> dict[Tensor, Range]:
        """The ranges that are needed if only these sites run in integers."""
        return {each: self._ranges[each] for each in rounded_tensors(self._graph, sites) if each in self._ranges}

    def in_float(self, site: Site) -> Product:
        """The layer with its channels equalized, which its neighbours count on."""
        filters = site.filters()
        result_gain = self.gains.get(result_of(self._graph, site.layer), np.ones(len(filters), np.float32))
        gain = result_gain[:, None] / _by_filter(self._input_gain(site), site)
        scaled = filters * gain.reshape(*gain.shape, *[1] * (filters.ndim - 2))
        return Product(site.layer, scaled, site.biases() * result_gain)

    def quantize(self, site: Site) -> Quantized:
        exact = self.in_float(site)
        assert isinstance(exact.weights, np.ndarray)
        outputs, inputs, *kernel = exact.weights.shape
        gain = self._input_gain(site)
        sample = self._patches.get(site, self._seen[site.x].sample).rows
        rows = sample.reshape(len(sample), len(gain), -1) * gain[:, None]
        mean = rows.mean(0)
        weights = exact.weights.reshape(outputs, inputs, -1)
        least_scale = np.abs(exact.bias) / self._ranges[site.x].scale / _BIAS_TOP
        if _groups(site) == 1:
            # Runtimes go through the channels at one place in the kernel after another.
            rounder = Rounder((rows - mean).swapaxes(1, 2).reshape(len(rows), -1), "half" if inputs % 2 else "pairs")
            flat = rounder(weights.swapaxes(1, 2).reshape(outputs, -1), 1, least_scale)
            codes = Codes(flat.codes.reshape(outputs, -1, inputs).swapaxes(1, 2), flat.scale)
        else:
            is_depthwise = outputs == len(gain) == _groups(site)  # its kernels add no pairs in 16 bits
            codes = round_nearest(weights, "none" if is_depthwise else "half", least_scale)
        correction = ((weights - codes.reals()).reshape(outputs, -1) * _by_filter(mean, site)).sum(1)
        codes = Codes(codes.codes.reshape(outputs, inputs, *kernel), codes.scale)
        product = Product(site.layer, codes, exact.bias, correction=correction)
        return Quantized(product, self._noise(site.x) + self._noise(result_of(self._graph, site.layer)))

    def _noise(self, tensor: Tensor) -> float:
        variance = (self._seen[tensor].sample.rows * self.gains.get(tensor, 1)).var(0, dtype=np.float64)
        return float(
            np.mean(np.minimum(self._ranges[tensor].scale ** 2 / 12 / variance[variance > 0], 1).tolist() or [0])
        )

    def _input_gain(self, site: Site) -> Array:
        return self.gains.get(site.x, np.ones(len(self._seen[site.x].low), np.float32))

    def _gain(self, site: Site) -> Array | None:
        """Gains for the site's result, if only convolutions read it. A ReLU lets them through (Nagel et al., 2019)."""
        result = result_of(self._graph, site.layer)
        readers = [self._sites[layer] for layer in self._graph.consumers(result) if layer in self._sites]
        if not readers or len(readers) < len(self._graph.consumers(result)) or result in self._graph.outputs:
            return None
        seen = self._seen[result]
        peak = np.maximum(seen.high, -seen.low)
        # The range, and so a ReLU6's bound, stays as it is: quiet channels are raised within it.
        room = np.maximum(peak.max() / _HEADROOM / np.where(peak > 0, peak, np.inf), 1)
        if all(_groups(reader) == 1 for reader in readers):  # otherwise a channel's weights have their own scale
            wanted = Balance([seen], [reader.filters() for reader in readers], "pairs").best("static")
            if wanted.noise >= _WORTH_THE_RISK * wanted.noise_without:
                return None
            room = np.clip(wanted.gain / wanted.gain[peak.argmax()], 1, room)
        return room.astype(np.float32) if room.max() > 1 else None


def _groups(site: Site) -> int:
    return site.layer.window.groups if site.layer.window else 1


def _by_filter(values: Array, site: Site) -> Array:
    """Values for each of the layer's inputs, as [outputs, those of the output's group]."""
    return np.repeat(values.reshape(_groups(site), -1), len(site.filters()) // _groups(site), axis=0)


def _fit(seen: Channels, gain: Array | float) -> Range:
    """The range that holds every value. A few samples understate the extremes, so clipping them loses more."""
    return range_between(float((seen.low * gain).min()), float((seen.high * gain).max()))
