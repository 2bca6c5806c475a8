"""The stages of the fused pass that all schemes share. Each is one loop over a chunk's buffers.

Sums are float64, in which no float32's square overflows or vanishes.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from qinspect_kernels.compiling import helper, stage
from qinspect_kernels.formulas import real_value, saturate, select
from qinspect_kernels.lanes import LANES, multiply_add, to_int, wide
from qinspect_kernels.layout import CHUNK, PADDED
from qinspect_kernels.memory import lane_numbers, load, load_floats, prefetch, repeated, store
from qinspect_kernels.reductions import count_of, highest, lowest, mask_bits, total
from qinspect_kernels.sketch import LARGEST, LARGEST_START, LOWEST_STRATUM, SAMPLE, SAMPLE_START, STRATA, STRATUM_SHIFT
from qinspect_kernels.statistics.records import SPARE


@helper
def _count_slots(histogram: Any, slots: Any, at: int) -> None:
    for lane in range(LANES):
        histogram[np.uint32(slots[np.uint64(at + lane)])] += 1


@helper
def add_totals(
    tally: Any,
    sums: Any,
    chunk: Any,
    reference: Any,
    first: int,
    count: int,
    pairs: bool,
    rescales: bool,
    threshold: Any,
) -> int:
    """Add to the sums and the histogram, in one loop so that the vector and scalar units work side by side.

    Where x is not finite it becomes NaN, for the later stages. Indices of the values beyond `threshold` go to
    `chunk.picks`, and their number is returned.
    """
    histogram, slots, distance = tally.histogram, chunk.slots, _load_distance(sums)
    energy, signal, noise = load(tally.energy, 0), load(tally.signal, 0), load(tally.noise, 0)
    errors, clipped_noise, steps = load(tally.error, 0), load(tally.clipped_noise, 0), load(tally.steps, 0)
    minimum, maximum, max_error = load(tally.minimum, 0), load(tally.maximum, 0), load(tally.max_error, 0)
    finite = zeros = zeroed = clipped = large = 0
    for at in range(0, count, LANES):
        x, y, offset = load(chunk.x, at), load(chunk.y, at), load(chunk.steps, at)
        ideal, is_clipped = load(chunk.ideal, at) if rescales else x, load(chunk.clipped, at) != 0
        if not pairs and reference.size:
            distance, _ = _add_distance(distance, y, reference, first + at, first + count)
        _count_slots(histogram, slots, at)
        if pairs:
            _count_slots(histogram, slots, PADDED + at)
            _count_slots(histogram, slots, 2 * PADDED + at)
        zeros += count_of(x == 0)
        if count_of(abs(x) + abs(y) < np.inf) == LANES:
            finite += LANES
            value = x
        else:
            is_finite = abs(x) < np.inf
            finite += count_of(is_finite)
            tally.inf += count_of(abs(x) == np.inf)
            tally.non_finite_out += count_of(is_finite & (y - y != 0))
            value, x, is_clipped = select(is_finite, x, 0), select(is_finite, x, np.nan), is_clipped & is_finite
            ideal, y, offset = select(is_finite, ideal, 0), select(is_finite, y, 0), select(is_finite, offset, 0)
            store(chunk.x, at, x)
        is_zeroed = (y == 0) & (ideal != 0)
        if rescales:
            energy, is_zeroed = multiply_add(wide(value), wide(value), energy), is_zeroed & (value != 0)
        zeroed += count_of(is_zeroed)
        clipped += count_of(is_clipped)
        beyond = mask_bits(abs(x) > threshold)
        while beyond:
            chunk.picks[np.uint64(large)] = at + trailing_zeros(beyond)  # type: ignore[call-arg]
            large, beyond = large + 1, beyond & (beyond - 1)
        minimum, maximum = min(minimum, x), max(maximum, x)
        ideal64, offset64 = wide(ideal), wide(offset)
        error = wide(y) - ideal64
        signal = multiply_add(ideal64, ideal64, signal)
        noise, steps = multiply_add(error, error, noise), multiply_add(offset64, offset64, steps)
        clipped_noise = select(is_clipped, multiply_add(error, error, clipped_noise), clipped_noise)
        errors, max_error = errors + error, max(max_error, abs(error))
    _store_distance(sums, distance)
    store(tally.energy, 0, energy if rescales else signal)
    store(tally.signal, 0, signal)
    store(tally.noise, 0, noise)
    store(tally.error, 0, errors)
    store(tally.clipped_noise, 0, clipped_noise)
    store(tally.steps, 0, steps)
    store(tally.minimum, 0, minimum)
    store(tally.maximum, 0, maximum)
    store(tally.max_error, 0, max_error)
    tally.finite += finite
    tally.zeros += zeros
    tally.zeroed += zeroed
    tally.clipped += clipped
    histogram[tally.fullest] += total(load(histogram, SPARE))
    store(histogram, SPARE, 0)
    rival = slots[min(first // CHUNK * 61 % CHUNK, count - 1)]  # a fixed place would always be one column
    if histogram[rival] > histogram[tally.fullest]:
        tally.fullest = rival
    return large


@stage
def add_distance(sums: Any, codes: Any, scale: Any, zero_point: Any, reference: Any) -> None:
    """The distance alone, for a whole tensor, and with its largest error."""
    distance, max_error = _load_distance(sums), load(sums.max_error, 0)
    for at in range(0, codes.size, LANES):
        got = real_value(load_floats(codes, at, codes.size), scale, zero_point)
        distance, error = _add_distance(distance, got, reference, at, codes.size)
        max_error = max(max_error, abs(error))
    _store_distance(sums, distance)
    store(sums.max_error, 0, max_error)


@helper
def _load_distance(sums: Any) -> Any:
    return load(sums.signal, 0), load(sums.noise, 0), load(sums.energy, 0), load(sums.product, 0)


@helper
def _store_distance(sums: Any, distance: Any) -> None:
    store(sums.signal, 0, distance[0])
    store(sums.noise, 0, distance[1])
    store(sums.energy, 0, distance[2])
    store(sums.product, 0, distance[3])


@helper
def _add_distance(distance: Any, got: Any, reference: Any, at: int, stop: int) -> Any:
    """The new sums, and the errors. NaN and Inf are not left out: they spoil the sums, as they would the results."""
    signal, noise, energy, product = distance
    prefetch(reference, at + 2 * CHUNK)
    wanted = load_floats(reference, at, stop)
    if stop - at < LANES:
        got, wanted = select(lane_numbers() < stop - at, got, 0), select(lane_numbers() < stop - at, wanted, 0)
    got64, wanted64 = wide(got), wide(wanted)
    error = got64 - wanted64
    signal, energy = multiply_add(wanted64, wanted64, signal), multiply_add(got64, got64, energy)
    noise, product = multiply_add(error, error, noise), multiply_add(got64, wanted64, product)
    return (signal, noise, energy, product), error


@stage
def tick_levels(seen: Any, chunk: Any, count: int) -> None:
    """Mark the levels that occur. The last entry of `seen` takes the values that are not finite."""
    for at in range(0, count, LANES):
        level = select(abs(load(chunk.x, at)) < np.inf, load(chunk.levels, at), seen.size - 1)
        store(chunk.picks, at, to_int(level))
    for at in range(0, count, LANES):
        for lane in range(LANES):
            seen[np.uint32(chunk.picks[np.uint64(at + lane)])] = True


@helper
def add_channels(
    extremes: Any,
    sums: Any,
    clipped: Any,
    chunk: Any,
    first: int,
    count: int,
    inner: int,
    channels: int,
    rescales: bool,
) -> None:
    """Add to each channel's minimum and maximum, its signal and noise, and its clipped count.

    A channel comes in runs of `inner` values. The arrays hold their figures end to end, each with LANES to spare.
    With runs of one, lanes are neighbouring channels, and few channels are repeated so that they fill the lanes.
    """
    pitch, at = clipped.size, 0
    width = pitch - LANES if inner == 1 else channels
    channel, left = first // inner % width, inner - first % inner
    while at < count:
        stop = at + (width - channel if inner == 1 else left)
        stop = stop if stop < count else count
        if inner == 1:
            for start in range(at, stop, LANES):
                to = channel + start - at
                x, ideal, error, is_clipped = _channel_terms(chunk, start, stop, rescales)
                low, high = load(extremes, to), load(extremes, pitch + to)
                if mask_bits((x < low) | (x > high) | is_clipped):  # seldom, and stores are the bottleneck
                    store(extremes, to, min(low, x))
                    store(extremes, pitch + to, max(high, x))
                    store(clipped, to, load(clipped, to) + to_int(select(is_clipped, 1, 0)))
                store(sums, to, multiply_add(ideal, ideal, load(sums, to)))
                store(sums, pitch + to, multiply_add(error, error, load(sums, pitch + to)))
            channel = 0
        else:
            low, high, clips = repeated(extremes[channel]), repeated(extremes[pitch + channel]), 0
            signal = noise = repeated(0.0)
            for start in range(at, stop, LANES):
                x, ideal, error, is_clipped = _channel_terms(chunk, start, stop, rescales)
                low, high, clips = min(low, x), max(high, x), clips + count_of(is_clipped)
                signal, noise = multiply_add(ideal, ideal, signal), multiply_add(error, error, noise)
            extremes[channel], extremes[pitch + channel] = lowest(low), highest(high)
            sums[channel] += total(signal)
            sums[pitch + channel] += total(noise)
            clipped[channel] += clips
            channel, left = channel + 1 if channel + 1 < width else 0, inner
        at = stop


@helper
def _channel_terms(chunk: Any, at: int, stop: int, rescales: bool) -> Any:
    x = select(lane_numbers() < stop - at, load(chunk.x, at), np.nan)
    counts = x == x
    ideal = wide(select(counts, load(chunk.ideal, at) if rescales else x, 0))
    error = wide(select(counts, load(chunk.y, at), 0)) - ideal
    return x, ideal, error, counts & (load(chunk.clipped, at) != 0)


@stage
def add_sample(
    sampler: Any, chunk: Any, large: int, first: int, count: int, inner: int, channels: int, stride: int
) -> None:
    """Count each of the `large` picked values in its stratum, and one in `stride` of the others `stride` times."""
    threshold, random = np.float32(sampler.threshold), sampler.random
    drawn, drawn_weight = sampler.drawn, sampler.drawn_weight
    for pick in range(large - -count // stride):
        random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        luck = np.int64(random >> np.uint64(8) & np.uint64(0xFFFFFFFF)) * 2.0**-32
        if pick < large:
            index = np.int64(chunk.picks[np.uint64(pick)])
        else:
            index = (pick - large) * stride + (np.int64(random >> np.uint64(40)) * stride >> 24)
        value = np.float32(chunk.x[np.uint64(index)] if index < count else 0)
        weight = 1.0 if pick < large else stride if abs(value) <= threshold and value != 0 else 0.0
        bits = value.view(np.int32)
        size = saturate(((bits & 0x7FFFFFFF) >> STRATUM_SHIFT) - LOWEST_STRATUM, 0, STRATA - 1)
        stratum = np.uint64(size + STRATA * (bits < 0))
        sampler.weights[stratum] += weight
        if luck * sampler.weights[stratum] < weight:
            sampler.values[stratum], sampler.channels[stratum] = value, (first + index) // inner % channels
        contest = np.uint64(LARGEST_START) + (random >> np.uint64(48)) % np.uint64(LARGEST)
        if pick < large and abs(value) > abs(sampler.values[contest]):
            sampler.values[contest], sampler.channels[contest] = value, (first + index) // inner % channels
        is_drawn = (pick >= large) & (abs(value) > 0)
        drawn, drawn_weight = drawn + is_drawn, drawn_weight + stride * is_drawn
        if (luck * drawn_weight < SAMPLE * stride or drawn <= SAMPLE) and is_drawn:
            place = SAMPLE_START + (drawn - 1 if drawn <= SAMPLE else np.int64(luck * drawn_weight) // stride)
            sampler.values[place], sampler.channels[place] = value, (first + index) // inner % channels
    sampler.random, sampler.drawn, sampler.drawn_weight = random, drawn, drawn_weight
    # The threshold drifts to where it picks half as many as the stride does, which bounds the cost.
    sampler.threshold *= 1 + (large - count / (2 * stride)) / CHUNK
    if sampler.threshold < 2.0**-24:
        sampler.threshold = 2.0**-24
