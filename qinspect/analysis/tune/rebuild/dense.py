"""Puts dense layers in integers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from qinspect.analysis.tune.rebuild.balance import Balance, range_between
from qinspect.analysis.tune.rebuild.rounding import FeedbackRounder, round_nearest
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import SeenValues
from qinspect.model.graph import Tensor
from qinspect.model.recipe import Codes, Intake, NewProduct, Ranging
from qinspect_kernels.number_types import Array

_WORTH_A_SHIFT = 0.97
_WORTH_ROW_RANGES = 0.6
"""Each costs some passes over the input, so it must cut the layer's noise to this share."""
_PARTS = 16
_STATIC_MARGIN = 6
"""A static range's room beyond a channel's extremes, in standard deviations of the extremes of the sample's parts.
On MiniLM and DINOv2, clipping costs more under 5, and rounding over 8."""
_ORDINARY = 0.99
"""The share of the channels whose deviations count in full toward that of all."""
_ONE_SIDED = 4
"""Values that reach so many times further above 0 than below it come from a ReLU or a GELU."""
_FIRING = 0.9
"""Any of their channels may fire as high as this quantile of all. With less, rare words clip in DistilBERT."""


class QuantizedSite(NamedTuple):
    product: NewProduct
    noise: float
    """An estimate, over the energy of the layer's result."""


def quantize_dense(
    sites: Sequence[Site], seen: Mapping[Tensor, SeenValues], *, dynamic: bool
) -> dict[Site, QuantizedSite]:
    """The sites share an input or their weights, so they get one intake."""
    channels = [seen[x] for x in dict.fromkeys(site.x for site in sites)]
    distinct = {(site.weights, site.turned): site.filters() for site in sites}
    if not dynamic:
        channels = [_with_margins(each, distinct.values()) for each in channels]
    balance = Balance(channels, list(distinct.values()), "pairs")
    intake, noise = _choose_intake(balance, dynamic)
    gain = np.ones_like(balance.mean) if intake.gain is None else intake.gain
    rounder = FeedbackRounder((balance.rows - balance.mean) * gain * np.sqrt(balance.shares)[:, None], "pairs")
    rounded = {key: rounder(filters, gain) for key, filters in distinct.items()}
    mean_taken = (balance.mean - (0 if intake.shift is None else intake.shift)) * gain
    results = {}
    for site in sites:
        codes = rounded[site.weights, site.turned]
        correction = site.filters() @ balance.mean - _result(codes, mean_taken)
        product = NewProduct(site.layer, codes, site.biases(), site.bias_layer, correction, intake=intake)
        results[site] = QuantizedSite(product, noise)
    return results


def quantize_weights(site: Site) -> QuantizedSite:
    """The layer with int8 weights, and its input in float."""
    return QuantizedSite(NewProduct(site.layer, round_nearest(site.filters()), site.biases(), site.bias_layer), 0.0)


def _with_margins(seen: SeenValues, filters: Iterable[Array]) -> SeenValues:
    """The statistics with each channel's bounds moved out to where other inputs may reach.

    A channel that never fired, as most after a GELU, may fire like any other. Channels are compared by their effect on
    the result, so that their units do not matter.
    """
    effect = np.sqrt(sum(np.einsum("oi,oi->i", each, each, dtype=np.float64) for each in filters))
    parts = np.array_split(seen.sample.rows, min(_PARTS, len(seen.sample.rows)))

    def margin(extremes: list[Array]) -> Array:
        deviations = np.std(extremes, axis=0, dtype=np.float64)
        effects = deviations * effect
        shared = np.sqrt(np.mean(np.minimum(effects, np.quantile(effects, _ORDINARY)) ** 2))
        return _STATIC_MARGIN * np.minimum(shared / np.where(effect > 0, effect, np.inf), deviations.max())

    high = seen.high
    if high.max() > -_ONE_SIDED * seen.low.min():
        firing = np.quantile(high * effect, _FIRING) / np.where(effect > 0, effect, np.inf)
        high = np.maximum(high, np.minimum(firing, high.max()))
    widened = copy(seen)
    widened.low = (seen.low - margin([part.min(0) for part in parts])).astype(np.float32)
    widened.high = (high + margin([part.max(0) for part in parts])).astype(np.float32)
    return widened


def _result(codes: Codes, x: Array) -> Array:
    return np.einsum("oi,i->o", codes.codes, x) * codes.scale


def _choose_intake(balance: Balance, dynamic: bool) -> tuple[Intake, float]:
    ranging: Ranging = "tensor" if dynamic else "static"
    choice = balance.best(ranging, balance.mean)
    if dynamic and (by_row := balance.best("row", balance.mean)).noise < _WORTH_ROW_RANGES * choice.noise:
        ranging, choice = "row", by_row
    unshifted = balance.best(ranging)
    shift = balance.mean if choice.noise < _WORTH_A_SHIFT * unshifted.noise else None
    if shift is None:
        choice = unshifted
    fixed = None
    if not dynamic:
        bounds = np.array([(each.low, each.high) for each in balance.channels])
        bounds = (bounds - (0 if shift is None else shift)) * choice.gain
        fixed = range_between(float(bounds.min()), float(bounds.max()))
    return Intake(ranging, shift, choice.gain if choice.strength else None, fixed), choice.noise
