"""Axes with round ticks, for each kind of quantity that the charts show."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from qinspect.report.content.axes import HIGHEST_DB, LOWEST_DB, finite_span, padded
from qinspect.report.plots.chart import Axis, Numbers
from qinspect_kernels.number_types import Array

_FEW_TICKS, _MANY_TICKS = 5, 10
"""The most gaps between ticks, on a small chart's axis and along a wide chart."""
_RESOLUTION = 0.002
"""The least share of its ends that an axis spans, since a tick's label has four digits."""


def short_number(value: float) -> str:
    """The shorter of 0.0002 and 2e-4, unless the plain one is short enough."""
    plain = f"{value:.4g}"
    if "e" not in plain and len(plain.lstrip("-")) <= 5:
        return plain
    digits, _, power = f"{value:.3e}".partition("e")
    scientific = f"{float(digits):g}e{int(power)}"
    return plain if "e" not in plain and len(plain.lstrip("-")) <= len(scientific) else scientific


def round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def round_values(low: float, high: float, most: int = _FEW_TICKS, least_step: float = 0.0) -> list[float]:
    """The multiples within [low, high] of the least round step that cuts it into at most `most` parts."""
    step = round_step(max((high - low) / most, least_step))
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def value_axis(label: str, *values: Numbers, margin: float = 0.03, show: Callable[[float], str] = short_number) -> Axis:
    """An axis that reaches a little past all the finite values."""
    low, high = padded(*finite_span(*map(np.asarray, values)), margin, _RESOLUTION)
    return Axis(label, low, high, [(value, show(value)) for value in round_values(low, high)])


def index_axis(label: str, first: int, last: int, *, is_wide: bool = True) -> Axis:
    """An axis of whole numbers, such as positions or channels."""
    margin = max(0.5, (last - first) * 0.015)
    values = round_values(first, last, _MANY_TICKS if is_wide else _FEW_TICKS, least_step=1)
    return Axis(label, first - margin, last + margin, [(value, f"{value:.0f}") for value in values])


def bounded_db(sqnr_db: Numbers) -> Array:
    """The SQNRs as they are drawn: within the axis's bounds, and with NaN at the lower one."""
    return np.clip(np.nan_to_num(np.asarray(sqnr_db, np.float64), nan=LOWEST_DB), LOWEST_DB, HIGHEST_DB)


def sqnr_axis(label: str, *bounded: Numbers) -> Axis:
    ends = {LOWEST_DB: "≤", HIGHEST_DB: "≥"}
    return value_axis(label, *bounded, margin=0.08, show=lambda value: ends.get(value, "") + short_number(value))


def log_axis(label: str, exponents: Numbers, show: Callable[[float], str] = short_number) -> Axis:
    """An axis that holds logarithms to base 10, and spans whole powers of ten."""
    low, high = finite_span(np.asarray(exponents))
    first = math.floor(low)
    last = max(math.ceil(high), first + 1)
    ticks = [(power, show(10.0**power)) for power in round_values(first, last, least_step=1)]
    return Axis(label, *padded(first, last, 0.05), ticks)


def count_heights(counts: Array) -> Array:
    """The bars' heights on a `count_axis`, where a bin with one value still shows."""
    return np.log10(1 + np.maximum(counts, 0))


def count_axis(*heights: Array) -> Axis:
    top = max(1.0, *(float(each.max()) for each in heights)) * 1.05
    powers = range(1, int(top) + 1, max(int(top) // 3, 1))
    ticks = [(math.log10(1 + 10**power), f"{10 ** (power % 3)}{' kMGTPE'[power // 3]}".strip()) for power in powers]
    return Axis("count (log scale)", 0, top, [(0, "0"), *ticks])
