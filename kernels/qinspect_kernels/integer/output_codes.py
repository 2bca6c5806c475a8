"""From accumulators to codes, in every rounding at once.

Away from ties there are only three results. Rounding once gives the nearest integer. Rounding twice gives that of the
value nudged by half of the first rounding's step: up in ruy's form, and away from zero in gemmlowp's. So float32
settles nearly all values, and only lanes that have one within its error of a tie go through the exact formulas.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import DTypeLike

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.formulas import saturate, select
from qinspect_kernels.integer.fixed_point import quantize_multiplier
from qinspect_kernels.integer.roundings import SCALINGS, Parameters, Scaling, scaled
from qinspect_kernels.lanes import LANES
from qinspect_kernels.memory import lane_numbers, load, load_floats, on_stack, store_floats
from qinspect_kernels.number_types import Array
from qinspect_kernels.reductions import count_of

_TWICE = SCALINGS.index("tflite-double")
_UP = SCALINGS.index("tflite-double-half-up")
_EXACT = np.dtype([("values", "i8", LANES)])


class CodeLimits(NamedTuple):
    """Results are held to the codes low..high. Only those below `floor` or above `ceiling` count as saturated."""

    low: float
    high: float
    floor: float
    ceiling: float


class Rescaled(NamedTuple):
    codes: Array
    reals: Array
    """Float32, before rounding and saturation."""
    saturated: int
    changed: dict[Scaling, int]
    """How many codes each rounding would change. That of "tflite-int64" holds for int64 accumulators only."""


class Rescaler:
    """Brings accumulators [..., channels], whose unit is input scale x weight scale, onto an output's parameters."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        input_scale: Array,
        weight_scales: Array,
        output: Parameters,
        bounds: CodeLimits,
        dtype: DTypeLike,
        away: Any,
    ) -> None:
        """`away` marks the channels on which the half-up rounding sends ties away from zero after all."""
        self._zero_point = np.float32(output.zero_point)
        self._dtype = dtype
        self._bounds = tuple(np.float32(bound) - self._zero_point for bound in bounds)
        unit = input_scale.astype(np.float64) * weight_scales
        in_float32 = input_scale * weight_scales / output.scale
        in_float64 = unit / output.scale
        mantissa, exponent = quantize_multiplier(in_float64)
        # An estimate is sure within `margin` of an integer. With a multiplier that float32 spoils, it never is.
        nudge = np.where(exponent < 0, 2.0 ** (exponent - 1), 0)
        error = (abs(self._bounds[0]) + abs(self._bounds[1]) + 2) * 2.0**-21
        margin = np.where(abs(in_float32 - in_float64) <= 2**-22 * abs(in_float64), 0.5 - error, 0)
        around = np.arange(weight_scales.size + LANES)

        def rings(dtype: DTypeLike, *rows: Any) -> Array:
            """Each row runs on into its own start, so that a set of lanes can be read from any channel."""
            return np.array([np.asarray(row).take(around, mode="wrap") for row in rows], dtype)

        self._channels = weight_scales.size
        self._rings = (
            rings(np.float32, unit, in_float32, margin, nudge, np.where(away, -nudge, nudge)),
            rings(np.float64, in_float64)[0],
            rings(np.int64, mantissa, exponent, away),
        )

    def __call__(self, accumulators: Array, rounding: Scaling) -> Rescaled:
        if accumulators.shape[-1] != self._channels:
            raise ValueError(f"the accumulators have {accumulators.shape[-1]} channels, which the scales do not")
        codes = np.empty(accumulators.shape, self._dtype)
        reals = np.empty(accumulators.shape, np.float32)
        changed = np.zeros(len(SCALINGS), np.int64)
        parameters = *self._rings, SCALINGS.index(rounding), self._zero_point, *self._bounds
        rescale = _rescale(accumulators.dtype, codes.dtype)
        saturated = rescale(accumulators.ravel(), *parameters, codes.ravel(), reals.ravel(), changed)
        return Rescaled(codes, reals, saturated, dict(zip(SCALINGS, changed.tolist(), strict=True)))


def _signature(accumulator: Any, code: Any) -> tuple[Any, ...]:
    rings = array_of(np.float32, 2), array_of(np.float64), array_of(np.int64, 2)
    results = array_of(code), array_of(np.float32), array_of(np.int64)
    return input_of(accumulator), *rings, types.intp, *[types.float32] * 5, *results


@kernel(_signature)
def _rescale(
    accumulators: Array,
    floats: Array,
    in_float64: Array,
    integers: Array,
    chosen: int,
    zero_point: float,
    low: float,
    high: float,
    floor: float,
    ceiling: float,
    codes: Array,
    reals: Array,
    changed: Array,
) -> int:
    """Fill `codes`, `reals` and `changed`, and count the saturated. The rows of the rings lie `pitch` apart."""
    size, pitch, exact = accumulators.size, in_float64.size, on_stack(_EXACT).values
    channels = pitch - LANES
    advance = LANES % channels
    saturated = channel = by_once = by_twice = by_up = 0
    for first in range(0, size, LANES):
        values, in_float32 = load_floats(accumulators, first, size), load(floats, pitch + channel)
        store_floats(reals, first, size, values * load(floats, channel))
        margin, nudge = load(floats, 2 * pitch + channel), load(floats, 3 * pitch + channel)
        steps = min(max(values * in_float32, low - 1), high + 1)
        nudged = steps + select(steps < 0, 0 - nudge, nudge)
        nudged_up = steps + select(steps < 0, load(floats, 4 * pitch + channel), nudge)
        once, twice, up = np.rint(steps), np.rint(nudged), np.rint(nudged_up)
        distance = max(max(abs(steps - once), abs(nudged - twice)), abs(nudged_up - up))
        if count_of(distance < margin) == LANES and accumulators.itemsize == 4:  # int64's multiplier is too coarse
            whole = twice if chosen == _TWICE else up if chosen == _UP else once
            counted = (steps > low) & (steps < high)
            by_once += count_of((once != whole) & counted)
            by_twice += count_of((twice != whole) & counted)
            by_up += count_of((up != whole) & counted)
        else:
            for lane in range(LANES):
                exact[lane] = accumulators[first + lane] if first + lane < size else 0
            mantissa, exponent = load(integers, channel), load(integers, pitch + channel)
            away = load(integers, 2 * pitch + channel)
            results = scaled(load(exact, 0), in_float32, load(in_float64, channel), mantissa, exponent, away)
            counted = lane_numbers() < min(size - first, LANES)
            whole = select(counted, results[chosen].astype(np.float32), np.nan)
            for index in range(len(results)):
                other = saturate(results[index].astype(np.float32), low, high)
                changed[index] += count_of((other != saturate(whole, low, high)) & counted)
        saturated += count_of((whole < floor) | (whole > ceiling))
        store_floats(codes, first, size, saturate(whole, low, high) + zero_point)
        channel += advance
        channel -= channels if channel >= channels else 0
    for index in range(changed.size):
        changed[index] += by_twice if index == _TWICE else by_up if index == _UP else by_once
    return saturated
