"""How small an error a repair aims at, in the judge's terms."""

import math
from collections.abc import Sequence

from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.request import Thresholds

GOAL = 0.01
"""The error that a repair aims at, as a share of the outputs' energy. That is 20 dB, which is 5 dB inside "close"."""
GOAL_AGREEMENT = 0.95
"""Under this top-1 agreement, a repair goes on with the changes that cost no time."""


def goal_error(thresholds: Thresholds) -> float:
    """The largest error that a repair should leave. An error at right angles to the signal gives the user's cosine."""
    return GOAL if thresholds.min_cosine is None else max(1 - thresholds.min_cosine**2, 1e-7)


def error_within_limits(outputs: Sequence[OutputResult], thresholds: Thresholds) -> float:
    """About the error at which the outputs would meet the limits that they miss now. Inf if they miss none.

    KL and changed answers are taken to shrink in step with the error. With no limit of the user's, KL must be close.
    """
    errors = {output.name: judge.largest_error([output]) for output in outputs}
    limits = thresholds if thresholds != Thresholds() else Thresholds(max_kl=judge.KL.worse)
    allowed = [math.inf]
    for miss in judge.misses(outputs, limits):
        if miss.value is not None and math.isfinite(miss.value):
            share = miss.limit / miss.value if miss.figure == "KL" else (1 - miss.limit) / (1 - miss.value)
            allowed.append(errors[miss.output] * share)
    return min(allowed)
