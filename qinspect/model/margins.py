"""Whether a score's samples settle its verdict, or other samples like them could give another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import stdev
from typing import NamedTuple

from msgspec import structs

from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Score
from qinspect.model.request import Thresholds
from qinspect.model.setbacks import STUDENT_T
from qinspect.wording import counted

_EXACT_DB = 60.0
"""A group with less error counts as having this much, since how exact it is says nothing of the others."""


class _Scale(NamedTuple):
    """How a figure maps to decibels, of which more is better, and back. Losses spread about evenly on that scale."""

    to_db: Callable[[float], float]
    from_db: Callable[[float], float]


def _loss_in_db(loss: float) -> float:
    return -10 * math.log10(loss) if loss > 0 else math.inf


_DECIBELS = _Scale(float, float)
_LOSS = _Scale(_loss_in_db, lambda db: 10 ** (-db / 10))
_COSINE = _Scale(lambda cosine: _loss_in_db(1 - cosine), lambda db: max(1 - 10 ** (-db / 10), -1))
_SCALES = {
    "sqnr_db": _DECIBELS,
    "judged_sqnr_db": _DECIBELS,
    "detail_sqnr_db": _DECIBELS,
    "kl": _LOSS,
    "cosine": _COSINE,
    "row_cosine": _COSINE,
    "pooled_cosine": _COSINE,
}


def describe_doubt(score: Score, thresholds: Thresholds) -> str | None:
    """A sentence if the figures could, on other samples, earn another grade or fall on the other side of a limit."""
    for output in score.outputs:
        groups = [each for group in score.groups for each in group if each.name == output.name]
        low, high = (_shifted(output, groups, sign) for sign in (-1, 1))
        opening = f"With {counted(output.samples, 'held-out sample')}, the verdict on {output.name} is not settled"
        if judge.grade(low) != judge.grade(high):
            return f"{opening}: they differ so much that it may be {judge.grade(high)} or {judge.grade(low)}."
        met = {miss.figure for miss in judge.misses([high], thresholds)}
        if miss := next((each for each in judge.misses([low], thresholds) if each.figure not in met), None):
            return f"{opening}: they differ so much that its {miss.figure} may be on either side of {miss.limit:g}."
        if judge.has_too_few_rows(output):
            return f"{opening}: they give under {judge.FEWEST_ROWS} rows, which are too few to rely on."
    return None


def _shifted(output: OutputResult, groups: Sequence[OutputResult], sign: int) -> OutputResult:
    """The output with each figure at its better (1) or worse (-1) bound, which has 95% confidence on that side."""
    bounds = {}
    for field, scale in _SCALES.items():
        value = getattr(output, field)
        if value is None or not math.isfinite(scale.to_db(value)):
            continue
        known = [figure for group in groups if (figure := getattr(group, field)) is not None]
        bounds[field] = scale.from_db(scale.to_db(value) + sign * _margin_db(list(map(scale.to_db, known))))
    return structs.replace(output, **bounds)


def _margin_db(groups_db: Sequence[float]) -> float:
    """Student's margin for the mean of these figures. It is 0 for fewer than two, which show no spread."""
    figures = [min(max(each, -_EXACT_DB), _EXACT_DB) for each in groups_db if not math.isnan(each)]
    count = len(figures)
    return STUDENT_T[count] * stdev(figures) / math.sqrt(count) if count > 1 else 0
