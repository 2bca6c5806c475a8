"""How far an axis reaches, for the terminal's charts and the reports' plots alike."""

import numpy as np

from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array

LOWEST_DB, HIGHEST_DB = -20.0, 80.0
"""An SQNR beyond these, such as the infinite one of an exact tensor, is drawn at them."""


def finite_span(*arrays: Array | tuple[float, ...]) -> tuple[float, float]:
    """The least and greatest finite value, or zeros if there is none."""
    values = np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def extent(histogram: Histogram, tail: float = 0.0) -> tuple[float, ...]:
    """The two edges between which the values lie, but for a share `tail` at each end. Empty if there are no values."""
    if not histogram.counts.any():
        return ()
    below = np.cumsum(histogram.counts, dtype=np.float64)
    first = np.searchsorted(below, tail * below[-1], "right")
    last = np.searchsorted(below, (1 - tail) * below[-1], "left")
    return float(histogram.edges[first]), float(histogram.edges[last + 1])


def padded(low: float, high: float, share: float = 0.03, resolution: float = 1e-6) -> tuple[float, float]:
    """A little more than [low, high], and never narrower than `resolution` of its ends, which labels can tell apart."""
    margin = max((high - low) * share, max(abs(low), abs(high)) * resolution) if high > low else abs(low) / 2 or 1.0
    return low - margin, high + margin
