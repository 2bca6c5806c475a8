"""Signed intervals of real values."""

from __future__ import annotations

from math import inf, isnan
from typing import Any

import numpy as np

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


def _least(a: Any, b: Any) -> Any:
    """The lower of the two. Most intervals are plain floats, for which NumPy takes ten times as long."""
    return min(a, b) if isinstance(a, float) and isinstance(b, float) else np.minimum(a, b)


def _most(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, float) and isinstance(b, float) else np.maximum(a, b)


class Interval:
    """The closed range [low, high], or one for each channel: both ends are floats, or float64 arrays of one shape.

    An infinite end means no limit on that side, and `low > high` is empty. Arithmetic is that of non-empty intervals
    of real numbers; `widened` then makes room for a machine's rounding. It meets 0 x inf on purpose, so use it
    under `np.errstate(all="ignore")`.
    """

    __slots__ = ("high", "low", "shape")

    def __init__(self, low: Any, high: Any) -> None:
        self.low = low
        self.high = high
        self.shape: tuple[int, ...] = getattr(low, "shape", ())

    def __repr__(self) -> str:
        return f"Interval({self.low}, {self.high})"

    @property
    def is_empty(self) -> Any:
        return self.low > self.high

    @property
    def width(self) -> Any:
        return self.high - self.low

    @property
    def magnitude(self) -> Any:
        return _most(-self.low, self.high)

    def extremes(self) -> tuple[float, float]:
        """The lowest and highest value over all channels."""
        if not self.shape:
            return float(self.low), float(self.high)
        low = np.minimum.reduce(self.low, None, initial=inf)
        high = np.maximum.reduce(self.high, None, initial=-inf)
        return float(low), float(high)

    def hull(self) -> Interval:
        """One interval that holds every channel's."""
        return Interval(*self.extremes()) if self.shape else self

    def contains(self, values: Any) -> Any:
        return (self.low <= values) & (values <= self.high)

    def __and__(self, other: Interval) -> Interval:
        return Interval(_most(self.low, other.low), _least(self.high, other.high))

    def __or__(self, other: Interval) -> Interval:
        return Interval(_least(self.low, other.low), _most(self.high, other.high))

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        """The interval of all products. 0 x inf counts as 0, since the values themselves are finite."""
        corners = [self.low * other.low, self.low * other.high, self.high * other.low, self.high * other.high]
        if not self.shape and not other.shape:
            corners = [0.0 if isnan(corner) else corner for corner in corners]
            return Interval(min(corners), max(corners))
        products = np.array(corners)
        products[np.isnan(products)] = 0
        return Interval(np.minimum.reduce(products), np.maximum.reduce(products))

    def __truediv__(self, other: Interval) -> Interval:
        """A divisor that can be 0 sets no limit."""
        pole = other.contains(0)
        if not other.shape:
            return self * (UNBOUNDED if pole else Interval(1 / other.high, 1 / other.low))
        return self * Interval(np.where(pole, -inf, 1 / other.high), np.where(pole, inf, 1 / other.low))

    def minimum(self, other: Interval) -> Interval:
        return Interval(_least(self.low, other.low), _least(self.high, other.high))

    def maximum(self, other: Interval) -> Interval:
        return Interval(_most(self.low, other.low), _most(self.high, other.high))

    def clamp(self, low: Any, high: Any) -> Interval:
        return Interval(_least(_most(self.low, low), high), _least(_most(self.high, low), high))

    def widened(self, error: Any) -> Interval:
        """The interval with room for an absolute error on each side, and for float32's overflow to infinity."""
        return _overflowed(self.low - error, self.high + error, _FLOAT32_MAX)

    def rounded(self, error: float, tiny: float = _FLOAT32_TINY, largest: float = _FLOAT32_MAX) -> Interval:
        """The interval with room for a relative error, and for the underflow and overflow of a float type."""
        low = self.low - (abs(self.low) * error + tiny)
        high = self.high + (abs(self.high) * error + tiny)
        return _overflowed(low, high, largest)


def _overflowed(low: Any, high: Any, largest: float) -> Interval:
    """An end that is NaN, or beyond what the type holds, becomes no limit."""
    if isinstance(low, float):
        return Interval(low if abs(low) < largest else -inf, high if abs(high) < largest else inf)
    return Interval(np.where(abs(low) < largest, low, -inf), np.where(abs(high) < largest, high, inf))


UNBOUNDED = Interval(-inf, inf)
ZERO = Interval(0.0, 0.0)
