"""TFLite's fixed-point multiplier, and the ways of rounding a product with it.

The formulas take int64 values, as NumPy arrays or, in the kernels, as lanes.
"""

from typing import Any

from qinspect_kernels.compiling import helper
from qinspect_kernels.formulas import saturate, select
from qinspect_kernels.lanes import float64_bits

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1


@helper
def quantize_multiplier(multiplier: Any) -> tuple[Any, Any]:
    """The int64 mantissa and exponent for which a float64 multiplier = mantissa * 2 ** (exponent - 31).

    NaN and a multiplier under 2 ** -32 become 0, and one of 2 ** 30 or more stops just short of that.
    """
    # A float64 is 11 bits of exponent and 52 of fraction. Rounding off 22 of these carries into the exponent by itself.
    bits = shift_half_up(float64_bits(saturate(abs(multiplier), 0, 2**30 - 0.5)), 22)
    mantissa, exponent = (bits & (2**30 - 1)) + 2**30, (bits >> 30) - 1022
    mantissa = select(multiplier < 0, 0 - mantissa, mantissa)
    return select(exponent < -31, 0, mantissa), select(exponent < -31, 0, exponent)


@helper
def shift_half_up(value: Any, bits: Any) -> Any:
    """value / 2 ** bits, with ties toward plus infinity."""
    return (value + ((1 << bits) >> 1)) >> bits


@helper
def round_twice(value: Any, mantissa: Any, exponent: Any, away: Any) -> Any:
    """Round the product's high half, as ARM's SQRDMULH does, and then the shift that is left.

    The second rounding sends ties away from zero in gemmlowp, where `away` is 1, and up in ruy, where it is 0.
    """
    left = select(exponent > 0, exponent, 0)
    high = shift_half_up(saturate(value << left, INT32_MIN, INT32_MAX) * mantissa, 31)
    return shift_half_up(select((high < 0) & (exponent < 0), high - away, high), left - exponent)


@helper
def round_once(value: Any, mantissa: Any, exponent: Any) -> Any:
    return shift_half_up(value * mantissa, 31 - exponent)


@helper
def round_once_16bit(value: Any, mantissa: Any, exponent: Any) -> Any:
    """The form for int64 accumulators, which leave room for only 16 bits of mantissa."""
    short = saturate(shift_half_up(mantissa, 16), -32768, 32767)
    return shift_half_up(value * short, select(exponent < 15, 15 - exponent, 0))
