"""The scale layer."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.integer.scale_shapes import scale_misfit
from qinspect_kernels.lanes import LANES
from qinspect_kernels.layout import SPREAD, Broadcast, next_chunk, parameters_at
from qinspect_kernels.memory import load_floats, on_stack, store_floats
from qinspect_kernels.number_types import Array

_SMALLEST = 4096
"""NumPy is done with fewer values before the kernel has started."""
_misfit = lru_cache(maxsize=256)(scale_misfit)


def scale(x: ArrayLike, scale: ArrayLike, bias: ArrayLike | None = None, *, layer: str = "scale") -> Array:
    """x * scale + bias in float32. Shapes that break the rules of `scale_misfit` raise an error that names `layer`."""
    x = np.asarray(x, np.float32)
    scale = np.asarray(scale, np.float32)
    if misfit := _misfit(x.shape, scale.shape, None if bias is None else np.shape(bias)):
        raise ValueError(f"broadcast-mismatch: {layer}: {misfit}")
    if x.size < _SMALLEST:
        with np.errstate(all="ignore"):
            return x * scale if bias is None else x * scale + np.asarray(bias, np.float32)
    out = np.empty(x.shape, np.float32)
    offsets = np.full(scale.shape, -0.0) if bias is None else np.reshape(bias, scale.shape)
    _scale()(x.ravel(), *Broadcast((scale, offsets)).over(x.shape), out.reshape(-1))
    return out


@kernel(lambda: (input_of(np.float32), array_of(np.float32, 2), array_of(np.int64), array_of(np.float32)))
def _scale(x: Array, parameters: Array, layout: Array, out: Array) -> None:
    spread = on_stack(SPREAD)
    first = 0
    while first < x.size:
        count, cursor = next_chunk(spread, parameters, layout, first, x.size)
        for at in range(0, count, LANES):
            p = parameters_at(cursor, at)
            store_floats(out, first + at, x.size, load_floats(x, first + at, x.size) * p[0] + p[1])
        first += count
