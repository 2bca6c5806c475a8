"""A quick test for NaN and Inf, in any float type."""

import numpy as np

from qinspect_kernels.number_types import Array

_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}
"""NumPy has no vector code for these types. Without its sign, a finite value's bits are below those of Inf."""


def all_finite(values: Array) -> bool:
    infinity = _INFINITY_BITS.get(values.dtype.name) if values.itemsize == 2 else None
    if infinity is None:
        return bool(np.isfinite(values).all())
    return bool((values.view(np.uint16) & 0x7FFF).max(initial=0) < infinity)
