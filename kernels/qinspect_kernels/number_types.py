"""The number types that codes are stored in, as records. Importing this does not load Numba."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FLOAT16_MAX = 65504.0


@dataclass(frozen=True)
class NumberType:
    """The values that a code can take: every integer in [qmin, qmax], a small float format, or a table."""

    name: str
    bits: int
    qmin: float
    qmax: float
    levels: int
    """How many distinct finite values there are."""
    mantissa_bits: int | None = None
    """Set for float formats only."""
    min_exponent: int = 0
    """A float format's smallest normal number is 2 ** min_exponent."""
    overflow: float = nan
    """What a float format turns too large a value into when it does not saturate."""
    table: tuple[float, ...] = ()
    """The sorted values of a table format."""

    @property
    def is_integer(self) -> bool:
        return self.mantissa_bits is None and not self.table

    @property
    def stored_name(self) -> str:
        """The name of the type that a file stores its codes in, since formats have no narrow types."""
        return self.name.removesuffix("_narrow")

    @cached_property
    def container(self) -> np.dtype[Any]:
        """The smallest NumPy type that holds one code. That of a float or table format is its value."""
        if not self.is_integer:
            return np.dtype(np.float32)
        return np.min_scalar_type(min(int(self.qmin), -int(self.qmax) - 1) if self.qmin < 0 else int(self.qmax))


def integer_type(bits: int, *, signed: bool, narrow: bool = False) -> NumberType:
    """An integer type of any width. A narrow one gives up its lowest code if signed, else its highest."""
    qmin, qmax = (-(2 ** (bits - 1)) + narrow, 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    name = f"{'' if signed else 'u'}int{bits}{'_narrow' if narrow else ''}"
    return NumberType(name, bits, qmin, qmax, qmax - qmin + 1)


def _float_type(
    name: str, bits: int, largest: float, levels: int, mantissa: int, exponent: int, overflow: float
) -> NumberType:
    return NumberType(name, bits, -largest, largest, levels, mantissa, exponent, overflow)


_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip

_NAMED = (
    *(integer_type(bits, signed=signed) for bits in (*range(1, 33), 64) for signed in (True, False)),
    *(integer_type(bits, signed=signed, narrow=True) for bits in range(2, 33) for signed in (True, False)),
    _float_type("float8_e4m3fn", 8, 448.0, 253, 3, -6, nan),
    _float_type("float8_e4m3fnuz", 8, 240.0, 255, 3, -7, nan),
    _float_type("float8_e5m2", 8, 57344.0, 247, 2, -14, inf),
    _float_type("float8_e5m2fnuz", 8, 57344.0, 255, 2, -15, nan),
    _float_type("float6_e2m3fn", 6, 7.5, 63, 3, 0, 7.5),
    _float_type("float6_e3m2fn", 6, 28.0, 63, 2, -2, 28.0),
    _float_type("float4_e2m1fn", 4, 6.0, 15, 1, 0, 6.0),
    NumberType("nf4", 4, -1.0, 1.0, 16, table=_NF4),
)

NUMBER_TYPES = {number_type.name: number_type for number_type in _NAMED}
"""By name. The names are those of NumPy and ml_dtypes, where these have the type."""
