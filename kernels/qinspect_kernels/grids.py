"""A quantizer's parameters, lined up with the tensor that they apply to. Importing this does not load Numba.

An entry is one set of parameters: for the whole tensor, for a channel or for a block. Both kinds of grid answer the
same questions, so that callers need not tell them apart.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from qinspect_kernels.number_types import Array, NumberType, integer_type

Rounding = Literal["half_even", "half_away", "floor", "toward_zero"]


def real_value(code: Any, scale: Any, zero_point: Any) -> Any:
    return scale * (code - zero_point)


def _in_order(one: Array, other: Array) -> tuple[Array, Array]:
    return np.minimum(one, other), np.maximum(one, other)


class _Grid(ABC):
    PARAMETER_NAMES: ClassVar[tuple[str, ...]]

    @property
    def parameters(self) -> tuple[Array, ...]:
        """The arrays, in the order of `PARAMETER_NAMES`."""
        return tuple(getattr(self, name) for name in self.PARAMETER_NAMES)

    def with_parameters(self, *parameters: Array) -> Self:
        return replace(self, **dict(zip(self.PARAMETER_NAMES, parameters, strict=True)))  # type: ignore[type-var]

    def take(self, entries: Array | int) -> Self:
        """The grid of the chosen entries, from one whose parameters are 1-D."""
        return self.with_parameters(*(np.asarray(values[entries]) for values in self.parameters))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the entries, which is () if one serves the whole tensor."""
        return self.parameters[0].shape

    @property
    def size(self) -> int:
        """The number of entries."""
        return self.parameters[0].size

    @property
    def is_per_tensor(self) -> bool:
        return self.size == 1 and self._blocked_axis is None

    @property
    def channel_axis(self) -> int | None:
        """The axis whose index users call the channel: the first on which the parameters vary, a blocked one last."""
        varying = [axis for axis, count in enumerate(self.shape) if count != 1]
        return min(varying, key=lambda axis: axis == self._blocked_axis, default=None)

    @property
    def _blocked_axis(self) -> int | None:
        return None

    @property
    @abstractmethod
    def output_range(self) -> tuple[Array, Array]:
        """The lowest and highest real value that each entry can give, in float64."""

    @property
    @abstractmethod
    def input_range(self) -> tuple[Array, Array]:
        """The lowest and highest value that each entry passes unclipped, in float64."""

    @property
    @abstractmethod
    def step(self) -> Array:
        """Each entry's distance between two output levels, in float64. For a float or table type it is the scale."""

    @property
    @abstractmethod
    def invalid(self) -> Array:
        """Which entries strict mode refuses: those with NaN, Inf, an empty range or an inverted one."""

    @property
    def rangeless(self) -> Array:
        """Which entries have no range to measure against: the invalid ones, and those that only binarize."""
        return self.invalid

    @property
    @abstractmethod
    def input_line(self) -> tuple[Array, Array]:
        """Each entry's slope and intercept from a code to the input that it stands for, in float64."""

    @property
    @abstractmethod
    def starts_at_zero(self) -> bool:
        """Whether the range begins at zero, as it does after a ReLU."""

    @property
    def real_type(self) -> np.dtype[Any]:
        """The float type to which real values are rounded."""
        return np.dtype(np.float32)

    @property
    @abstractmethod
    def is_symmetric(self) -> bool:
        """Whether the codes are signed and zero is the middle one. Entries that are not numbers do not count."""

    @abstractmethod
    def integer_type(self, bits: int | None = None) -> NumberType:
        """The type that an affine quantizer of the same signedness has, with these bits or with the grid's own."""

    @abstractmethod
    def on_output_range(self) -> Self:
        """The grid that rounds values which are already on the output's scale."""


@dataclass(frozen=True, eq=False)
class AffineGrid(_Grid):
    """real = scale * (code - zero_point).

    Both arrays have one shape, which broadcasts against the tensor. With `block = (axis, size)`, each entry along
    that axis stands for `size` consecutive values instead, and the last block may be short.
    """

    PARAMETER_NAMES = ("scale", "zero_point")

    scale: Array
    """Float32, or float16 or bfloat16 where real values are rounded to that type."""
    zero_point: Array
    dtype: NumberType
    block: tuple[int, int] | None = None
    rounding: Rounding = "half_even"
    saturate: bool = True
    """False lets a float format overflow to `dtype.overflow`."""
    division_type: str = "float32"
    """The type in which a value is divided by the scale: float32, float16 or bfloat16."""

    @property
    def levels(self) -> int:
        return self.dtype.levels

    @property
    def _blocked_axis(self) -> int | None:
        return self.block[0] if self.block else None

    @property
    @np.errstate(invalid="ignore")
    def output_range(self) -> tuple[Array, Array]:
        scale = self.scale.astype(np.float64)
        zero_point = self.zero_point.astype(np.float64)
        return _in_order(real_value(self.dtype.qmin, scale, zero_point), real_value(self.dtype.qmax, scale, zero_point))

    @property
    def input_range(self) -> tuple[Array, Array]:
        return self.output_range

    @property
    def step(self) -> Array:
        return np.abs(self.scale, dtype=np.float64)

    @property
    def invalid(self) -> Array:
        return ~np.isfinite(self.scale) | ~np.isfinite(self.zero_point) | (self.scale == 0)

    @property
    def input_line(self) -> tuple[Array, Array]:
        scale = self.scale.astype(np.float64)
        return scale, -scale * self.zero_point.astype(np.float64)

    @property
    def starts_at_zero(self) -> bool:
        return bool(np.all(self.zero_point == self.dtype.qmin))

    @property
    def real_type(self) -> np.dtype[Any]:
        return self.scale.dtype

    @property
    def is_symmetric(self) -> bool:
        return bool(self.dtype.qmin < 0 and not self.zero_point.any())

    def integer_type(self, bits: int | None = None) -> NumberType:
        return self.dtype if bits is None else integer_type(bits, signed=self.dtype.qmin < 0)

    def on_output_range(self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class RangeGrid(_Grid):
    """FakeQuantize: `levels` even steps over the input range, mapped onto the output range.

    The four float32 arrays have one shape, which broadcasts against the tensor.
    """

    PARAMETER_NAMES = ("input_low", "input_high", "output_low", "output_high")
    block: ClassVar[None] = None
    rounding: ClassVar[Rounding] = "half_even"
    saturate: ClassVar[bool] = True
    division_type: ClassVar[str] = "float32"

    input_low: Array
    input_high: Array
    output_low: Array
    output_high: Array
    levels: int

    @property
    def dtype(self) -> NumberType:
        """The type of the codes, which are the levels counted from 0."""
        return NumberType("levels", int(self.levels - 1).bit_length(), 0, self.levels - 1, self.levels)

    @property
    @np.errstate(invalid="ignore")
    def output_range(self) -> tuple[Array, Array]:
        return _in_order(self.output_low.astype(np.float64), self.output_high.astype(np.float64))

    @property
    @np.errstate(invalid="ignore")
    def input_range(self) -> tuple[Array, Array]:
        return _in_order(self.input_low.astype(np.float64), self.input_high.astype(np.float64))

    @property
    @np.errstate(invalid="ignore")
    def step(self) -> Array:
        low, high = self.output_range
        return (high - low) / max(self.levels - 1, 1)

    @property
    def invalid(self) -> Array:
        finite = np.isfinite(self.parameters).all(axis=0)
        is_empty = (self.input_low == self.input_high) & (self.levels != 2)  # with two levels, that is a threshold
        return ~finite | (self.input_low > self.input_high) | is_empty

    @property
    def rangeless(self) -> Array:
        return self.invalid | (self.input_low == self.input_high) | (self.levels < 2)

    @property
    def input_line(self) -> tuple[Array, Array]:
        low = self.input_low.astype(np.float64)
        return (self.input_high.astype(np.float64) - low) / (self.levels - 1), low

    @property
    def starts_at_zero(self) -> bool:
        return bool(self.input_range[0].min() == 0)

    @property
    @np.errstate(all="ignore")
    def is_symmetric(self) -> bool:
        levels_below_zero = (self.output_low / (self.output_low - self.output_high) * (self.levels - 1)).ravel()
        known = levels_below_zero[np.isfinite(levels_below_zero)]
        return bool(known.size and np.allclose(known, self.levels // 2, rtol=2e-3, atol=0))

    def integer_type(self, bits: int | None = None) -> NumberType:
        signed = bool((self.output_low < 0).any())
        return integer_type(bits or max((self.levels - 1).bit_length(), 2), signed=signed, narrow=self.levels % 2 == 1)

    def on_output_range(self) -> Self:
        return replace(self, input_low=self.output_low, input_high=self.output_high)


Grid = AffineGrid | RangeGrid
