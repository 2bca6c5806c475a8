"""Quantizing and dequantizing whole tensors, exactly as the formulas say."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import ArrayLike

from qinspect_kernels.compiling import OPTIONS, array_of, compile_kernel, input_of
from qinspect_kernels.cores import CORES
from qinspect_kernels.formulas import FORM, STEPS, form_of, saturate, scheme_of
from qinspect_kernels.grids import Grid, RangeGrid
from qinspect_kernels.lanes import LANES
from qinspect_kernels.layout import (
    CHUNK,
    SPREAD,
    flat,
    flat_codes,
    next_chunk,
    parameters_at,
    rows_over,
    shares_one_entry,
)
from qinspect_kernels.memory import copied, load_floats, on_stack, prefetch, store_floats
from qinspect_kernels.number_types import Array
from qinspect_kernels.schemes import SCHEMES, fake_quantized
from qinspect_kernels.threads import in_threads, shares

_Call = Literal["quantize", "dequantize", "apply"]
_JOBS: tuple[_Call, ...] = ("quantize", "dequantize", "apply")


class InvalidRangeError(ValueError):
    """Strict mode refused a FakeQuantize. `channels` holds the flat indices of the invalid bounds."""

    def __init__(self, message: str, channels: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.channels = channels


def _convert_at(*arguments: Any) -> Any:
    """Convert one set of lanes. The first two arguments are constant indices into `SCHEMES` and `_JOBS`."""


@overload(_convert_at, prefer_literal=True, jit_options={**OPTIONS, "forceinline": True})
def _convert_lanes(scheme, job, values, out, start, stop, p, form):  # type: ignore[no-untyped-def]
    ratio_of, rounded, real_of, output_of = STEPS[SCHEMES[scheme.literal_value]]
    takes_codes = _JOBS[job.literal_value] == "dequantize"
    gives_codes = _JOBS[job.literal_value] == "quantize"
    fake_quantizes = SCHEMES[scheme.literal_value] == "range" and not gives_codes

    def convert_lanes(scheme, job, values, out, start, stop, p, form):  # type: ignore[no-untyped-def]
        prefetch(values, start + 2 * CHUNK)
        prefetch(out, start + 2 * CHUNK)
        x = load_floats(values, start, stop)
        if takes_codes:
            result = real_of(x, p, form)
        elif fake_quantizes:
            result = fake_quantized(x, p, form)
        else:
            code = rounded(x, ratio_of(x, p, form), p, form)
            result = code if gives_codes else output_of(x, code, p, form)
        store_floats(out, start, stop, result)

    return convert_lanes


@cache
def _kernel(scheme: str, job: _Call, source: np.dtype, target: np.dtype) -> Callable[..., None]:
    scheme_index = SCHEMES.index(scheme)
    job_index = _JOBS.index(job)

    def convert(values, out, start, stop, parameters, layout, forms):  # type: ignore[no-untyped-def]
        spread = on_stack(SPREAD)
        form = copied(forms[0])
        first = start
        while first < stop:
            count, cursor = next_chunk(spread, parameters, layout, first, stop)
            at = 0
            if shares_one_entry(cursor):  # what depends on the parameters alone is then worked out once
                p = parameters_at(cursor, 0)
                while at + LANES <= count:
                    _convert_at(scheme_index, job_index, values, out, first + at, first + at + LANES, p, form)
                    at += LANES
            while at < count:
                p = parameters_at(cursor, at)
                _convert_at(scheme_index, job_index, values, out, first + at, first + count, p, form)
                at += LANES
            first += count

    arrays = input_of(source), array_of(target)
    grid = types.UniTuple(input_of(np.float32), 4 if scheme == "range" else 2), array_of(np.int64), array_of(FORM)
    return compile_kernel(convert, f"{scheme}_{job}", *arrays, types.intp, types.intp, *grid)


def _run(job: _Call, x: Array, grid: Grid, out: Array, threads: int | None) -> Array:
    if out.size:
        values = flat_codes(x) if job == "dequantize" else flat(x)
        kernel = _kernel(scheme_of(grid), job, values.dtype, out.dtype)
        results = out.reshape(-1)
        arguments = *rows_over(grid, x.shape), form_of(grid)
        in_threads(
            lambda start, stop: kernel(values, results, start, stop, *arguments), shares(x.size, threads or CORES)
        )
    return out


def quantize(x: ArrayLike, grid: Grid, *, threads: int | None = None) -> Array:
    """The codes for x, one to an element of the smallest integer type that holds them.

    Those of a float or table format are its values, as float32. Large inputs use every core, or `threads` of them.
    """
    x = np.asarray(x)
    dtype = grid.dtype
    storage = dtype.container
    if not dtype.is_integer or (dtype.bits <= 16 and not isinstance(grid, RangeGrid)):
        return _run("quantize", x, grid, np.empty(x.shape, storage), threads)
    # A FakeQuantize's level can be NaN, and float32 rounds the largest wide code up, out of its type.
    codes = _run("quantize", x, grid, np.empty(x.shape, np.float32), threads).astype(np.float64)
    return saturate(codes, dtype.qmin, np.nextafter(dtype.qmax + 1.0, 0)).astype(storage)


def dequantize(codes: ArrayLike, grid: Grid, *, threads: int | None = None) -> Array:
    """The float32 values that the codes stand for."""
    codes = np.asarray(codes)
    return _run("dequantize", codes, grid, np.empty(codes.shape, np.float32), threads)


def apply(x: ArrayLike, grid: Grid, *, threads: int | None = None) -> Array:
    """Quantize, then dequantize, in one pass."""
    x = np.asarray(x)
    return _run("apply", x, grid, np.empty(x.shape, np.float32), threads)


def _refuse_invalid(grid: RangeGrid) -> None:
    if grid.levels < 2:
        raise InvalidRangeError(f"FakeQuantize needs at least 2 levels, not {grid.levels}")
    channels = np.flatnonzero(grid.invalid)
    if channels.size:
        at = channels[0]
        raise InvalidRangeError(
            f"invalid range at channel {at}: input [{grid.input_low.flat[at]:g}, {grid.input_high.flat[at]:g}], "
            f"output [{grid.output_low.flat[at]:g}, {grid.output_high.flat[at]:g}], {grid.levels} levels "
            f"({channels.size} of {grid.input_low.size} channels)",
            tuple(channels.tolist()),
        )


def fake_quantize(
    x: ArrayLike,
    input_low: ArrayLike,
    input_high: ArrayLike,
    output_low: ArrayLike,
    output_high: ArrayLike,
    levels: int,
    *,
    out: Array | None = None,
    strict: bool = False,
    threads: int | None = None,
) -> Array:
    """OpenVINO's FakeQuantize-1 in float32, equal to its reference bit for bit. The bounds broadcast against x.

    An invalid range gives what the formula gives, NaN included, or with `strict` an `InvalidRangeError`.
    """
    x = np.asarray(x)
    bounds = [np.asarray(bound, np.float32) for bound in (input_low, input_high, output_low, output_high)]
    if len({bound.shape for bound in bounds}) > 1:
        bounds = list(np.broadcast_arrays(*bounds))
    grid = RangeGrid(bounds[0], bounds[1], bounds[2], bounds[3], int(levels))
    if strict:
        _refuse_invalid(grid)
    if out is None:
        return apply(x, grid, threads=threads)
    if out.shape != x.shape or out.dtype != np.float32 or not out.flags.writeable:
        raise ValueError(f"out must be a writable float32 array of shape {x.shape}, not {out.dtype} {out.shape}")
    if out.flags.c_contiguous and (out is x or not np.may_share_memory(out, x)):
        return _run("apply", x, grid, out, threads)
    out[...] = apply(x, grid, threads=threads)
    return out
