"""benchdnn's output stage: bias, scale, rounding and saturation."""

from typing import Any, NamedTuple, get_args

import numpy as np
from numba import types

import qinspect_kernels.schemes  # noqa: F401  # lets kernels call the formulas
from qinspect_kernels.compiling import array_of, kernel
from qinspect_kernels.formulas import nearest_integer
from qinspect_kernels.grids import Rounding
from qinspect_kernels.integer.accumulate import Staged
from qinspect_kernels.integer.configs import Config
from qinspect_kernels.number_types import Array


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
        low, high = (0, 0) if dst == np.float32 else (np.iinfo(dst).min, np.iinfo(dst).max)
        if out.size:
            rows = (
                _long_row(0 if bias is None else bias, columns),
                _long_row(1 if self.scales is None else self.scales, columns),
            )
            rounding = get_args(Rounding).index(self.rounding)
            finish = _finish(accumulators.dtype, dst)
            finish(accumulators.ravel(), *rows, rounding, float(self.zero_point), float(low), float(high), out.ravel())
        return out


def _long_row(per_column: Any, columns: int) -> Array:
    """A value for each column, repeated until a loop over them is long enough to be worth vectorising."""
    rows = np.empty((-(-512 // columns), columns), np.float32)
    rows[:] = per_column
    return rows.ravel()


def _signature(accumulator: Any, dst: Any) -> tuple[Any, ...]:
    limit = types.float64 if dst == np.int32 else types.float32  # float32 does not hold int32's limits
    return array_of(accumulator), *[array_of(np.float32)] * 2, types.intp, *[limit] * 3, array_of(dst)


@kernel(_signature)
def _finish(
    accumulators: Array,
    bias: Array,
    scales: Array,
    rounding: int,
    zero_point: float,
    low: float,
    high: float,
    out: Array,
) -> None:
    """(accumulator + bias) * scale in float32, then rounded and saturated if low < high."""
    for first in range(0, accumulators.size, bias.size):
        left = accumulators.size - first
        for i in range(np.uint64(bias.size if bias.size < left else left)):
            at = np.uint64(first) + i
            value = (np.float32(accumulators[at]) + bias[i]) * scales[i]
            whole = nearest_integer(value, zero_point, low, high, rounding)
            out[at] = whole if low < high else value
