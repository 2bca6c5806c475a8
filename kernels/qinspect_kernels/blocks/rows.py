"""Passes over some whole rows of a weight."""

import numpy as np
from numba import boolean

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.formulas import select
from qinspect_kernels.lanes import LANES, wide
from qinspect_kernels.memory import lane_numbers, load_floats, repeated
from qinspect_kernels.number_types import Array
from qinspect_kernels.reductions import highest, total

RUN = 32
"""How many neighbouring values' error is summed to find a row's worst place."""
ROW = np.dtype([("peak", np.float32), ("column", np.int32), ("noise", np.float64)])
"""A row's largest magnitude, and the start and squared error of its worst run. An error of NaN counts as Inf."""


def widen(stored: Array) -> Array:
    """The values as contiguous float32. A kernel converts 16-bit floats, which NumPy does slowly."""
    if not (stored.flags.c_contiguous and stored.flags.aligned):
        stored = stored.copy()
    kind = stored.dtype.type.__name__
    if kind not in ("float16", "bfloat16"):
        with np.errstate(over="ignore"):
            return stored.astype(np.float32, copy=False)
    out = np.empty(stored.shape, np.float32)
    _widen()(stored.view(np.uint16).reshape(-1), kind == "float16", out.view(np.uint32).reshape(-1))
    return out


@kernel(lambda: (input_of(np.uint16), boolean, array_of(np.uint32)))
def _widen(halves: Array, is_float16: bool, out: Array) -> None:
    if not is_float16:
        for i in range(halves.size):
            out[i] = np.uint32(halves[i]) << 16
        return
    for i in range(halves.size):
        size, sign = np.int32(halves[i] & 0x7FFF), np.uint32((halves[i] & 0x8000) << 16)
        normal = np.uint32((size << 13) + (0x70000000 if size >= 0x7C00 else 0x38000000))
        subnormal = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
        out[i] = (subnormal if size < 0x400 else normal) | sign


def describe_rows(reference: Array, reals: Array, out: Array) -> None:
    """Fill in a ROW for each row of two float32 matrices."""
    if reference.shape != reals.shape or out.shape != reals.shape[:1]:
        raise ValueError(f"shapes {reference.shape}, {reals.shape} and {out.shape} do not fit each other")
    _describe_rows()(reference.reshape(-1), reals.reshape(-1), out)


@kernel(lambda: (input_of(np.float32), input_of(np.float32), array_of(ROW)))
def _describe_rows(reference: Array, reals: Array, out: Array) -> None:
    columns = reals.size // max(out.size, 1)
    for row in range(out.size):
        start, stop = row * columns, (row + 1) * columns
        peaks, worst, column = repeated(np.float32(0)), 0.0, 0
        for at in range(start, stop, RUN):
            squares = repeated(0.0)
            for part in range(at, min(at + RUN, stop), LANES):
                x, y = load_floats(reference, part, stop), load_floats(reals, part, stop)
                error = wide(select(lane_numbers() < stop - part, y - x, 0))
                peaks, squares = max(peaks, abs(y)), squares + error * error
            noise = total(squares)
            if not noise <= worst and worst < np.inf:
                worst, column = noise if noise == noise else np.inf, at - start
        out[row].peak, out[row].column, out[row].noise = highest(peaks), column, worst
