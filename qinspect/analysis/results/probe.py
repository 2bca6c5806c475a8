"""A quantizer's response to made-up values, from a result's parameters alone. It needs neither the model nor Numba."""

from __future__ import annotations

import numpy as np

from qinspect.model.inspection import TensorResult
from qinspect.model.measurements import Histograms
from qinspect_kernels.formulas import outputs_of
from qinspect_kernels.grids import AffineGrid, Grid, RangeGrid
from qinspect_kernels.histogram import histogram_of
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_LARGEST = float(np.finfo(np.float32).max)


def channel_grids(tensor: TensorResult) -> Grid | None:
    """The quantizer as 1-D parameters, with one entry in all or one for each channel. None for blocks."""
    values = [parameter.values for parameter in tensor.parameters if parameter.values is not None]
    if not values or len(values) < len(tensor.parameters) or len({v.size for v in values} - {1}) > 1:
        return None
    arrays = np.broadcast_arrays(*(np.asarray(v, np.float32).ravel() for v in values))
    if not arrays[0].size:
        return None
    if tensor.scheme == "range":
        return RangeGrid(arrays[0], arrays[1], arrays[2], arrays[3], tensor.levels)
    return AffineGrid(arrays[0], arrays[1], NUMBER_TYPES[tensor.dtype]) if tensor.dtype in NUMBER_TYPES else None


def channel_grid(tensor: TensorResult, channel: int | None = None) -> Grid | None:
    """One channel's quantizer. By default that is the first invalid channel or, failing that, the widest."""
    grid = channel_grids(tensor)
    if grid is None:
        return None
    invalid = grid.invalid
    low, high = grid.input_range
    if channel is None or invalid.size == 1:
        channel = int(np.argmax(invalid) if invalid.any() else np.argmax(high - low))
    return grid.take(channel)


def _limits(grid: Grid) -> tuple[float, float] | None:
    low, high = map(float, grid.input_range)
    return (low, high) if np.isfinite([low, high]).all() else None


def _spread(grid: Grid, positions: Array) -> Array:
    """Real values for these positions, where -1 and 1 are the range's limits. A non-finite range counts as [-1, 1]."""
    low, high = _limits(grid) or (-1.0, 1.0)
    return np.clip((low + high) / 2 + positions * ((high - low) / 2 or 1.0), -_LARGEST, _LARGEST).astype(np.float32)


def transfer_curve(tensor: TensorResult, channel: int | None = None, points: int = 2048) -> tuple[Array, Array] | None:
    """Inputs that run a little past both limits, and what the quantizer makes of them."""
    grid = channel_grid(tensor, channel)
    if grid is None:
        return None
    x = _spread(grid, np.linspace(-1.25, 1.25, points))
    return x, outputs_of(x, grid)


def histograms_of(tensor: TensorResult, channel: int | None = None) -> Histograms | None:
    """The measured histograms of the whole tensor. For one channel, or with none measured, those of a probe."""
    return tensor.histograms if tensor.histograms and channel is None else probe(tensor, channel)


def probe(tensor: TensorResult, channel: int | None = None) -> Histograms | None:
    """The response to a seeded bell curve whose three standard deviations reach the limits."""
    grid = channel_grid(tensor, channel)
    if grid is None:
        return None
    x = _spread(grid, np.random.default_rng(0).standard_normal(20_000) / 3)
    y = outputs_of(x, grid)
    with np.errstate(all="ignore"):
        error = y.astype(np.float64) - x
    return Histograms(
        source="synthetic",
        unit="real",
        range=_limits(grid),
        input=histogram_of(x),
        output=histogram_of(y),
        error=histogram_of(error),
        error_unit="real",
    )
