"""Picking each value's slot in the fused pass's histogram, and counting the slots.

Slots wait in the chunk's buffer until the next chunk replaces them. So the scalar units, which count, work beside the
vector units and never wait for them, and a slot can still be changed once its chunk turns out to hold NaN or Inf.
"""

from typing import Any

import numpy as np

from qinspect_kernels.compiling import helper, stage
from qinspect_kernels.formulas import saturate, select
from qinspect_kernels.lanes import LANES, bits_of, multiply_add, to_int
from qinspect_kernels.layout import CHUNK
from qinspect_kernels.memory import lane_numbers, load, store
from qinspect_kernels.reductions import total
from qinspect_kernels.statistics.records import ABOVE, CELLS, IDLE, PAIR_BINS, SPARE, TAIL_SHIFT, TAIL_START


@helper
def cell_of(row: Any, offset: Any, settings: Any) -> Any:
    """The position in the fine histogram of a value that lies `offset` steps from a level of this row."""
    return multiply_add(row, settings.splits, multiply_add(offset, settings.splits_per_step, settings.middle))


@helper
def grid_slot(level: Any, offset: Any, is_clipped: Any, settings: Any, is_plain: bool) -> Any:
    """The slot of a value on the quantizer's own grid. It is arbitrary where the offset is NaN."""
    row = np.floor(level * settings.rows_per_level)
    cell = cell_of(row, offset, settings)
    if not is_plain:  # an offset can be out of its row's reach, and a grid can have no levels
        start = row * settings.splits
        cell = saturate(saturate(cell, start, start + (settings.splits - 1)), 0, CELLS - 1)
    return select(is_clipped, (bits_of(offset) >> TAIL_SHIFT) + (ABOVE - TAIL_START), to_int(cell))


@helper
def even_slot(value: Any, bins_per_unit: Any, histogram: int) -> Any:
    """The slot of a value in one of a pair's three histograms."""
    slot = to_int(saturate(multiply_add(value, bins_per_unit, PAIR_BINS // 2 + 1), 0, PAIR_BINS + 1))
    return slot + histogram * (PAIR_BINS + 2)


@helper
def replace_slots(histogram: Any, slots: Any, at: int, new: Any) -> None:
    """Count one set of the slots that wait, and put new ones in their place."""
    for lane in range(LANES):
        histogram[np.uint32(slots[np.uint64(at + lane)])] += 1
    store(slots, at, new)


@helper
def clear_slots(slots: Any, waiting: int) -> None:
    """Make the first `waiting` slots idle ones."""
    for at in range(0, waiting, LANES):
        store(slots, at, lane_numbers() + IDLE)


@helper
def fullest_count(tally: Any) -> int:
    """An estimate of the count of the fullest slot, with that of its spare ones."""
    return tally.histogram[tally.fullest] + LANES * tally.histogram[SPARE]


@stage
def settle_slots(tally: Any, slots: Any, waiting: int, first: int, count: int, is_last: bool) -> None:
    """Count all the slots that wait, after the last chunk or if another slot is to take over as the fullest."""
    histogram = tally.histogram
    place = first // CHUNK * 61 % CHUNK  # a fixed place would always be one column
    rival = slots[place if place < count else 0]
    takes_over = (histogram[rival] > 2 * fullest_count(tally) + LANES) & ((rival < SPARE) | (rival >= ABOVE))
    if takes_over | is_last:
        for at in range(0, waiting, LANES):
            replace_slots(histogram, slots, at, lane_numbers() + IDLE)
        histogram[tally.fullest] += total(load(histogram, SPARE))
        store(histogram, SPARE, 0)
        store(histogram, IDLE, 0)
        if takes_over:
            tally.fullest = rival
