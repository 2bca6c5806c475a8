"""Runs the float model on the samples, and keeps what the layers' quantization needs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from qinspect.analysis.tune.rebuild.convolutions import result_of, rounded_tensors
from qinspect.analysis.tune.rebuild.lstms import Lstm
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import RowSample, SeenValues, patches
from qinspect.model.graph import Graph, Tensor, Values
from qinspect_kernels.number_types import Array

_SAMPLE_BYTES = 2**29
_FEWEST_ROWS, _MOST_ROWS = 256, 2048


class Calibration:
    """The statistics of every activation that a site reads, or that lies between convolutions."""

    def __init__(
        self, graph: Graph, sites: Sequence[Site], rounded: Collection[Tensor] | None = None, lstms: Sequence[Lstm] = ()
    ) -> None:
        """`rounded` are the activations of a model that is in integers already, with their channels last."""
        self._graph = graph
        self.sites = sites
        self.lstms = lstms
        convolutions = [site for site in sites if not site.is_dense]
        width = sum(site.size // len(site.filters()) + len(site.filters()) * (not site.is_dense) for site in sites)
        width = max(width, sum(tensor.shape[-1].low for tensor in rounded or () if tensor.shape))
        capacity = int(np.clip(_SAMPLE_BYTES // (4 * max(width, 1)), _FEWEST_ROWS, _MOST_ROWS))
        self.dense = {site.x: SeenValues(capacity) for site in sites if site.is_dense}
        self.spatial = {tensor: SeenValues(capacity) for tensor in rounded or rounded_tensors(graph, convolutions)}
        self.patches = {site: RowSample(capacity) for site in convolutions if math.prod(site.filters().shape[2:]) > 1}
        self.multiply_adds: Counter[Site | Lstm] = Counter()
        windows = [site.layer.window for site in convolutions if site.layer.window]
        self._channels_last = rounded is not None or any(window.channels_last for window in windows)

    @property
    def keys(self) -> Collection[str]:
        """The tensors that each run must capture."""
        return {tensor.key for tensor in (*self.dense, *self.spatial, *(lstm.x for lstm in self.lstms))}

    def add(self, values: Values, real: Array | None = None) -> None:
        """Take in one run. `real` is False at the positions that are padding."""
        for tensor, channels in self.dense.items():
            channels.add(values[tensor.key], real)
        for tensor, channels in self.spatial.items():
            channels.add(self._last(values[tensor.key]))
        for site, sample in self.patches.items():
            assert site.layer.window is not None
            kernel = site.filters().shape[2:]
            sample.add(patches(self._last(values[site.x.key]), kernel, site.layer.window), 1 + len(kernel))
        for site in self.sites:
            rows = values[site.x.key] if site.is_dense else self._last(values[result_of(self._graph, site.layer).key])
            self.multiply_adds[site] += site.size * math.prod(rows.shape[:-1])
        for lstm in self.lstms:
            self.multiply_adds[lstm] += lstm.size * math.prod(values[lstm.x.key].shape[:-1])

    def keep_range(self, tensor: Tensor, low: float, high: float) -> None:
        """Make a static range for this tensor hold these values too."""
        for channels in filter(None, (self.dense.get(tensor), self.spatial.get(tensor))):
            channels.low = np.minimum(channels.low, low)
            channels.high = np.maximum(channels.high, high)

    def usable(self, sites: Iterable[Site]) -> list[Site]:
        """The sites that met values, and only finite ones."""
        return [site for site in sites if all(each.is_usable for each in self._around(site))]

    def _around(self, site: Site) -> list[SeenValues]:
        if site.is_dense:
            return [self.dense[site.x]]
        return [self.spatial[site.x], self.spatial[result_of(self._graph, site.layer)]]

    def _last(self, values: Array) -> Array:
        return values if self._channels_last else np.moveaxis(values, 1, -1)
