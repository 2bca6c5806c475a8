"""A histogram with uneven bins. Importing this does not load Numba."""

from dataclasses import dataclass

import numpy as np

from qinspect_kernels.number_types import Array


@dataclass(frozen=True, eq=False)
class Histogram:
    """`counts[i]` values lie between `edges[i]` and `edges[i + 1]`. Edges are finite and never decrease.

    A bin of no width holds values that are exactly equal, such as one output level or a ReLU's zeros.
    """

    edges: Array
    counts: Array

    def rebin(self, low: float, high: float, bins: int) -> Array:
        """Counts in even bins over [low, high]. A bin's values count as evenly spread over it."""
        edges = np.linspace(low, high, bins + 1)
        counts = self.counts.astype(np.float64)
        exact = self.edges[1:] == self.edges[:-1]
        spikes = np.histogram(self.edges[1:][exact], edges, weights=counts[exact])[0]
        below = np.concatenate([[0.0], np.cumsum(np.where(exact, 0.0, counts))])
        return np.diff(np.interp(edges, self.edges, below)) + spikes


def histogram_of(values: Array, weights: Array | None = None, bins: int = 128) -> Histogram | None:
    """Even bins over the finite values. None if there are none."""
    finite = np.isfinite(values)
    values = values[finite].astype(np.float64)
    weights = None if weights is None else weights[finite]
    if not values.size:
        return None
    low = values.min()
    high = values.max()
    if high - low <= abs(high) * 1e-12:
        return Histogram(np.array([low, low]), np.array([values.size if weights is None else weights.sum()]))
    counts, edges = np.histogram(values, bins, weights=weights)
    return Histogram(edges, counts)
