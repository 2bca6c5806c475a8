"""The quantization formulas, each written once.

They work on NumPy arrays, so that checks need no Numba, and the kernels compile the same functions (see `schemes`).
A function that takes `p` gets the grid's parameters in the order of `PARAMETER_NAMES`, and `form` from `form_of`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from qinspect_kernels.grids import AffineGrid, Grid, RangeGrid, Rounding, real_value
from qinspect_kernels.number_types import Array, NumberType

HALF_EVEN, HALF_AWAY, FLOOR, TOWARD_ZERO = range(4)
"""In the order of `Rounding`."""
FULL, FLOAT16, BFLOAT16 = range(3)
_PRECISIONS = {"float16": FLOAT16, "bfloat16": BFLOAT16}

_NUMBERS = ("qmin", "qmax", "top", "epsilon", "smallest_normal", "overflow")
_MODES = ("rounding", "precision", "division")
FORM = np.dtype(
    [*((name, "f4") for name in _NUMBERS), *((name, "i4") for name in _MODES), ("table", "f4", 256)], align=True
)
"""What all of a grid's entries share. `top` is the highest level; levels count the codes in order, from 0."""


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return np.where(condition, chosen, otherwise)


def binade(value: Any) -> Any:
    """The largest power of two that is at most |value|, or 0 below float32's normal numbers."""
    return (np.asarray(value, np.float32).view(np.int32) & 0x7F800000).view(np.float32)


def saturate(value: Any, low: Any, high: Any) -> Any:
    """Clamp to [low, high]. NaN becomes low, as in onnxruntime."""
    value = select(value > low, value, low)
    return select(value < high, value, high)


def round_to_integer(value: Any, rounding: Any) -> Any:
    if rounding == HALF_EVEN:
        return np.rint(value)
    if rounding == FLOOR:
        return np.floor(value)
    whole = np.trunc(value)
    if rounding == TOWARD_ZERO:
        return whole
    return select(value == whole, whole, whole + np.trunc((value - whole) + (value - whole)))


def float_step(value: Any, epsilon: Any, smallest_normal: Any, largest: Any) -> Any:
    """The gap between a small float format's numbers around value. Beyond the largest, the last gap goes on."""
    return binade(saturate(abs(value), smallest_normal, largest)) * epsilon


def in_precision(value: Any, precision: Any) -> Any:
    """Round a float32 result to the type that the format computes in."""
    if precision == FULL:
        return value
    epsilon, smallest, largest = (
        (2.0**-10, 2.0**-14, 65504.0) if precision == FLOAT16 else (2.0**-7, 2.0**-126, 255 * 2.0**120)
    )
    step = float_step(value, epsilon, smallest, largest)
    value = np.rint(value / step) * step
    return select(abs(value) > largest, value * np.inf, value)


def integer_code(x: Any, scale: Any, zero_point: Any, qmin: Any, qmax: Any) -> Any:
    return nearest_integer(x / scale, zero_point, qmin, qmax, HALF_EVEN)


def nearest_integer(ratio: Any, zero_point: Any, qmin: Any, qmax: Any, rounding: Any) -> Any:
    return saturate(round_to_integer(ratio, rounding) + zero_point, qmin, qmax)


def plain_ratio(x: Any, p: Any, form: Any) -> Any:
    return x / p[0]


def plain_round(x: Any, ratio: Any, p: Any, form: Any) -> Any:
    return nearest_integer(ratio, p[1], form.qmin, form.qmax, HALF_EVEN)


def plain_real(code: Any, p: Any, form: Any) -> Any:
    return real_value(code, p[0], p[1])


def plain_output(x: Any, code: Any, p: Any, form: Any) -> Any:
    return real_value(code, p[0], p[1])


def affine_ratio(x: Any, p: Any, form: Any) -> Any:
    """The quotient in the grid's `division_type`, to which both operands are rounded first."""
    return in_precision(in_precision(x, form.division) / in_precision(p[0], form.division), form.division)


def affine_real(code: Any, p: Any, form: Any) -> Any:
    return in_precision(real_value(code, p[0], p[1]), form.precision)


def integer_round(x: Any, ratio: Any, p: Any, form: Any) -> Any:
    return nearest_integer(ratio, p[1], form.qmin, form.qmax, form.rounding)


def float_round(x: Any, ratio: Any, p: Any, form: Any) -> Any:
    value = select(p[1] == 0, ratio, ratio + p[1])  # adding a zero would turn -0 into +0
    step = float_step(value, form.epsilon, form.smallest_normal, form.qmax)
    code = select(abs(value) == np.inf, value, round_to_integer(value / step, form.rounding) * step)
    return select(code > form.qmax, form.overflow, select(code < form.qmin, -form.overflow, code))


def table_round(x: Any, ratio: Any, p: Any, form: Any) -> Any:
    """The nearest entry, whatever the grid's rounding. A tie takes the lower one."""
    value = ratio + p[1]
    table = form.table
    code = saturate(value, table[0], table[0])
    for level in range(int(form.top)):
        code = select(value + value > table[level] + table[level + 1], table[level + 1], code)
    return code


def range_ratio(x: Any, p: Any, form: Any) -> Any:
    return (x - p[0]) / (p[1] - p[0]) * form.top


def by_side(x: Any, p: Any, below: Any, above: Any, inside: Any) -> Any:
    """Choose by where x lies against the input range, whichever way round that is."""
    low = select(p[1] < p[0], p[1], p[0])
    high = select(p[0] < p[1], p[1], p[0])
    return select(x <= low, below, select(x > high, above, inside))


def range_round(x: Any, ratio: Any, p: Any, form: Any) -> Any:
    return by_side(x, p, form.qmin, form.top, np.rint(ratio))


def along_output_range(share: Any, p: Any) -> Any:
    return share * (p[3] - p[2]) + p[2]


def range_real(code: Any, p: Any, form: Any) -> Any:
    return along_output_range(code / form.top, p)


def affine_output(x: Any, code: Any, p: Any, form: Any) -> Any:
    return affine_real(code, p, form)


def range_output(x: Any, code: Any, p: Any, form: Any) -> Any:
    """Outside the input range FakeQuantize gives the output bounds themselves, which `range_real` can miss by a bit."""
    return by_side(x, p, p[2], p[3], range_real(code, p, form))


Formula = Callable[..., Any]
STEPS: dict[str, tuple[Formula, Formula, Formula, Formula]] = {
    "plain": (plain_ratio, plain_round, plain_real, plain_output),
    "integer": (affine_ratio, integer_round, affine_real, affine_output),
    "float": (affine_ratio, float_round, affine_real, affine_output),
    "table": (affine_ratio, table_round, affine_real, affine_output),
    "range": (range_ratio, range_round, range_real, range_output),
}
"""By scheme: x in units of the grid, the code that this rounds to, a code's real value, and the output for x.

"plain" is the usual case of "integer", with nothing left to decide: ties to even, in float32.
"""


def scheme_of(grid: Grid) -> str:
    if isinstance(grid, RangeGrid):
        return "range"
    if not grid.dtype.is_integer:
        return "table" if grid.dtype.table else "float"
    in_float32 = grid.scale.itemsize > 2 and grid.division_type == "float32"
    return "plain" if grid.rounding == "half_even" and in_float32 else "integer"


@lru_cache(256)
def _form(dtype: NumberType, rounding: Rounding, saturates: bool, scale_type: np.dtype, division_type: str) -> Array:
    table = np.zeros(FORM["table"].shape)
    table[: len(dtype.table)] = dtype.table
    floats = 2.0 ** -(dtype.mantissa_bits or 0), 2.0**dtype.min_exponent, dtype.qmax if saturates else dtype.overflow
    modes = (
        get_args(Rounding).index(rounding),
        _PRECISIONS.get(scale_type.name, FULL),
        _PRECISIONS.get(division_type, FULL),
    )
    return np.array([(dtype.qmin, dtype.qmax, dtype.levels - 1, *floats, *modes, table)], FORM)


def form_of(grid: Grid) -> Array:
    """One `FORM` record, in an array."""
    return _form(grid.dtype, grid.rounding, grid.saturate, grid.real_type, grid.division_type)


def _arguments(grid: Grid, shape: tuple[int, ...]) -> tuple[list[Array], Any]:
    p = [np.asarray(values, np.float32) for values in grid.parameters]
    if grid.block is not None:
        axis, size = grid.block
        p = [values.take(np.arange(shape[axis]) // size, axis) for values in p]
    return p, form_of(grid).view(np.recarray)[0]


def codes_in_valid_range(x: Array, grid: RangeGrid) -> Array:
    """The same as `codes_of`, in a third of the passes, for a FakeQuantize whose input low is below its input high."""
    p, form = _arguments(grid, x.shape)
    codes = range_ratio(x.astype(np.float32), p, form)
    return np.rint(codes, out=codes).clip(0, form.top, out=codes)


@np.errstate(all="ignore")
def codes_of(x: Array, grid: Grid) -> Array:
    """The codes that x rounds to, as float32. Those of a float or table format are its values, not their bits."""
    ratio, rounded, _, _ = STEPS[scheme_of(grid)]
    x, arguments = np.asarray(x, np.float32), _arguments(grid, np.shape(x))
    return rounded(x, ratio(x, *arguments), *arguments)


@np.errstate(all="ignore")
def reals_of(codes: Array, grid: Grid) -> Array:
    """The float32 values that the codes stand for."""
    _, _, real, _ = STEPS[scheme_of(grid)]
    return real(np.asarray(codes, np.float32), *_arguments(grid, np.shape(codes)))


@np.errstate(all="ignore")
def outputs_of(x: Array, grid: Grid) -> Array:
    """What the quantizer makes of x, as float32."""
    *_, output = STEPS[scheme_of(grid)]
    return output(np.asarray(x, np.float32), codes_of(x, grid), *_arguments(grid, np.shape(x)))


@lru_cache(64)
def all_codes(dtype: NumberType) -> Array:
    """Every finite code, in order."""
    if dtype.mantissa_bits is None:
        return np.array(dtype.table) if dtype.table else np.arange(dtype.qmin, dtype.qmax + 1.0)
    exponent, mantissa = np.divmod(np.arange(dtype.levels // 2 + 1), 2**dtype.mantissa_bits)
    significand = mantissa / 2**dtype.mantissa_bits + (exponent > 0)
    magnitudes = np.ldexp(significand, np.maximum(exponent, 1) - 1 + dtype.min_exponent)
    return np.concatenate([-magnitudes[:0:-1], magnitudes])


@np.errstate(all="ignore")
def dynamic_grid(
    x: Array, dtype: NumberType, *, by_row: bool = False, symmetric: bool = False, least_scale: float = 0.0
) -> AffineGrid:
    """The grid that DynamicQuantizeLinear picks for x: its range, widened to hold 0. NaN is passed over.

    The options are PyTorch's variants. With `by_row`, each row along the last axis has a range of its own.
    """
    x = np.asarray(x, np.float32)
    rows = x if by_row else x.reshape(-1)
    shape = (*x.shape[:-1], 1) if by_row else ()
    low = np.fmin.reduce(rows, axis=-1, initial=0).reshape(shape)
    high = np.fmax.reduce(rows, axis=-1, initial=0).reshape(shape)
    qmin = np.float32(dtype.qmin)
    qmax = np.float32(dtype.qmax)
    width = 2 * np.maximum(-low, high) if symmetric else high - low
    scale = np.where(width > 0, np.maximum(width / (qmax - qmin), np.float32(least_scale)), np.float32(1))
    zero_point = np.full_like(scale, (qmin + qmax + 1) // 2) if symmetric else np.rint(qmin - low / scale)
    return AffineGrid(scale, np.asarray(np.fmin(np.fmax(zero_point, qmin), qmax)), dtype)


@np.errstate(all="ignore")
def sqnr_db(signal: Any, noise: Any) -> Any:
    """The SQNR in dB, from the two sums of squares. No error at all gives Inf, also with no signal."""
    return select(noise == 0, np.inf, 10 * (np.log10(signal) - np.log10(noise)))


def sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2
