"""Calibrators, which choose a range for weighted values, and the quantizer that covers a range. NumPy only."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qinspect.model.quantizers import Affine, Limits
from qinspect_kernels.formulas import integer_code, outputs_of
from qinspect_kernels.grids import Rounding
from qinspect_kernels.number_types import Array, NumberType

PERCENTILE = 99.99
_SHRINKS = 2.0 ** -np.arange(0, 6.01, 0.25)
_ENTROPY_BINS = 512
_SMALLEST_SPAN = 1e-8


def covering(
    low: Array | float,
    high: Array | float,
    dtype: NumberType,
    *,
    symmetric: bool,
    axis: int | None = None,
    rounding: Rounding = "half_even",
) -> Affine:
    """The finest quantizer whose range holds [low, high] and zero. Limits may be 1-D, along `axis`."""
    low, high = np.minimum(np.asarray(low, np.float64), 0), np.maximum(np.asarray(high, np.float64), 0)
    if symmetric or not dtype.is_integer:
        middle = np.where(low.min() < 0 and dtype.qmin == 0, dtype.levels // 2, np.zeros(low.shape))
        scale = np.maximum(np.maximum(-low, high), _SMALLEST_SPAN) / (dtype.qmax - middle)
        zero_point = middle
    else:
        scale = np.maximum(high - low, _SMALLEST_SPAN) / (dtype.qmax - dtype.qmin)
        zero_point = integer_code(-low, scale, dtype.qmin, dtype.qmin, dtype.qmax)
    return Affine(
        dtype, np.asarray(scale, np.float32), np.asarray(zero_point, np.int32), axis if low.ndim else None, 0, rounding
    )


def _min_max(values: Array, weights: Array, dtype: NumberType, symmetric: bool) -> Limits:
    return float(values.min()), float(values.max())


def _percentile(values: Array, weights: Array, dtype: NumberType, symmetric: bool) -> Limits:
    low, high = np.percentile(values, [100 - PERCENTILE, PERCENTILE], weights=weights, method="inverted_cdf")
    return float(low), float(high)


def _search(values: Array, symmetric: bool, cost: Callable[[float, float], float]) -> Limits:
    """Shrink both limits together, and then each alone."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    if symmetric and low < 0:
        low, high = min(low, -high), max(high, -low)
    best = min(((low * shrink, high * shrink) for shrink in _SHRINKS), key=lambda limits: cost(*limits))
    if not symmetric and low < 0 < high:
        best = min(((low * shrink, best[1]) for shrink in _SHRINKS), key=lambda limits: cost(*limits))
        best = min(((best[0], high * shrink) for shrink in _SHRINKS), key=lambda limits: cost(*limits))
    return best


def _mse(values: Array, weights: Array, dtype: NumberType, symmetric: bool) -> Limits:
    def squared_error(low: float, high: float) -> float:
        grid = covering(low, high, dtype, symmetric=symmetric).grid(None)
        return float(weights @ np.square(outputs_of(values, grid) - values.astype(np.float64)))

    return _search(values, symmetric, squared_error)


def _entropy(values: Array, weights: Array, dtype: NumberType, symmetric: bool) -> Limits:
    """The least Kullback-Leibler divergence from the clipped values to the kept ones, spread evenly over each level."""
    live = values != 0  # a ReLU's zeros are exact under any range
    if not live.any():
        return 0.0, 0.0
    values, weights, levels = values[live].astype(np.float64), weights[live], min(dtype.levels, _ENTROPY_BINS // 4)

    def divergence(low: float, high: float) -> float:
        place = (values - low) / (high - low) * _ENTROPY_BINS
        bins = place.clip(0, _ENTROPY_BINS - 1).astype(np.intp)
        clipped = np.bincount(bins, weights, _ENTROPY_BINS)
        level_of, used = np.arange(_ENTROPY_BINS) * levels // _ENTROPY_BINS, clipped > 0
        kept = np.bincount(level_of[bins], weights * ((place >= 0) & (place <= _ENTROPY_BINS)), levels)
        spread = (kept / np.bincount(level_of, used, levels).clip(1))[level_of][used] + 1e-9 * weights.sum()
        p = clipped[used] / clipped.sum()
        return float(p @ np.log(p / (spread / weights.sum())))

    return _search(values, symmetric, divergence)


CALIBRATORS: dict[str, Callable[[Array, Array, NumberType, bool], Limits]] = {
    "min-max": _min_max,
    "percentile": _percentile,
    "mse": _mse,
    "entropy": _entropy,
}
"""Each takes the values, their weights, the number type, and whether the range is to be symmetric."""
