"""benchdnn's output stage: bias, scale, rounding and saturation."""

from functools import cache
from typing import Any, NamedTuple, get_args

import numpy as np
from numba import types

import qinspect_kernels.schemes  # noqa: F401  # lets kernels call the formulas
from qinspect_kernels.compiling import Kernel, array_of, compile_kernel
from qinspect_kernels.formulas import nearest_integer
from qinspect_kernels.grids import Rounding
from qinspect_kernels.integer.accumulate import Staged
from qinspect_kernels.integer.configs import Config
from qinspect_kernels.lanes import LANES, wide
from qinspect_kernels.memory import load, load_floats, store_floats
from qinspect_kernels.number_types import Array

ROUNDINGS = get_args(Rounding)


class OutputStage(NamedTuple):
    """The step from accumulators to results. Bias and scales have one value, or one for each output."""

    config: Config
    bias: Array | None
    scales: Array | None
    zero_point: int
    rounding: Rounding

    @property
    def _exact_bias(self) -> Array | None:
        """The bias, if the accumulators can start from it."""
        if self.bias is None or self.config.accumulator in (np.float32, self.bias.dtype):
            return self.bias
        with np.errstate(invalid="ignore"):
            whole = self.bias.astype(np.int32)
        return whole if (whole == self.bias).all() else None

    def run(self, staged: Staged, saturate_pairs: bool) -> Array:
        start = self._exact_bias
        accumulators = staged.accumulate(start, saturate_pairs)
        dst = self.config.dst
        columns = accumulators.shape[-1]
        bias = self.bias if start is None else None
        if bias is None and self.scales is None and dst == accumulators.dtype:
            if self.zero_point:
                accumulators += self.zero_point
            return accumulators
        out = np.empty(accumulators.shape, dst)
        if out.size:
            rings = np.empty((2, -(-LANES // columns) + 1, columns), np.float32)
            rings[0] = 0 if bias is None else bias
            rings[1] = 1 if self.scales is None else self.scales
            rounding = ROUNDINGS.index(self.rounding)
            finish = _finish(accumulators.dtype, dst)
            finish(accumulators.ravel(), rings.ravel(), columns, rounding, self.zero_point, out.ravel())
        return out


@cache
def _finish(accumulator: np.dtype[Any], dst: np.dtype[Any]) -> Kernel:
    """The kernel that gives (accumulator + bias) * scale in float32, rounded and saturated if `dst` is an integer."""
    rounds = dst.kind != "f"
    low, high = (float(np.iinfo(dst).min), float(np.iinfo(dst).max)) if rounds else (0.0, 0.0)
    is_wide = dst.itemsize == 4  # float32 does not hold int32's limits

    def finish(accumulators: Array, rings: Array, columns: int, rounding: int, zero_point: float, out: Array) -> None:
        """`rings` has the biases and then the scales, each repeated so that lanes can be read from any column."""
        advance = LANES % columns
        column = 0
        for at in range(0, out.size, LANES):
            value = (load_floats(accumulators, at, out.size) + load(rings, column)) * load(
                rings, rings.size // 2 + column
            )
            if not rounds:
                store_floats(out, at, out.size, value)
            elif is_wide:
                store_floats(out, at, out.size, nearest_integer(wide(value), zero_point, low, high, rounding))
            else:
                store_floats(out, at, out.size, nearest_integer(value, zero_point, low, high, rounding))
            column += advance
            column -= columns if column >= columns else 0

    arguments = array_of(accumulator), array_of(np.float32), types.intp, types.intp, types.float64, array_of(dst)
    return compile_kernel(finish, "for", *arguments)
