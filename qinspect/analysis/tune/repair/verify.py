"""Scores a repair on samples that the search did not use."""

from __future__ import annotations

from math import isnan

from qinspect.analysis.measure.outputs import graded
from qinspect.analysis.tune.repair.plan import Plan, error_rules
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.errors import RunError
from qinspect.model.graph import Graph
from qinspect.model.repair import Repair, Score

_CLOSE_COSINE, _FAR_COSINE = 0.99, 0.9


def verify(mended: Plan, improved: Plan, held_out: Trials, least_cosine: float | None) -> tuple[Plan, Repair]:
    """The better of the two plans, and its scores."""
    before, notes = _score_before(held_out, mended.editor.graph, mended.target.name)
    plan, after = improved, held_out.score(improved.built)
    if improved is not mended and (plain := held_out.score(mended.built)).loss <= after.loss:
        plan, after = mended, plain
        notes.append("What the search found did not help on the held-out samples, and was dropped.")
    cosine = min((-1 if isnan(output.cosine) else output.cosine for output in graded(after.outputs)), default=1)
    wanted = least_cosine or _CLOSE_COSINE
    return plan, Repair(
        before=before,
        after=after,
        runtime=held_out.runtime,
        shortfall=f"an output's cosine is {cosine:.4f}, short of {wanted:g}" if cosine < wanted else None,
        acceptable=cosine >= (_FAR_COSINE if least_cosine is None else least_cosine),
        notes=tuple(notes),
    )


def _score_before(held_out: Trials, graph: Graph, target: str) -> tuple[Score | None, list[str]]:
    """None if the model does not run: here, or on the target, whose limits the vendor's runtime does not have."""
    if target != graph.target and error_rules(graph, target) - error_rules(graph, graph.target):
        return None, [f"The original has no score, as it does not work on {target}."]
    try:
        return held_out.score(graph), []
    except (RunError, ValueError) as error:
        return None, [f"The original has no score: {error}"]
