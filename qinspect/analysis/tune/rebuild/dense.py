"""Puts dense layers in integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qinspect.analysis.tune.rebuild.balance import Balance, range_between
from qinspect.analysis.tune.rebuild.rounding import Rounder
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.rebuild.statistics import Channels
from qinspect.model.graph import Tensor
from qinspect.model.recipe import Codes, Intake, Product, Ranging
from qinspect_kernels.number_types import Array

_WORTH_A_SHIFT = 0.97
_WORTH_ROW_RANGES = 0.6
"""Each costs some passes over the input, so it must cut the layer's noise to this share."""
_STATIC_MARGIN = 1.5
"""Room for values beyond those that calibration saw, since balancing brings every channel near the range's end."""


class Quantized(NamedTuple):
    product: Product
    noise: float
    """An estimate, over the energy of the layer's result."""


def quantize_dense(sites: Sequence[Site], seen: Mapping[Tensor, Channels], *, dynamic: bool) -> dict[Site, Quantized]:
    """The sites share an input or their weights, so they get one intake."""
    channels = [seen[x] for x in dict.fromkeys(site.x for site in sites)]
    distinct = {(site.weights, site.turned): site.filters() for site in sites}
    balance = Balance(channels, list(distinct.values()), "pairs")
    intake, noise = _choose_intake(balance, dynamic)
    gain = np.ones_like(balance.mean) if intake.gain is None else intake.gain
    rounder = Rounder((balance.rows - balance.mean) * gain * np.sqrt(balance.shares)[:, None], "pairs")
    rounded = {key: rounder(filters, gain) for key, filters in distinct.items()}
    mean_taken = (balance.mean - (0 if intake.shift is None else intake.shift)) * gain
    results = {}
    for site in sites:
        codes = rounded[site.weights, site.turned]
        correction = site.filters() @ balance.mean - _result(codes, mean_taken)
        product = Product(site.layer, codes, site.biases(), site.bias_layer, correction, intake=intake)
        results[site] = Quantized(product, noise)
    return results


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
        bounds = (bounds - (0 if shift is None else shift)) * choice.gain * _STATIC_MARGIN
        fixed = range_between(float(bounds.min()), float(bounds.max()))
    return Intake(ranging, shift, choice.gain if choice.strength else None, fixed), choice.noise
