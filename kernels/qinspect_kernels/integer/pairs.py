"""Which inputs can saturate on x86 without VNNI, where each sum of two adjacent products is held to int16.

That takes large weights (see `weight_pairs`) and large inputs. Both are rare, so few rows need a second product.
"""

import numpy as np
from numba import types

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.integer.accumulate import Staged
from qinspect_kernels.lanes import LANES
from qinspect_kernels.memory import load_floats
from qinspect_kernels.number_types import Array
from qinspect_kernels.reductions import mask_bits

_EVEN_LANES = 0x5555


def rows_at_risk(staged: Staged) -> Array:
    """The flat indices of some positions, among them all whose inputs could make any weights saturate."""
    inputs = staged.weights.shape[1]
    walk = staged.walk
    at_risk = np.empty(walk.rows.size, np.bool_)
    _mark_rows(staged.source.dtype)(staged.source, walk.rows, walk.runs, inputs, at_risk)
    return at_risk.nonzero()[0]


@kernel(lambda dtype: (input_of(dtype), array_of(np.int64), array_of(np.int64), types.intp, array_of(np.bool_)))
def _mark_rows(source: Array, rows: Array, runs: Array, inputs: int, at_risk: Array) -> None:
    """Mark the rows that have a large pair of inputs. Whole sets of lanes are read, so a neighbour may mark one too."""
    for row in range(rows.size):
        run = large = 0
        while run < runs.size and not large:
            at = rows[row] + runs[run]
            stop, run = at + inputs - 1, run + 1
            while at < stop and not large:
                sums = load_floats(source, at, source.size) + load_floats(source, at + 1, source.size)
                large, at = mask_bits(sums > 32768 / 128) & _EVEN_LANES, at + LANES
        at_risk[row] = large != 0
