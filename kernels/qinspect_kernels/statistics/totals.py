"""The fused pass's main loop, which makes a chunk's sums and counts its histogram.

A chunk is summed in float32, which takes half the instructions, and its sums are then added up in float64. A chunk
that holds NaN or Inf, or whose squares overflow or vanish in float32, is summed again in float64.
"""

from itertools import product
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from qinspect_kernels.compiling import OPTIONS, helper, stage
from qinspect_kernels.formulas import STEPS, select
from qinspect_kernels.lanes import LANES, bits_of, from_bits, multiply_add, to_int, wide
from qinspect_kernels.layout import CHUNK, PADDED, parameters_at
from qinspect_kernels.memory import (
    address_of,
    copied,
    lane_numbers,
    load,
    load_floats,
    load_from,
    prefetch,
    repeated,
    store,
)
from qinspect_kernels.reductions import count_of, mask_bits, ones_in
from qinspect_kernels.statistics.filling import filling
from qinspect_kernels.statistics.records import DISCARD, SPARE
from qinspect_kernels.statistics.slots import cell_of, even_slot, fullest_count, grid_slot, replace_slots

_SMALLEST_SUM = 2.0**-80
"""Squares below 2**-126 lose digits in float32. A whole chunk of them is under 2**-37 of this."""
_COARSE_SCALE = 2.0**40
"""A scale beyond this is one that covers an attention mask, and divides ordinary values into subnormal ones."""
_OFTEN = 16
"""A case that comes in more than one in so many is cheaper to handle every time than to branch on or wait for."""


@helper
def _prepare(
    tally: Any, chunk: Any, values: Any, other: Any, first: int, count: int, settings: Any, pairs: bool
) -> Any:
    """The addresses at which whole sets of lanes can be read: of the clamped inputs, and of a pair's outputs.

    This also clears what the last chunk left in `chunk.clipped`.
    """
    for at in range(0, PADDED * chunk.has_clipped, LANES):
        store(chunk.clipped, at, 0)
    if not settings.clamps and count % LANES == 0:
        return address_of(values, first), address_of(other if pairs else values, first)
    for at in range(0, count, LANES):
        x = load_floats(values, first + at, first + count)
        if settings.clamps:
            tally.rectified += count_of((x < settings.clamp_low) | (x > settings.clamp_high))
            x = min(max(x, settings.clamp_low), settings.clamp_high)
        store(chunk.x, at, x)
        if pairs:
            store(chunk.y, at, load_floats(other, first + at, first + count))
    return address_of(chunk.x, 0), address_of(chunk.y, 0)


KINDS = list(product(STEPS, (False, True), (False, True)))
"""Each scheme, whether it measures pairs, and whether it rescales."""


def add_totals(*arguments: Any) -> Any:
    """Fill a chunk's buffers and add its sums. Returns how many values it picked, and whether float32 sufficed.

    If it did not, `add_totals_in_float64` must follow. The picks are the finite values beyond `threshold`.
    The first argument is a constant index into `KINDS`.
    """


@overload(add_totals, prefer_literal=True, jit_options=OPTIONS, strict=False)
def _add_totals(kind: Any, *_: Any) -> Any:
    scheme, pairs, rescales = KINDS[kind.literal_value]
    is_plain = scheme == "plain"
    fill = filling(scheme, pairs)

    def add(kind, tally, chunk, values, other, first, count, cursor, form, settings, keeps_levels, threshold):  # type: ignore[no-untyped-def]
        form, settings = copied(form), copied(settings)
        sources = _prepare(tally, chunk, values, other, first, count, settings, pairs)
        ahead = other if other.size else values
        histogram, slots, fullest = tally.histogram, chunk.slots, np.int32(tally.fullest)
        # Work that few tensors need is skipped. These flags change the speed, and never the result.
        is_coarse = mask_bits(abs(parameters_at(cursor, 0)[0]) > _COARSE_SCALE) != 0
        spares = fullest_count(tally) * _OFTEN > tally.finite
        needs_whole_formula = not pairs and (not is_plain or settings.rows_per_level != 1)
        never_skips = needs_whole_formula or tally.clipped * LANES * _OFTEN > tally.finite
        energy = signal = noise = errors = clipped_noise = steps = repeated(np.float32(0))
        minimum, maximum, max_error = load(tally.minimum, 0), load(tally.maximum, 0), bits_of(energy)
        threshold_bits = bits_of(repeated(threshold))
        zeros = zeroed = clipped = large = 0
        for at in range(0, count, LANES):
            prefetch(values, first + at + 2 * CHUNK)
            prefetch(ahead, first + at + 2 * CHUNK)
            x, y = load_from(sources, at, False)
            p = parameters_at(cursor, at)
            x, ideal, y, offset, level, is_clipped = fill(x, y, p, form, settings, is_coarse)
            store(chunk.x, at, x)
            store(chunk.y, at, y)
            store(chunk.steps, at, offset)
            if keeps_levels:
                store(chunk.levels, at, level)
            size = bits_of(abs(x))  # x86 has twice as many units for comparing integers
            is_zero = mask_bits(size < 1)
            is_zeroed = mask_bits(y == 0) & ~is_zero
            if rescales:
                store(chunk.ideal, at, ideal)
                energy = multiply_add(x, x, energy)
                is_zeroed &= mask_bits(ideal != 0)
            else:
                ideal = x
            error = y - ideal
            slot = to_int(cell_of(level, offset, settings))
            if mask_bits(is_clipped) | never_skips:
                slot = grid_slot(level, offset, is_clipped, settings, is_plain)
                store(chunk.clipped, at, select(is_clipped, 1, 0))
                clipped += count_of(is_clipped)
                clipped_noise = multiply_add(select(is_clipped, error, 0), error, clipped_noise)
            if pairs:
                replace_slots(histogram, slots, at, even_slot(x, settings.bins_per_unit, 0))
                replace_slots(histogram, slots, CHUNK + at, even_slot(y, settings.bins_per_unit, 1))
                replace_slots(histogram, slots, 2 * CHUNK + at, even_slot(error, settings.bins_per_error, 2))
            else:
                replace_slots(histogram, slots, at, slot)
                if spares:
                    store(slots, at, select(slot == fullest, lane_numbers() + SPARE, slot))
            zeros += ones_in(is_zero)
            zeroed += ones_in(is_zeroed)
            minimum, maximum = min(minimum, x), max(maximum, x)
            signal = multiply_add(ideal, ideal, signal)
            noise = multiply_add(error, error, noise)
            steps = multiply_add(offset, offset, steps)
            errors, max_error = errors + error, max(max_error, bits_of(abs(error)))
            beyond = mask_bits(size > threshold_bits)
            while beyond:
                pick = np.uint64(at + trailing_zeros(beyond))  # type: ignore[call-arg]
                chunk.picks[np.uint64(large)] = pick
                large += abs(chunk.x[pick]) < np.inf
                beyond &= beyond - 1
        chunk.has_clipped = clipped > 0
        tally.zeros += zeros
        sums = energy if rescales else signal, signal, noise, errors, clipped_noise, steps
        if not _add_if_sound(tally, sums, max_error, zeros == count and not rescales):
            return large, False
        store(tally.minimum, 0, minimum)
        store(tally.maximum, 0, maximum)
        tally.finite += count
        tally.zeroed += zeroed
        tally.clipped += clipped
        return large, True

    return add


@helper
def _add_if_sound(tally: Any, sums: Any, max_error_bits: Any, is_all_zero: bool) -> bool:
    """Add float32 sums, in the order of `SUMS`, unless they overflowed or vanished. Returns whether it did."""
    energy, signal, noise, errors, clipped_noise, steps = sums
    is_finite = count_of(energy + signal + noise + steps < np.inf) == LANES
    keeps_signal = (mask_bits(min(energy, signal) > _SMALLEST_SUM) != 0) | is_all_zero
    keeps_noise = (mask_bits(noise > _SMALLEST_SUM) != 0) | (mask_bits(max_error_bits > 0) == 0)
    if not is_finite & keeps_signal & keeps_noise:
        return False
    sums64 = wide(energy), wide(signal), wide(noise), wide(errors), wide(clipped_noise), wide(steps)
    _add_sums(tally, sums64, wide(from_bits(max_error_bits)))
    return True


@helper
def _add_to(sums: Any, terms: Any) -> None:
    store(sums, 0, load(sums, 0) + terms)


@helper
def _add_sums(tally: Any, sums: Any, max_error: Any) -> None:
    """`sums` are float64 lanes, in the order of `SUMS`."""
    _add_to(tally.energy, sums[0])
    _add_to(tally.signal, sums[1])
    _add_to(tally.noise, sums[2])
    _add_to(tally.error, sums[3])
    _add_to(tally.clipped_noise, sums[4])
    _add_to(tally.steps, sums[5])
    store(tally.max_error, 0, max(load(tally.max_error, 0), max_error))


@stage
def add_totals_in_float64(tally: Any, chunk: Any, count: int, pairs: bool, rescales: bool) -> None:
    """Add the sums of a chunk's finite inputs, from its buffers.

    For the later stages, the other inputs become NaN, their terms 0 and their slots `DISCARD`. `chunk.ideal` is filled.
    """
    slots = chunk.slots
    energy = signal = noise = errors = clipped_noise = steps = max_error = repeated(0.0)
    for at in range(0, count, LANES):
        x = load(chunk.x, at)
        is_finite = abs(x) < np.inf
        value = select(is_finite, x, 0)
        ideal = select(is_finite, load(chunk.ideal, at), 0) if rescales else value
        y = select(is_finite, load(chunk.y, at), 0)
        offset = select(is_finite, load(chunk.steps, at), 0)
        clipped = select(is_finite, load(chunk.clipped, at), 0)
        tally.finite += count_of(is_finite)
        tally.inf += count_of(abs(x) == np.inf)
        tally.non_finite_out += count_of(y - y != 0)
        tally.zeroed += count_of((y == 0) & (value != 0) & (ideal != 0))
        tally.clipped += count_of(clipped != 0)
        if pairs:
            store(slots, CHUNK + at, select(is_finite & (abs(y) < np.inf), load(slots, CHUNK + at), DISCARD))
            store(slots, 2 * CHUNK + at, select(abs(y - x) < np.inf, load(slots, 2 * CHUNK + at), DISCARD))
        store(slots, at, select(is_finite if pairs else is_finite & (offset == offset), load(slots, at), DISCARD))
        x = select(is_finite, x, np.nan)
        store(chunk.x, at, x)
        store(chunk.ideal, at, ideal)
        store(chunk.y, at, y)
        store(chunk.clipped, at, clipped)
        store(tally.minimum, 0, min(load(tally.minimum, 0), x))
        store(tally.maximum, 0, max(load(tally.maximum, 0), x))
        value64, ideal64, offset64 = wide(value), wide(ideal), wide(offset)
        error = wide(y) - ideal64
        energy = multiply_add(value64, value64, energy)
        signal = multiply_add(ideal64, ideal64, signal)
        noise = multiply_add(error, error, noise)
        steps = multiply_add(offset64, offset64, steps)
        clipped_noise = multiply_add(select(clipped != 0, error, 0), error, clipped_noise)
        errors, max_error = errors + error, max(max_error, abs(error))
    _add_sums(tally, (energy, signal, noise, errors, clipped_noise, steps), max_error)
