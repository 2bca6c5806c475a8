"""The stages of the fused pass that follow its main loop. Each is one loop over a chunk's buffers.

Sums are float64, in which no float32's square overflows or vanishes.
"""

from typing import Any

import numpy as np

from qinspect_kernels.compiling import helper, stage
from qinspect_kernels.formulas import real_value, select
from qinspect_kernels.lanes import LANES, MOST_LANES, multiply_add, to_int, wide
from qinspect_kernels.layout import CHUNK
from qinspect_kernels.memory import lane_numbers, load, load_floats, prefetch, repeated, store
from qinspect_kernels.reductions import count_of, highest, lowest, mask_bits, total
from qinspect_kernels.sketch import LARGEST, LARGEST_START, LOWEST_STRATUM, SAMPLE, SAMPLE_START, STRATA, STRATUM_SHIFT


@helper
def add_distance(sums: Any, codes: Any, scale: Any, zero_point: Any, reference: Any, first: int, count: int) -> None:
    """Add the distance of `count` codes' real values from the reference's values, which begin at index `first`.

    NaN and Inf are not left out: they spoil the sums, as they would the results.
    """
    signal, noise, energy, product = (
        load(sums.signal, 0),
        load(sums.noise, 0),
        load(sums.energy, 0),
        load(sums.product, 0),
    )
    max_error = load(sums.max_error, 0)
    for at in range(0, count, LANES):
        prefetch(reference, first + at + 2 * CHUNK)
        got = real_value(load_floats(codes, at, count), scale, zero_point)
        wanted = load_floats(reference, first + at, first + count)
        if count - at < LANES:
            counts = lane_numbers() < count - at
            got, wanted = select(counts, got, 0), select(counts, wanted, 0)
        got64, wanted64 = wide(got), wide(wanted)
        error = got64 - wanted64
        signal, energy = multiply_add(wanted64, wanted64, signal), multiply_add(got64, got64, energy)
        noise, product = multiply_add(error, error, noise), multiply_add(got64, wanted64, product)
        max_error = max(max_error, abs(error))
    store(sums.signal, 0, signal)
    store(sums.noise, 0, noise)
    store(sums.energy, 0, energy)
    store(sums.product, 0, product)
    store(sums.max_error, 0, max_error)


@stage
def tick_levels(seen: Any, chunk: Any, count: int) -> None:
    """Mark the levels that occur. The last entry of `seen` takes the values that are not finite."""
    for at in range(0, count, LANES):
        level = select(abs(load(chunk.x, at)) < np.inf, load(chunk.levels, at), seen.size - 1)
        store(chunk.picks, at, to_int(level))
    for at in range(0, count, LANES):
        for lane in range(LANES):
            seen[np.uint32(chunk.picks[np.uint64(at + lane)])] = True


@stage
def add_channels(
    extremes: Any,
    sums: Any,
    clipped: Any,
    chunk: Any,
    ideals: Any,
    first: int,
    count: int,
    inner: int,
    channels: int,
) -> None:
    """Add to each channel's minimum and maximum, its signal and noise, and its clipped count.

    `ideals` is the chunk's buffer of outputs without error.
    A channel comes in runs of `inner` values. The arrays hold their figures end to end, with MOST_LANES to spare.
    With runs of one, lanes are neighbouring channels, and few channels are repeated so that they fill the lanes.
    """
    pitch, at = clipped.size, 0
    width = pitch - MOST_LANES if inner == 1 else channels
    channel, left = first // inner % width, inner - first % inner
    while at < count:
        stop = at + (width - channel if inner == 1 else left)
        stop = stop if stop < count else count
        if inner == 1:
            for start in range(at, stop, LANES):
                to = channel + start - at
                x, ideal, error, is_clipped = _channel_terms(chunk, ideals, start, stop)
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
                x, ideal, error, is_clipped = _channel_terms(chunk, ideals, start, stop)
                low, high, clips = min(low, x), max(high, x), clips + count_of(is_clipped)
                signal, noise = multiply_add(ideal, ideal, signal), multiply_add(error, error, noise)
            extremes[channel], extremes[pitch + channel] = lowest(low), highest(high)
            sums[channel] += total(signal)
            sums[pitch + channel] += total(noise)
            clipped[channel] += clips
            channel, left = channel + 1 if channel + 1 < width else 0, inner
        at = stop


@helper
def _channel_terms(chunk: Any, ideals: Any, at: int, stop: int) -> Any:
    x, ideal, y, clipped = load(chunk.x, at), load(ideals, at), load(chunk.y, at), load(chunk.clipped, at)
    if stop - at < LANES:
        counts = lane_numbers() < stop - at
        x, ideal, y = select(counts, x, np.nan), select(counts, ideal, 0), select(counts, y, 0)
        clipped = select(counts, clipped, 0)
    return x, wide(ideal), wide(y) - wide(ideal), clipped != 0


@stage
def add_sample(
    sampler: Any, chunk: Any, large: int, first: int, count: int, inner: int, channels: int, stride: int
) -> None:
    """Count each of the `large` picked values in its stratum, and one in `stride` of the others `stride` times."""
    threshold, random = np.float32(sampler.threshold), sampler.random
    drawn, drawn_weight = sampler.drawn, sampler.drawn_weight
    strides = (count + stride - 1) // stride
    for pick in range(large + strides):
        random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        luck = np.int64(random >> np.uint64(8) & np.uint64(0xFFFFFFFF)) * 2.0**-32
        if pick < large:
            index = np.int64(chunk.picks[np.uint64(pick)])
        else:
            index = (pick - large) * stride + (np.int64(random >> np.uint64(40)) * stride >> 24)
        value = np.float32(chunk.x[np.uint64(index)] if index < count else 0)
        weight = 1.0 if pick < large else stride if abs(value) <= threshold and value != 0 else 0.0
        bits = value.view(np.int32)
        rank = ((bits & 0x7FFFFFFF) >> STRATUM_SHIFT) - LOWEST_STRATUM
        size = 0 if rank < 0 else rank if rank < STRATA else STRATA - 1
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
