"""Which int8 weights can saturate on x86 without VNNI. Importing this does not load Numba.

Those CPUs multiply uint8 inputs by int8 weights with PMADDUBSW, which holds each sum of two adjacent products to int16.
"""

import numpy as np

from qinspect_kernels.number_types import Array

INT16_MAX = 32767
UINT8_MAX = 255
LARGEST_SAFE_PAIR = INT16_MAX // UINT8_MAX
"""Two adjacent weights whose sum is no larger in magnitude cannot saturate, whatever the inputs."""


def pair_magnitudes(filters: Array) -> Array:
    """The magnitude of each pair's sum, as [outputs, pairs, *kernel], for codes [outputs, inputs, *kernel]."""
    paired = filters.shape[1] // 2 * 2
    return np.abs(np.add(filters[:, 0:paired:2], filters[:, 1:paired:2], dtype=np.int16, casting="unsafe"))


def are_safe(filters: Array) -> bool:
    """Whether no inputs make these [outputs, inputs, *kernel] weights saturate.

    Nearly all weights are settled by the first output's pairs or by their extremes, which take far less time.
    """
    if pair_magnitudes(filters[:1]).max(initial=0) > LARGEST_SAFE_PAIR:
        return False
    largest = max(int(filters.max(initial=0)), -int(filters.min(initial=0)))
    return 2 * largest <= LARGEST_SAFE_PAIR or bool(pair_magnitudes(filters).max(initial=0) <= LARGEST_SAFE_PAIR)
