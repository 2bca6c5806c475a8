"""Estimates how much noise in each channel matters, from the weights that read it and those after them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import SeenValues
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.recipe import RANGE_STEPS
from qinspect.model.ties import passed_inputs
from qinspect_kernels.number_types import Array

_LEAST_ACTIVE = 0.05
"""No channel is taken to pass its ReLU less often than this, since other inputs may wake it."""
_LEAST_HARM = 1e-6
"""A channel that nothing reads counts for this share of the average one."""


def variance_of(seen: SeenValues) -> Array:
    """Each channel's variance, which is at least that of a step or so."""
    return seen.sample.rows.var(0, dtype=np.float64) + np.square(seen.likely_peak / RANGE_STEPS)


def channel_harms(
    graph: Graph, sites: Sequence[Site], seen: Mapping[Tensor, SeenValues], clamps: Mapping[Tensor, Limits]
) -> dict[Tensor, Array]:
    """By activation, the harm of noise of unit variance in each channel. Noise as strong as the signal does 1."""
    by_layer = {site.layer: site for site in sites}
    widths = {tensor: len(channels.low) for tensor, channels in seen.items()}
    harms: dict[Tensor, Array] = {}
    for layer in reversed(graph.layers):
        for tensor in filter(seen.__contains__, layer.outputs):
            variance = variance_of(seen[tensor])
            harm = harms.get(tensor, np.zeros(widths[tensor]))
            harm = harm + _LEAST_HARM * (harm.mean() or 1)
            harms[tensor] = harm / (harm @ variance)
            if tensor in clamps:
                harms[tensor] *= np.maximum((seen[tensor].sample.rows != 0).mean(0), _LEAST_ACTIVE)
        if not layer.outputs or layer.outputs[0] not in harms:
            continue
        harm = harms[layer.outputs[0]]
        inputs = passed_inputs(layer, widths) or [tensor for tensor in layer.inputs[:1] if tensor]
        if site := by_layer.get(layer):
            energy = np.square(grouped_filters(site), dtype=np.float64).sum(3)
            harm = np.einsum("go,goi->gi", harm.reshape(len(energy), -1), energy).ravel()
        for tensor in inputs:
            if len(harms.get(tensor, harm)) == widths.get(tensor, len(harm)) == len(harm):
                harms[tensor] = harms.get(tensor, 0) + harm
    return harms


def grouped_filters(site: Site) -> Array:
    """The filters as [groups, outputs of one group, inputs of one group, places in the kernel]."""
    filters = site.filters()
    return filters.reshape(site.layer.groups, len(filters) // site.layer.groups, filters.shape[1], -1)
