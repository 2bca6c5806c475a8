"""The formulas as kernels call them, and where on its grid a value lies. Importing this registers them with Numba."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from qinspect_kernels import formulas
from qinspect_kernels.compiling import helper
from qinspect_kernels.cpu import FEATURES
from qinspect_kernels.formulas import Formula, along_output_range, by_side, float_step, range_ratio, saturate, select
from qinspect_kernels.lanes import bits_of, multiply_add

_FUSES = "fma" in FEATURES


@overload(select)
def _select_scalar(condition, chosen, otherwise):  # type: ignore[no-untyped-def]
    if isinstance(condition, types.Boolean):
        return lambda condition, chosen, otherwise: chosen if condition else otherwise
    return None


for _formula in {
    *(formula for steps in formulas.STEPS.values() for formula in steps),
    formulas.saturate,
    formulas.round_to_integer,
    formulas.float_step,
    formulas.in_precision,
    formulas.real_value,
    formulas.by_side,
    formulas.along_output_range,
    formulas.nearest_integer,
}:
    helper(_formula)


@helper
def _share_of_top(level: Any, top: Any) -> Any:
    """level / top, for whole levels from 0 to top, and bit for bit. Division is slow, so 1 / top is split in two.

    The two products miss the quotient by under 2**-45 of it, and no such quotient is within 2**-25 / top of a tie.
    """
    if not (_FUSES and 1 <= top < 2**16):
        return level / top
    inverse = 1 / np.float64(top)
    high = np.float32(inverse * (1 - 2.0**-23))  # the rest is then positive, which keeps the sign of a zero
    return multiply_add(level, high, level * (inverse - high))


@helper
def fake_quantized(x: Any, p: Any, form: Any) -> Any:
    """The same as `range_output` of `range_round`, in fewer instructions."""
    share = _share_of_top(np.rint(range_ratio(x, p, form)), form.top)
    return by_side(x, p, p[2], p[3], along_output_range(share, p))


@helper
def _integer_place(x: Any, ratio: Any, code: Any, p: Any, form: Any) -> Any:
    return code - form.qmin, ratio - (code - p[1]), x


@helper
def _float_place(x: Any, ratio: Any, code: Any, p: Any, form: Any) -> Any:
    step = float_step(code, form.epsilon, form.smallest_normal, form.qmax)
    binades = (bits_of(step / (form.smallest_normal * form.epsilon)) >> 23).astype(np.float32) - 127
    rank = abs(code) / step + binades / form.epsilon
    offset = (ratio + p[1] - code) / float_step(ratio + p[1], form.epsilon, form.smallest_normal, form.qmax)
    return select(code < 0, 0 - rank, rank) + form.top / 2, offset, x


@helper
def _table_place(x: Any, ratio: Any, code: Any, p: Any, form: Any) -> Any:
    value, table = ratio + p[1], form.table
    level = saturate(code, 0, 0)
    step = level + (table[1] - table[0])
    for index in range(int(form.top)):
        level = select(code > table[index], level + 1, level)
        step = select(value > table[index], table[index + 1] - table[index], step)
    return level, (value - code) / step, x


@helper
def _range_place(x: Any, ratio: Any, code: Any, p: Any, form: Any) -> Any:
    has_steps = p[0] != p[1]
    rescales = has_steps & ((p[0] != p[2]) | (p[1] != p[3]))
    ideal = select(rescales, ratio * ((p[3] - p[2]) / form.top) + p[2], x)
    return code, select(has_steps, ratio - code, 0), ideal


SCHEMES = tuple(formulas.STEPS)
PLACES: dict[str, Formula] = {
    "plain": _integer_place,
    "integer": _integer_place,
    "float": _float_place,
    "table": _table_place,
    "range": _range_place,
}
"""By scheme: the code's level, how many steps above it x lies, and what the output would be with no error."""
