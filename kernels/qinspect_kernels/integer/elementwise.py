"""Requantizing, and the comparisons and choices built on it."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike, DTypeLike

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.formulas import saturate
from qinspect_kernels.integer.roundings import REQUANTIZINGS, Parameters, Requantizing, requantized
from qinspect_kernels.integer.tables import every_code, look_up
from qinspect_kernels.lanes import LANES
from qinspect_kernels.layout import SPREAD, Broadcast, next_chunk, parameters_at
from qinspect_kernels.memory import load_floats, on_stack, store_floats
from qinspect_kernels.number_types import Array

Pair = tuple[ArrayLike, ArrayLike]
"""A scale and a zero point."""
_SHORT: dict[Any, tuple[float, float]] = {
    np.dtype(name): (float(np.iinfo(name).min), float(np.iinfo(name).max)) for name in ("i1", "u1", "i2", "u2")
}
"""The types whose codes fit a table and float32, with their limits."""


def requantize(
    codes: ArrayLike,
    old_scale: ArrayLike,
    old_zero_point: ArrayLike,
    new_scale: ArrayLike,
    new_zero_point: ArrayLike,
    *,
    rounding: Requantizing = "nnapi",
    dtype: DTypeLike | None = None,
) -> Array:
    """The same real values under other parameters, which broadcast, saturated to `dtype` or the codes' own type."""
    codes = np.asarray(codes)
    result = np.dtype(codes.dtype if dtype is None else dtype)
    if codes.dtype.kind not in "iu" or result.kind not in "iu" or result.itemsize > 4:
        raise ValueError(f"cannot requantize {codes.dtype} to {result}; give integer codes and a dtype such as uint8")
    if rounding not in REQUANTIZINGS:
        raise ValueError(f"unknown rounding {rounding!r}; choose from {', '.join(REQUANTIZINGS)}")
    given: Any = old_scale, old_zero_point, new_scale, new_zero_point
    if codes.dtype in _SHORT and all(map(np.isscalar, given)):
        return look_up(_table(codes.dtype, given, rounding, result), codes)
    out = np.empty(np.broadcast(codes, *given).shape, result)
    if codes.dtype in _SHORT and result in _SHORT and codes.shape == out.shape and out.size:
        parameters: Any = np.empty((4, *np.broadcast(*given).shape), np.float32)
        parameters[0], parameters[1], parameters[2], parameters[3] = given
        arguments = *Broadcast(parameters).over(out.shape), REQUANTIZINGS.index(rounding), *_SHORT[result]
        if _requantize(codes.dtype, result)(codes.ravel(), *arguments, out.ravel()):
            return out
    return _in_numpy(codes, given, rounding, result)


@lru_cache(maxsize=64)
def _table(source: np.dtype[Any], parameters: tuple[Any, ...], rounding: Requantizing, dtype: np.dtype[Any]) -> Array:
    return _in_numpy(every_code(source), parameters, rounding, dtype)


def _in_numpy(codes: Array, parameters: tuple[Any, ...], rounding: Requantizing, dtype: np.dtype[Any]) -> Array:
    old = Parameters.of(*parameters[:2])
    new = Parameters.of(*parameters[2:])
    limits = np.iinfo(dtype)
    for name, scales in (("old_scale", old.scale), ("new_scale", new.scale)):
        if (invalid := ~np.isfinite(scales) | (scales <= 0)).any():
            raise ValueError(f"{name} must be positive and finite, not {scales[invalid].flat[0]}")
    with np.errstate(all="ignore"):
        whole = requantized(codes, old, new, REQUANTIZINGS.index(rounding))
        return saturate(whole, limits.min, limits.max).astype(dtype)


def _signature(code: Any, result: Any) -> tuple[Any, ...]:
    return (
        input_of(code),
        array_of(np.float32, 2),
        array_of(np.int64),
        types.intp,
        *[types.float64] * 2,
        array_of(result),
    )


@kernel(_signature)
def _requantize(
    codes: Array, parameters: Array, layout: Array, rounding: int, low: float, high: float, out: Array
) -> bool:
    """Requantize the codes, and say whether that was possible.

    Nothing is done if a scale is invalid, or a zero point is not a whole number that float32 holds.
    """
    is_plain = True
    for row in (0, 2):
        for entry in range(parameters.shape[1]):
            scale, zero_point = parameters[row, entry], parameters[row + 1, entry]
            is_plain &= (scale > 0) & (scale < np.inf) & (abs(zero_point) < 2**24) & (zero_point == np.rint(zero_point))
    spread = on_stack(SPREAD)
    first = 0
    while is_plain and first < codes.size:
        count, cursor = next_chunk(spread, parameters, layout, first, codes.size)
        for at in range(0, count, LANES):
            p = parameters_at(cursor, at)
            whole = requantized(load_floats(codes, first + at, codes.size), p[:2], p[2:], rounding)
            store_floats(out, first + at, codes.size, saturate(whole, low, high).astype(np.float32))
        first += count
    return is_plain


def _onto(
    a: ArrayLike, b: ArrayLike, pairs: tuple[Pair, Pair, Pair], rounding: Requantizing, dtype: DTypeLike | None
) -> tuple[Array, Array]:
    dtype = np.asarray(a).dtype if dtype is None else dtype
    return (
        requantize(a, *pairs[0], *pairs[2], rounding=rounding, dtype=dtype),
        requantize(b, *pairs[1], *pairs[2], rounding=rounding, dtype=dtype),
    )


def minimum(
    a: ArrayLike,
    b: ArrayLike,
    a_parameters: Pair,
    b_parameters: Pair,
    out_parameters: Pair,
    *,
    rounding: Requantizing = "nnapi",
    dtype: DTypeLike | None = None,
) -> Array:
    """Requantize both inputs, which broadcast, to the output's (scale, zero point), and keep the lower code."""
    return np.minimum(*_onto(a, b, (a_parameters, b_parameters, out_parameters), rounding, dtype))


def maximum(
    a: ArrayLike,
    b: ArrayLike,
    a_parameters: Pair,
    b_parameters: Pair,
    out_parameters: Pair,
    *,
    rounding: Requantizing = "nnapi",
    dtype: DTypeLike | None = None,
) -> Array:
    """As `minimum`, but keep the higher code."""
    return np.maximum(*_onto(a, b, (a_parameters, b_parameters, out_parameters), rounding, dtype))


def select(
    condition: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    a_parameters: Pair,
    b_parameters: Pair,
    out_parameters: Pair,
    *,
    rounding: Requantizing = "nnapi",
    dtype: DTypeLike | None = None,
) -> Array:
    """As `minimum`, but keep a's code where the condition holds and b's elsewhere."""
    a, b = _onto(a, b, (a_parameters, b_parameters, out_parameters), rounding, dtype)
    return b ^ (a ^ b) * np.asarray(condition, bool)  # np.where would branch on each value
