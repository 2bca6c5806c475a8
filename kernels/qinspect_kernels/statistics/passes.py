"""The fused pass: its main loop fills a chunk's buffers for the later stages. Each kind compiles on first use."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from qinspect_kernels.compiling import array_of, compile_kernel, input_of, kernel
from qinspect_kernels.formulas import FORM
from qinspect_kernels.layout import CHUNK, SPREAD, next_chunk
from qinspect_kernels.memory import on_stack
from qinspect_kernels.sketch import SAMPLER
from qinspect_kernels.statistics.records import BUFFERS, DISTANCE, SETTINGS, TALLY
from qinspect_kernels.statistics.slots import clear_slots, settle_slots
from qinspect_kernels.statistics.stages import add_channels, add_distance, add_sample, tick_levels
from qinspect_kernels.statistics.totals import KINDS, add_totals, add_totals_in_float64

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
    kind = KINDS.index((scheme, pairs, rescales))
    waiting = 3 * CHUNK if pairs else CHUNK

    def measure(  # type: ignore[no-untyped-def]
        values, other, start, stop, parameters, layout, forms, all_settings,
        tallies, distances, samplers, levels_seen, extremes, sums, clipped, run, inner, channels, stride,
    ):  # fmt: skip
        form = forms[0]
        settings = all_settings[0]
        tally = tallies[0]
        chunk = on_stack(BUFFERS)
        spread = on_stack(SPREAD)
        clear_slots(chunk.slots, waiting)
        chunk.has_clipped = True
        first = start
        while first < stop:
            count, cursor = next_chunk(spread, parameters, layout, first, stop)
            threshold = np.float32(samplers[0].threshold)
            large, fits = add_totals(
                kind, tally, chunk, values, other, first, count, cursor, form, settings, levels_seen.size > 0, threshold
            )
            if not fits:
                add_totals_in_float64(tally, chunk, count, pairs, rescales)
            settle_slots(tally, chunk.slots, waiting, first, count, first + count == stop)
            if not pairs and other.size:
                add_distance(distances[0], chunk.y, 1, 0, other, first, count)
            if sums.size:
                ideals = chunk.x if fits and not rescales else chunk.ideal
                add_channels(extremes, sums, clipped, chunk, ideals, first, count, run, channels)
            add_sample(samplers[0], chunk, large, first, count, inner, channels, stride)
            if levels_seen.size:
                tick_levels(levels_seen, chunk, count)
            first += count

    return compile_kernel(measure, scheme + "_pairs" * pairs + "_rescaling" * rescales, *_ARGUMENTS)


@kernel(lambda dtype: (array_of(DISTANCE), input_of(dtype), types.float32, types.float32, _VALUES))
def distance_pass(sums: Any, codes: Any, scale: float, zero_point: float, reference: Any) -> None:
    add_distance(sums[0], codes, scale, zero_point, reference, 0, codes.size)
