"""The fused pass: a first stage fills a chunk's buffers for the shared stages. Each kind compiles on first use."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from qinspect_kernels.compiling import array_of, compile_kernel, input_of, kernel
from qinspect_kernels.formulas import FORM
from qinspect_kernels.layout import CHUNK, SPREAD, spread_parameters
from qinspect_kernels.memory import on_stack
from qinspect_kernels.sketch import SAMPLER
from qinspect_kernels.statistics.filling import KINDS, fill_chunk
from qinspect_kernels.statistics.records import BUFFERS, DISTANCE, SETTINGS, TALLY
from qinspect_kernels.statistics.stages import add_channels, add_distance, add_sample, add_totals, tick_levels

_VALUES = input_of(np.float32)
_ARGUMENTS = (
    *(_VALUES, _VALUES, types.intp, types.intp),
    *(array_of(np.float32, 2), array_of(np.int64), array_of(FORM), array_of(SETTINGS)),
    *(array_of(TALLY), array_of(DISTANCE), array_of(SAMPLER), array_of(np.bool_)),
    *(array_of(np.float32), array_of(np.float64), array_of(np.int32), *[types.intp] * 4),
)


@cache
def fused_pass(scheme: str, pairs: bool, rescales: bool) -> Callable[..., None]:
    """With `pairs`, `other` is the stored output. Else the pass quantizes, and `other` is the reference or empty.

    `rescales` says that the output without error is not the input itself.
    """
    kind = KINDS.index((scheme, pairs))

    def measure(  # type: ignore[no-untyped-def]
        values, other, start, stop, parameters, layout, forms, all_settings,
        tallies, distances, samplers, levels_seen, extremes, sums, clipped, run, inner, channels, stride,
    ):  # fmt: skip
        form = forms[0]
        settings = all_settings[0]
        tally = tallies[0]
        chunk = on_stack(BUFFERS)
        spread = on_stack(SPREAD)
        spread.until = 0
        for first in range(start, stop, CHUNK):
            count = min(CHUNK, stop - first)
            spread_parameters(spread, parameters, layout, first, count)
            fill_chunk(kind, chunk, spread, values, other, first, count, form, rescales, settings, tally)
            if levels_seen.size:
                tick_levels(levels_seen, chunk, count)
            threshold = np.float32(samplers[0].threshold)
            large = add_totals(tally, distances[0], chunk, other, first, count, pairs, rescales, threshold)
            if sums.size:
                add_channels(extremes, sums, clipped, chunk, first, count, run, channels, rescales)
            add_sample(samplers[0], chunk, large, first, count, inner, channels, stride)

    return compile_kernel(measure, scheme + "_pairs" * pairs + "_rescaling" * rescales, *_ARGUMENTS)


@kernel(lambda dtype: (array_of(DISTANCE), input_of(dtype), types.float32, types.float32, _VALUES))
def distance_pass(sums: Any, codes: Any, scale: float, zero_point: float, reference: Any) -> None:
    add_distance(sums[0], codes, scale, zero_point, reference)
