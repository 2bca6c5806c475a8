"""The fused pass's first stage, which depends on the scheme: it fills a chunk's buffers and picks its slots."""

from typing import Any

import numpy as np
from numba.extending import overload

from qinspect_kernels.compiling import OPTIONS, helper
from qinspect_kernels.formulas import FLOOR, STEPS, saturate, select
from qinspect_kernels.lanes import LANES, bits_of, multiply_add, to_int
from qinspect_kernels.layout import CHUNK, PADDED, parameters_at
from qinspect_kernels.memory import lane_numbers, load, load_floats, prefetch, store
from qinspect_kernels.reductions import count_of
from qinspect_kernels.schemes import PLACES
from qinspect_kernels.statistics.records import ABOVE, DISCARD, PAIR_BINS, SPARE, TAIL_SHIFT, TAIL_START


@helper
def _keep(chunk: Any, at: int, x: Any, y: Any, steps: Any, level: Any) -> None:
    store(chunk.x, at, x)
    store(chunk.y, at, y)
    store(chunk.steps, at, steps)
    store(chunk.levels, at, level)


@helper
def _is_clipped(level: Any, offset: Any, form: Any) -> Any:
    return (abs(offset) > 0.5) & (level == select(offset > 0, form.top, 0))


@helper
def _spared(slot: Any, fullest: Any) -> Any:
    return select(slot == fullest, lane_numbers() + SPARE, slot)


@helper
def _even_slot(value: Any, bins_per_unit: Any, histogram: int, x: Any) -> Any:
    slot = to_int(saturate(multiply_add(value, bins_per_unit, PAIR_BINS // 2 + 1), 0, PAIR_BINS + 1))
    return select((abs(x) < np.inf) & (abs(value) < np.inf), slot + histogram * (PAIR_BINS + 2), DISCARD)


def _quantizing(scheme: str) -> Any:
    ratio_of, rounded, real_of, output_of = STEPS[scheme]
    place_of = PLACES[scheme]
    is_affine = scheme != "range"
    is_plain = scheme == "plain"

    def quantize_chunk(kind, chunk, spread, values, other, first, count, form, rescales, settings, tally):  # type: ignore[no-untyped-def]
        fullest = np.int32(tally.fullest)
        for at in range(0, count, LANES):
            prefetch(values, first + at + 2 * CHUNK)
            x = load_floats(values, first + at, first + count)
            p = parameters_at(spread, at)
            if settings.clamps:
                tally.rectified += count_of((x < settings.clamp_low) | (x > settings.clamp_high))
                x = min(max(x, settings.clamp_low), settings.clamp_high)
            if settings.takes_codes:
                level = saturate(place_of(x, x, x, p, form)[0], 0, form.top)
                offset = x - x
                x = y = ideal = real_of(x, p, form)
            else:
                dividend = x
                if is_plain or (is_affine and form.rounding != FLOOR):
                    # A subnormal quotient rounds to zero anyway, and takes some CPUs a hundred times as long.
                    dividend = select(bits_of(abs(p[0])) - bits_of(abs(x)) > 100 << 23, 0, x)
                ratio = ratio_of(dividend, p, form)
                code = rounded(x, ratio, p, form)
                y = output_of(x, code, p, form)
                level, offset, ideal = place_of(x, ratio, code, p, form)
            if rescales:
                store(chunk.ideal, at, ideal)
            _keep(chunk, at, x, y, offset, level if is_plain else saturate(level, 0, form.top))
        per_step = settings.splits_per_step
        middle = settings.middle
        rows = settings.rows_per_level
        splits = settings.splits
        for at in range(0, count, LANES):  # apart, since the CPU overlaps short chains of steps better than long ones
            level = load(chunk.levels, at)
            offset = load(chunk.steps, at)
            split = multiply_add(offset, per_step, middle)
            if is_plain:
                is_clipped = abs(offset) > 0.5
            else:
                split = min(max(split, 0), settings.splits - 1)
                is_clipped = _is_clipped(level, offset, form)
            cell = multiply_add(np.floor(level * rows), splits, split)
            tail = (bits_of(offset) >> TAIL_SHIFT) + (ABOVE - TAIL_START)
            slot = select(is_clipped, tail, to_int(max(0, min(DISCARD, cell))))  # NaN goes to DISCARD
            store(chunk.slots, at, _spared(select(abs(load(chunk.x, at)) < np.inf, slot, DISCARD), fullest))
            store(chunk.clipped, at, select(is_clipped, 1, 0))

    return quantize_chunk


def _pairing(scheme: str) -> Any:
    ratio_of, rounded, _, _ = STEPS[scheme]
    place_of = PLACES[scheme]

    def pair_chunk(kind, chunk, spread, values, other, first, count, form, rescales, settings, tally):  # type: ignore[no-untyped-def]
        for at in range(0, count, LANES):
            prefetch(values, first + at + 2 * CHUNK)
            prefetch(other, first + at + 2 * CHUNK)
            x = load_floats(values, first + at, first + count)
            y = load_floats(other, first + at, first + count)
            store(chunk.slots, at, _even_slot(x, settings.bins_per_unit, 0, x))
            store(chunk.slots, PADDED + at, _even_slot(y, settings.bins_per_unit, 1, x))
            store(chunk.slots, 2 * PADDED + at, _even_slot(y - x, settings.bins_per_error, 2, x))
            if not settings.has_grid:
                _keep(chunk, at, x, y, y, y)
                store(chunk.clipped, at, 0)
                continue
            p = parameters_at(spread, at)
            ratio = ratio_of(x, p, form)
            stored_ratio = ratio_of(y, p, form)
            nearest, offset, _ = place_of(x, ratio, rounded(x, ratio, p, form), p, form)
            level, miss, _ = place_of(y, stored_ratio, rounded(y, stored_ratio, p, form), p, form)
            steps = select(x == y, 0, (nearest - level) + (offset - miss))
            _keep(chunk, at, x, y, steps, saturate(level, 0, form.top))
            store(chunk.clipped, at, select(_is_clipped(nearest, offset, form), 1, 0))

    return pair_chunk


KINDS = [(scheme, pairs) for scheme in STEPS for pairs in (False, True)]


def fill_chunk(*arguments: Any) -> Any:
    """The first argument is a constant index into `KINDS`."""


@overload(fill_chunk, prefer_literal=True, jit_options=OPTIONS)
def _fill_chunk(kind, chunk, spread, values, other, first, count, form, rescales, settings, tally):  # type: ignore[no-untyped-def]
    scheme, pairs = KINDS[kind.literal_value]
    return _pairing(scheme) if pairs else _quantizing(scheme)
