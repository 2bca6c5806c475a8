"""Puts convolutions in integers for a runtime whose kernels may give float results, as OpenVINO's do.

Only a convolution's input is rounded then, and a gain for each of its channels costs no time. So channels are evened
out after any activation function, and no layer counts on its neighbours.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from qinspect.analysis.tune.rebuild.balance import Balance, range_between
from qinspect.analysis.tune.rebuild.convolutions import Equalized
from qinspect.analysis.tune.rebuild.dense import QuantizedSite
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import RowSample, SeenValues
from qinspect.model.graph import Graph, Tensor
from qinspect.model.recipe import Intake, Range
from qinspect.model.walks import walk_back
from qinspect_kernels.number_types import Array

_MOVES_CODES = ("max_pool", "transpose")
_COMMON_PEAK = 255.0
"""Any would do. With this one every channel's weights change, so that a comparison with the reference notices."""
_DEPTHWISE_MARGIN, _QUIET = 2.0, 0.25
"""A depthwise layer's channel gets this room over its own peak, or over this share of the median one.

No other channel hides its noise, and MobileNetV3 loses nine times as much with the room that a ResNet needs.
"""


class MixedConvolutions:
    """The convolutions of one model, each with the rounding of its input."""

    def __init__(
        self, graph: Graph, sites: Sequence[Site], seen: Mapping[Tensor, SeenValues], patches: Mapping[Site, RowSample]
    ) -> None:
        self._graph = graph
        self._seen = seen
        self._rounder = Equalized(graph, (), seen, patches, {})
        readers: dict[Tensor, list[Site]] = {}
        for site in sites:
            readers.setdefault(site.x, []).append(site)
        self._intakes = {x: _intake(seen[x], group) for x, group in readers.items() if not self._stays_in_codes(x)}

    def ranges(self, sites: Collection[Site]) -> dict[Tensor, Range]:
        """The ranges that other layers share with these sites. A layer that moves codes has one on both sides."""
        shared = [site.x for site in sites if site.x not in self._intakes]
        return {tensor: self._range(x) for x in shared for tensor in walk_back(self._graph, x, _MOVES_CODES)}

    def quantize(self, site: Site) -> QuantizedSite:
        intake = self._intakes.get(site.x)
        scale = (intake.range if intake and intake.range else self._range(site.x)).scale
        self._rounder.gains = {} if intake is None or intake.gain is None else {site.x: intake.gain}
        product = self._rounder.rounded(site, scale, may_saturate=True)
        noise = self._seen[site.x].rounding_noise(scale, self._rounder.gains.get(site.x, 1))
        return QuantizedSite(replace(product, intake=intake), noise)

    def _stays_in_codes(self, x: Tensor) -> bool:
        """Whether the layer that makes it, or a residual addition that reads it, would be much slower in float."""
        maker = self._graph.producer(x)
        is_moved = maker is not None and maker.kind in _MOVES_CODES
        return is_moved or any(layer.kind == "add" for layer in self._graph.consumers(x))

    def _range(self, x: Tensor) -> Range:
        return range_between(float(self._seen[x].low.min()), float(self._seen[x].high.max()))


def _intake(seen: SeenValues, readers: Sequence[Site]) -> Intake:
    """How these convolutions round their input. It has no shift, since a convolution pads its input with zeros."""
    peaks = seen.likely_peak
    is_depthwise = all(site.layer.groups == len(peaks) > 1 for site in readers)
    if is_depthwise and seen.peak.any():
        quietest = _QUIET * np.median(seen.peak[seen.peak > 0])
        peaks = np.minimum(peaks, _DEPTHWISE_MARGIN * np.maximum(seen.peak, quietest))
    likely = copy(seen)
    likely.low = np.maximum(-peaks, seen.low.min())
    likely.high = np.minimum(peaks, seen.high.max())
    gain: Array | None = None
    if all(site.layer.groups == 1 for site in readers):
        choice = Balance([likely], [site.filters() for site in readers], "pairs").best("static")
        gain = choice.gain if choice.strength else None
    elif is_depthwise:  # each channel's weights have a scale of their own
        gain = (_COMMON_PEAK / peaks).astype(np.float32)
    bounds = np.array([likely.low, likely.high]) * (1 if gain is None else gain)
    return Intake("static", gain=gain, range=range_between(float(bounds.min()), float(bounds.max())))
