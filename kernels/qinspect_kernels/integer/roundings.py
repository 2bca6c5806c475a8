"""The roundings with which runtimes bring codes onto other parameters.

Results are whole numbers that are not yet saturated, so that callers can tell what clips. A `helper` takes NumPy
arrays or, in the kernels, lanes.
"""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

import qinspect_kernels.schemes  # noqa: F401  # lets kernels call the formulas
from qinspect_kernels.compiling import helper
from qinspect_kernels.formulas import HALF_AWAY, TOWARD_ZERO, real_value, round_to_integer, saturate
from qinspect_kernels.integer.fixed_point import (
    INT32_MIN,
    quantize_multiplier,
    round_once,
    round_once_16bit,
    round_twice,
    shift_half_up,
)
from qinspect_kernels.number_types import Array

Scaling = Literal["float", "tflite-float64", "tflite-double", "tflite-double-half-up", "tflite-single", "tflite-int64"]
"""The roundings of an integer times a multiplier."""
SCALINGS: tuple[Scaling, ...] = get_args(Scaling)

Requantizing = Literal[Scaling, "nnapi", "nnapi-2018", "xnnpack-convert", "dequantize-quantize"]
REQUANTIZINGS: tuple[Requantizing, ...] = get_args(Requantizing)
_NNAPI, _NNAPI_2018, _CONVERT, _DEQUANTIZE = range(len(SCALINGS), len(REQUANTIZINGS))

Adding = Literal["tflite-double", "tflite-single", "tflite-vector", "xnnpack-add", "float"]


class Parameters(NamedTuple):
    """A float32 scale and an int64 zero point."""

    scale: Any
    zero_point: Any

    @classmethod
    def of(cls, scale: Any, zero_point: Any) -> "Parameters":
        return cls(np.asarray(scale, np.float32), np.asarray(zero_point).astype(np.int64))

    def reals(self, codes: Array) -> Array:
        return real_value(codes.astype(np.float32), self.scale, self.zero_point.astype(np.float32))


@helper
def scaled(value: Any, in_float32: Any, in_float64: Any, mantissa: Any, exponent: Any, away: Any) -> tuple[Any, ...]:
    """An int64 value times a multiplier, in each of SCALINGS. `away` makes the half-up form round as gemmlowp does."""
    return (
        np.rint(value.astype(np.float32) * in_float32).astype(np.float64),
        round_to_integer(value.astype(np.float64) * in_float64, HALF_AWAY),
        round_twice(value, mantissa, exponent, 1).astype(np.float64),
        round_twice(value, mantissa, exponent, away).astype(np.float64),
        round_once(value, mantissa, exponent).astype(np.float64),
        round_once_16bit(value, mantissa, exponent).astype(np.float64),
    )


@helper
def requantized(codes: Any, old: Any, new: Any, rounding: int) -> Any:
    """Whole float64 numbers. `old` and `new` are a float32 scale and a zero point; `rounding` indexes REQUANTIZINGS."""
    centered, zero_point = codes.astype(np.int64) - old[1].astype(np.int64), new[1].astype(np.float64)
    reals = real_value(centered.astype(np.float32), old[0], 0)
    if rounding in (_NNAPI, _NNAPI_2018):  # the zero point is added before rounding
        steps = reals.astype(np.float64) / new[0].astype(np.float64) + zero_point
        return round_to_integer(steps, HALF_AWAY if rounding == _NNAPI else TOWARD_ZERO)
    if rounding == _DEQUANTIZE:
        return np.rint(reals / new[0]).astype(np.float64) + zero_point
    ratio = old[0] / new[0]
    if rounding == _CONVERT:
        multiplier = saturate(np.rint(ratio * 256), INT32_MIN, -INT32_MIN).astype(np.int64)
        return shift_half_up(centered * multiplier, 8).astype(np.float64) + zero_point
    exact = old[0].astype(np.float64) / new[0].astype(np.float64)
    mantissa, exponent = quantize_multiplier(exact)
    return scaled(centered, ratio, exact, mantissa, exponent, 0)[rounding] + zero_point


def added(a: Array, b: Array, a_old: Parameters, b_old: Parameters, new: Parameters, rounding: Adding) -> Array:
    a_ratio = a_old.scale / new.scale
    b_ratio = b_old.scale / new.scale
    if rounding == "float":  # two fused multiply-adds, for which float64 stands in
        a_zero, b_zero, zero = (np.float32(parameters.zero_point) for parameters in (a_old, b_old, new))
        total = zero - (a_ratio * a_zero + b_ratio * b_zero)
        for codes, ratio in ((b, b_ratio), (a, a_ratio)):
            total = (codes.astype(np.float64) * ratio + total).astype(np.float32)
        return np.rint(total)

    headroom = 20 if a.itemsize == 1 else 15
    unsigned = a.dtype == np.uint8
    a = a.astype(np.int64) - a_old.zero_point
    b = b.astype(np.int64) - b_old.zero_point
    if rounding == "xnnpack-add":  # the larger multiplier gets 21 bits
        bits = np.clip(21 - np.frexp(np.maximum(a_ratio, b_ratio))[1], 0, 62).astype(np.int64)
        a_factor, b_factor = (np.rint(ratio * 2.0**bits).astype(np.int64) for ratio in (a_ratio, b_ratio))
        return shift_half_up(a * a_factor + b * b_factor, bits) + new.zero_point

    def times(value: Array, multiplier: Array, form: str) -> Array:
        mantissa, exponent = quantize_multiplier(multiplier)
        if form == "tflite-double":
            return round_twice(value, mantissa, exponent, 1)
        if form == "tflite-vector" and unsigned:  # its second step truncates
            return shift_half_up(value * mantissa, 31) >> -exponent
        return round_once(value, mantissa, exponent)

    common = 2 * np.maximum(a_old.scale, b_old.scale).astype(np.float64)
    total = times(a << headroom, a_old.scale / common, rounding) + times(b << headroom, b_old.scale / common, rounding)
    last = "tflite-double" if rounding == "tflite-vector" else rounding
    return times(total, common / 2**headroom / new.scale, last) + new.zero_point
