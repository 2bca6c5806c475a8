"""Scores a repair on samples that the search did not use."""

from __future__ import annotations

from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.repair.plan import Plan, error_rules
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.errors import RunError
from qinspect.model import judge
from qinspect.model.repair import Repair, Score
from qinspect.model.request import Thresholds


def verify(mended: Plan, improved: Plan, held_out: Trials, least_cosine: float | None) -> tuple[Plan, Repair]:
    """The better of the two plans, and its scores."""
    before, notes = _score_before(held_out, mended.editor.study, mended.target.name)
    plan, after = improved, held_out.score(improved.built)
    if improved.steps != mended.steps and (plain := held_out.score(mended.built)).loss <= after.loss:
        plan, after = mended, plain
        notes.append("What the search found did not help on the held-out samples, and was dropped.")
    missed = next(judge.misses(after.outputs, Thresholds(min_cosine=least_cosine)), None)
    worst = judge.worst_output(after.outputs)
    shortfall = None
    if missed is not None:
        shortfall = f"an output's {missed.figure} is {missed.value or 0:.4f}, short of {missed.limit:g}"
    elif worst is not None and judge.grade(worst) != "close":
        shortfall = f"{worst.name} is still off ({judge.describe(worst)})"
    return plan, Repair(
        before=before,
        after=after,
        runtime=held_out.runtime,
        shortfall=shortfall,
        acceptable=missed is None and judge.worst_grade(after.outputs) != "far",
        notes=tuple(notes),
    )


def _score_before(held_out: Trials, study: Study, target: str) -> tuple[Score | None, list[str]]:
    """The original's score, or None and a note if it does not run here or breaks a limit of the target."""
    if error_rules(study, target) - error_rules(study, study.graph.target):
        return None, [f"The original has no score, as it does not work on {target}."]
    try:
        return held_out.score(study), []
    except (RunError, ValueError) as error:
        return None, [f"The original has no score: {error}"]
