"""The ways in which a dump's numbers can stand for a tensor's values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qinspect.model.graph import Tensor
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid, RangeGrid
from qinspect_kernels.number_types import Array
from qinspect_kernels.quantizers import apply, quantize

REALS = "real values"
_CODES = ("codes", "unsigned codes", "signed codes")
_AS_FLOATS = " stored as floats"
_BYTES = "the codes' bytes"
CODINGS = (REALS, *_CODES, *(name + _AS_FLOATS for name in _CODES), _BYTES)
"""The conventions that dumps follow, likeliest first. Plain "codes" have the sign that the model gives them."""

_LOOKED_AT = 4096


@dataclass(frozen=True)
class Coding:
    dtype: np.dtype[Any]
    """The type of the numbers in the file."""
    offset: int | None = None
    """What was added to each code, or None if the numbers are real values."""


def codings(tensor: Tensor, like: Array, numbers: Array, raw_width: int | None) -> dict[Coding, set[str]]:
    """Each coding that these numbers could be in, with the conventions that it follows.

    `like` is the tensor as the runtime gives it. With `raw_width`, the numbers are bytes, and that many make a value.
    """
    if raw_width is None:
        dtypes = [numbers.dtype]
    else:
        dtypes = [np.dtype(f"<{kind}{raw_width}") for kind in ("iu" if raw_width == 1 else "fiu")]
    if tensor.grid is None:
        return {Coding(dtype): set() for dtype in _plain_types(tensor, like, dtypes, raw_width is not None)}
    found: dict[Coding, set[str]] = {}
    for dtype in dtypes:
        for convention, coding in _quantized_codings(tensor.grid, numbers.view(dtype), raw_width is not None):
            found.setdefault(coding, set()).add(convention)
    return found


def _plain_types(tensor: Tensor, like: Array, dtypes: list[np.dtype[Any]], is_raw: bool) -> list[np.dtype[Any]]:
    """The types that can hold a tensor which has no fixed parameters."""
    if like.dtype.kind == "f":
        return [dtype for dtype in dtypes if _is_float(dtype)]
    if tensor.quantizer is not None:  # its scale is not known, so real values tell nothing of its codes
        return [dtype for dtype in dtypes if dtype == like.dtype]
    own_kind = "i" if like.dtype.kind == "i" else "u"
    return sorted((each for each in dtypes if not is_raw or each.kind in (own_kind, "f")), key=_is_float)


def _quantized_codings(grid: Grid, numbers: Array, is_raw: bool) -> Iterator[tuple[str, Coding]]:
    dtype = numbers.dtype
    some = numbers[:: max(numbers.size // _LOOKED_AT, 1)]
    if _is_float(dtype):
        yield REALS, Coding(dtype)
        if not grid.dtype.is_integer:
            yield _CODES[0] + _AS_FLOATS, Coding(dtype, 0)
        elif _are_whole(some):
            yield from ((name + _AS_FLOATS, Coding(dtype, offset)) for name, offset, _ in _offsets(grid))
        return
    if not grid.dtype.is_integer or 8 * dtype.itemsize < grid.dtype.bits:
        return
    is_wider = dtype.itemsize > grid.dtype.container.itemsize
    if is_raw and is_wider and np.abs(some.astype(np.float64)).max() > 2**grid.dtype.bits:
        return
    for name, offset, is_signed in _offsets(grid):
        if is_signed == (dtype.kind == "i") or (dtype.kind == "i" and (is_wider or grid.dtype.bits < 8)):
            yield name, Coding(dtype, offset)
        elif not is_raw and not is_wider and name == _CODES[0]:
            yield _BYTES, Coding(np.dtype(f"{dtype.byteorder}{'i' if is_signed else 'u'}{dtype.itemsize}"), offset)


def _offsets(grid: Grid) -> list[tuple[str, int, bool]]:
    """For each convention of codes, what it adds to the grid's codes, and whether the results are signed."""
    half = grid.levels // 2 if isinstance(grid, RangeGrid) else 2 ** (grid.dtype.bits - 1)
    unsigned, signed = (half, 0) if grid.dtype.qmin < 0 else (0, -half)
    is_signed = grid.integer_type().qmin < 0
    own = signed if is_signed else unsigned
    return list(zip(_CODES, (own, unsigned, signed), (is_signed, False, True), strict=True))


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "iub"  # bfloat16 has a kind of its own


@np.errstate(all="ignore")
def _are_whole(numbers: Array) -> bool:
    values = numbers.astype(np.float64)
    return not np.any(np.abs(values - np.rint(values)) > 0)


@np.errstate(all="ignore")
def decode(numbers: Array, coding: Coding, tensor: Tensor, dtype: np.dtype[Any]) -> Array:
    """The tensor as the runtime would give it, in this type. Among codes, an infinity saturates and a NaN is lost."""
    grid = tensor.grid
    if grid is None or (coding.offset == 0 and tensor.holds_codes and numbers.dtype == dtype):
        return np.array(numbers, dtype, order="C")
    if coding.offset is None:
        reals = np.asarray(numbers, np.float32, order="C")
        if tensor.holds_codes:
            return quantize(reals, grid, threads=1).astype(dtype, copy=False)
        rounded = apply(reals, grid.on_output_range(), threads=1)
        return np.where(np.isfinite(reals), rounded, reals).astype(dtype, copy=False)
    codes = np.asarray(numbers, np.float32 if grid.dtype.bits <= 16 else np.float64, order="C") - coding.offset
    if tensor.holds_codes:
        return np.asarray(np.clip(np.nan_to_num(codes), grid.dtype.qmin, grid.dtype.qmax), dtype)
    return np.asarray(formulas.reals_of(codes, grid), dtype)


def with_gaps_shown(codes: Array, numbers: Array, lost: Array, expected: Array, grid: Grid) -> Array:
    """The codes, with those that stand for a NaN or an infinity (`lost`) far from the expected ones.

    An infinity stays saturated, as the next layer will have read it, wherever that already makes a large difference.
    """
    low = grid.dtype.qmin
    high = grid.dtype.qmax
    infinite = lost & np.isinf(numbers)
    already_shown = np.any(np.abs(codes[infinite].astype(np.float64) - expected[infinite]) >= (high - low) / 4)
    far_end = np.where(expected > (low + high) / 2, low, high)
    return np.where(lost & ~infinite if already_shown else lost, far_end, codes).astype(codes.dtype)
