"""Guards a repair's verdict against held-out samples that happen to be easy."""

from __future__ import annotations

from msgspec import structs

from qinspect.analysis.tune.repair.contest import Contest
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.verify import judged
from qinspect.model import judge
from qinspect.model.margins import describe_doubt
from qinspect.model.repair import Repair, Score
from qinspect.model.request import Thresholds


def confirmed(repair: Repair, plan: Plan, contest: Contest, thresholds: Thresholds) -> Repair:
    """The repair, held to its goal on all the samples too, with a note if other samples could change the verdict."""
    repair = _without_chance_comparisons(repair, plan, contest, thresholds)
    if repair.after is None or not repair.acceptable:
        return repair
    whole = _on_all_samples(plan, contest, thresholds)
    if whole and whole.shortfall and not (repair.shortfall and whole.acceptable):
        return structs.replace(repair, shortfall=f"on all the samples, {whole.shortfall}", acceptable=whole.acceptable)
    validation = contest.held_out.cross_validations.get(plan.built)
    doubt = describe_doubt(validation.after if validation else repair.after, thresholds) if plan.steps else None
    return repair if doubt is None else structs.replace(repair, notes=(*repair.notes, f"{doubt} Give more inputs."))


def _without_chance_comparisons(repair: Repair, plan: Plan, contest: Contest, thresholds: Thresholds) -> Repair:
    """The repair with no score for an output that cannot be compared on the search's samples, as `check` has none.

    A predicted length may equal the reference's on the few held-out samples, although the values do not line up.
    """
    searched = contest.trials.score_if_it_runs(plan.built) if repair.after else None
    if repair.after is None or searched is None:
        return repair
    names = {output.name for output in searched.outputs}
    if all(output.name in names for output in repair.after.outputs):
        return repair

    def comparable(score: Score) -> Score:
        return structs.replace(score, outputs=tuple(output for output in score.outputs if output.name in names))

    before = repair.before and comparable(repair.before)
    return judged(before, comparable(repair.after), contest.held_out, thresholds, repair.notes)


def _on_all_samples(plan: Plan, contest: Contest, thresholds: Thresholds) -> Repair | None:
    """The verdict that `check` would give. It is measured only if the plan falls short on the search's samples."""
    trials = contest.trials
    searched = trials.score_if_it_runs(plan.built)
    if searched is None or not judge.describe_shortfall(searched.outputs, thresholds):
        return None
    everything = trials.on([*contest.held_out.batches, *trials.batches], contest.held_out)
    return judged(None, everything.score(plan.built), everything, thresholds, ())
