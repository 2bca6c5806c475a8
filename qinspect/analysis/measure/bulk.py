"""Finds where most of a tensor's values lie, when a sentinel or a few outliers stretch its histogram's axis."""

import numpy as np

from qinspect.model.measurements import Bulk
from qinspect_kernels.histogram import histogram_of
from qinspect_kernels.number_types import Array
from qinspect_kernels.sketch import Sketch

_LEAST_SENTINEL = 1e3
"""The mildest mask in common use is -10,000."""
_SENTINEL_GAP = 16
"""A sentinel is at least this many times the size of every real value."""
_TAIL = 0.005
"""The share of the values that is left out at each end."""
_WIDEST = 0.1
"""Values that fill more of the whole axis than this can be seen on it."""
_BINS = 64


def bulk_of(sketch: Sketch) -> Bulk | None:
    """The values without sentinels and far tails, or None if the histogram of all the values shows them well."""
    values = sketch.values.astype(np.float64)
    if not values.size:
        return None
    is_real = np.abs(values) < _least_sentinel(values)
    real = values[is_real]
    weights = sketch.weights[is_real]
    below = np.cumsum(weights)
    first, last = np.searchsorted(below, [_TAIL * below[-1], (1 - _TAIL) * below[-1]])
    if not 0 < real[last] - real[first] < _WIDEST * (values[-1] - values[0]):
        return None
    kept = slice(first, last + 1)
    histogram = histogram_of(real[kept], weights[kept], _BINS)
    assert histogram is not None
    total = sketch.weights.sum()
    sentinels = sketch.weights[~is_real].sum()
    return Bulk(histogram, share=float(weights[kept].sum() / total), sentinels=float(sentinels / total))


def _least_sentinel(values: Array) -> float:
    """The size from which on sorted values are sentinels: the first huge one after a wide gap. Infinite with none."""
    if max(-values[0], values[-1]) < _LEAST_SENTINEL:
        return np.inf
    sizes = np.unique(np.abs(values[values != 0]))
    follows_gap = (sizes[1:] >= _LEAST_SENTINEL) & (sizes[1:] >= _SENTINEL_GAP * sizes[:-1])
    return float(sizes[1:][follows_gap].min(initial=np.inf))
