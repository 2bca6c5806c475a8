"""The fixed-size records that the fused pass reads and updates."""

import numpy as np

from qinspect_kernels.lanes import MOST_LANES
from qinspect_kernels.layout import CHUNK, PADDED

CELLS = 4096
"""The fine histogram: a row for each level (or group of levels), split by how far from that level a value was."""
TAIL_SHIFT = 20
TAIL_START = int(np.float32(0.5).view(np.int32)) >> TAIL_SHIFT
TAIL = (1 << 11) - TAIL_START
BELOW = CELLS
ABOVE = CELLS + (1 << 11)
"""A clipped value's slot is the top of the bits of its distance in steps, sign included: eight slots to an octave."""
DISCARD = BELOW + TAIL
SPARE = DISCARD + 1
"""The fullest slot is counted in a spare one for each lane, or each of its increments would wait for the one before."""
IDLE = SPARE + MOST_LANES
"""From here on, each lane has a slot that it counts in while no value waits to be counted."""
PAIR_BINS = 512
"""A pair uses three even histograms instead, for input, output and error. Each has a slot for overflow at both ends."""

SUMS = ("energy", "signal", "noise", "error", "clipped_noise", "steps")
COUNTS = ("finite", "inf", "non_finite_out", "zeros", "zeroed", "clipped", "rectified")

DISTANCE = np.dtype(
    [(name, "f8", MOST_LANES) for name in ("signal", "noise", "energy", "product", "max_error")], align=True
)
TALLY = np.dtype(
    [
        ("histogram", "u4", ABOVE + TAIL),
        *((name, "f8", MOST_LANES) for name in (*SUMS, "max_error")),
        ("minimum", "f4", MOST_LANES),
        ("maximum", "f4", MOST_LANES),
        *((name, "i8") for name in (*COUNTS, "fullest")),
    ],
    align=True,
)
"""Sums are kept lane by lane, and added up when they are read. The histogram's counts are narrow, to stay in cache."""

SETTINGS = np.dtype(
    [
        *(
            (name, "f4")
            for name in ("clamp_low", "clamp_high", "rows_per_level", "splits", "middle", "splits_per_step")
        ),
        *((name, "f4") for name in ("bins_per_unit", "bins_per_error")),
        *((name, "?") for name in ("clamps", "takes_codes", "has_grid")),
    ],
    align=True,
)

BUFFERS = np.dtype(
    [
        *((name, "f4", PADDED) for name in ("x", "ideal", "y", "steps", "clipped", "levels")),
        ("picks", "i4", PADDED),
        ("slots", "i4", 3 * CHUNK),
        ("has_clipped", "?"),
    ],
    align=True,
)
"""One chunk on its way through the stages. `x` is NaN past the end, so stages skip that as they skip any NaN.

`clipped` is 1 or 0, and is written only near a clipped value. `has_clipped` says that it needs clearing.
"""
