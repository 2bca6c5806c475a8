"""Chooses the repair to write, on samples that the search did not use."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from itertools import chain

from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Repair, Score
from qinspect.model.request import Thresholds
from qinspect.model.setbacks import (
    MOST_GROUPS,
    clear_losses,
    is_ahead,
    is_as_useful,
    is_close_on_few_rows,
    is_level,
    setbacks,
)

HELD_OUT = slice(1, None, 4)
"""The batches that the search does not use, once they are in `holding_order`."""


def holding_order(count: int) -> list[int]:
    """The batches' indices, with each four shuffled, so that data whose classes take turns is held out fairly."""
    chance = random.Random(0)
    size = HELD_OUT.step
    whole = count - count % size
    shuffled = (chance.sample(range(start, start + size), size) for start in range(0, whole, size))
    return [*chain.from_iterable(shuffled), *range(whole, count)]


def verify(
    valid: Plan, offers: Sequence[Plan], held_out: Trials, costs: Costs, thresholds: Thresholds
) -> tuple[Plan, Repair]:
    """The best offer that is shown to be no worse than the original, with its scores.

    If there is none, it is `valid`, which mends only invalid parameters, unless that is shown to be worse. Then it is
    the plan with no steps. An original that misses a limit also gives way to a rebuild that is as useful.
    """
    before = held_out.score_if_it_runs(valid.editor.study)
    notes = [] if before else [f"The original has no score: {held_out.refusal}"]
    offers = [offer for offer in offers if offer.steps != valid.steps]
    scored = sorted(((held_out.score(offer.built), offer) for offer in offers), key=lambda pair: pair[0].loss)
    reasons = [_why_not_shown(before, score, held_out, offer) for score, offer in scored]
    if None in reasons:
        after, plan = scored[reasons.index(None)]
        if validation := held_out.cross_validations.get(plan.built):
            figures = _figures(validation.after)
            notes.append(f"The held-out samples were too few, so the rebuild was cross-validated.{figures}")
        return plan, judged(before, after, held_out, thresholds, notes)
    for after, plan in scored:
        if saturated := _beaten_without_vnni(valid, plan, after, held_out):
            notes.append("The original's score is for x86 CPUs without VNNI, on which it saturates.")
            return plan, judged(saturated, after, held_out, thresholds, notes)
    for after, plan in scored:
        excess = None if costs.excess(plan.built) else costs.excess(valid.built)
        if before and excess and _is_a_fair_trade(before, after, held_out, plan, thresholds):
            standing = (
                "is close, and within noise of the original, but not shown to be better"
                if is_level(before, after)
                else "has more error than the original, but too little to need a repair"
            )
            notes.append(f"The rebuild {standing}. The original was replaced since {excess}.")
            return plan, judged(before, after, held_out, thresholds, notes)
    plan = valid
    fallback = held_out.score_if_it_runs(valid.built) if offers else held_out.score(valid.built)
    if scored:
        reason = f"on the held-out samples, {reasons[0]}"
        dropped = scored[0][1]
        plan = valid.refusing(dropped.refusals).refusing(dict.fromkeys(dropped.latest.keys() - valid.latest, reason))
        if dropped.target.pair_saturation == "error":
            notes.append("The scores are this CPU's. If it has VNNI, the original's shows no saturation.")
        notes.append(f"Changes were found and dropped: {reason}.{_figures(scored[0][0])}")
    if before and fallback and (loss := _why_worse(before, fallback, held_out)):
        plan = plan.without_steps(f"with it mended, {loss} on the held-out samples")
        notes.append(f"With its parameters mended, {loss} on the held-out samples.{_figures(fallback)}")
        fallback = before
    return plan, judged(before, fallback, held_out, thresholds, notes)


def why_in_doubt(valid: Plan, plan: Plan, held_out: Trials) -> str | None:
    """Why the plan is not shown to be no worse than the original, if it is not. `valid` only must not be worse."""
    if not plan.steps:
        return None
    before = held_out.score_if_it_runs(valid.editor.study)
    after = held_out.score_if_it_runs(plan.built)
    if after is None:
        return f"it does not run: {held_out.refusal}"
    if plan.steps == valid.steps:
        return _why_worse(before, after, held_out) if before else None
    reason = _why_not_shown(before, after, held_out, plan)
    return None if reason is None or _beaten_without_vnni(valid, plan, after, held_out) else reason


def _is_a_fair_trade(before: Score, after: Score, held_out: Trials, offer: Plan, thresholds: Thresholds) -> bool:
    """Whether a rebuild meets the goal, and is as useful as the original.

    On few rows it must have no static range, which other inputs could overflow, and be close in each group.
    """
    if not offer.is_rebuilt or judge.describe_shortfall(after.outputs, thresholds):
        return False
    is_close_everywhere = len(after.groups) == MOST_GROUPS and all(map(is_close_on_few_rows, after.groups))
    if any(map(judge.has_too_few_rows, after.outputs)) and (offer.fits_ranges or not is_close_everywhere):
        return False
    is_compared = all(any(output.name == name for output in before.outputs) for name in held_out.output_names)
    return is_compared and is_as_useful(before, after) and not _own_score_falls(before, after, held_out)


def _beaten_without_vnni(valid: Plan, offer: Plan, after: Score, held_out: Trials) -> Score | None:
    """The original's score where it saturates, if the offer beats that and is close on every CPU."""
    original = valid.editor.study
    if not offer.is_rebuilt or judge.worst_grade(after.outputs) != "close" or callable(held_out.scorer.score):
        return None
    saturated = held_out.score_if_it_runs(original) and held_out.saturated_score(original)
    return None if saturated is None or _doubt(saturated, after, held_out, offer) else saturated


def _figures(score: Score) -> str:
    worst = judge.worst_output(score.outputs)
    return "" if worst is None else f" That gave {worst.name} {judge.describe(worst)}."


def _why_not_shown(before: Score | None, after: Score, held_out: Trials, offer: Plan) -> str | None:
    """An offer that was cross-validated is judged by that, unless it has lost by your own score here."""
    if before and (validation := held_out.cross_validations.get(offer.built)):
        return _own_score_falls(before, after, held_out) or _doubt(*validation, held_out, offer)
    return _doubt(before, after, held_out, offer)


def _doubt(before: Score | None, after: Score, held_out: Trials, offer: Plan) -> str | None:
    """An original that its runtime refuses has no score to keep, but the outputs must still be compared."""
    needs_rows = before is not None and (offer.fits_ranges or not _wins_everywhere(before, after))
    outputs = before.outputs if before and needs_rows and is_ahead(before, after) else ()
    if any(map(judge.has_too_few_rows, outputs)) and judge.worst_grade(outputs) == "close":
        needed = _samples_needed(outputs, held_out, offer)
        return f"a working model's gain must show on {judge.FEWEST_ROWS} rows or more; give {needed} samples or more"
    before = before or after
    found = next(setbacks(before, after, held_out.output_names), None)
    return found.why if found else _own_score_falls(before, after, held_out)


def _samples_needed(outputs: Sequence[OutputResult], held_out: Trials, offer: Plan) -> int:
    """How many samples like these give enough rows of each output.

    They must be among the held-out ones, except for a rebuild that has so far had too few to be cross-validated.
    """
    fewest_rows = min(output.rows for output in outputs if judge.has_too_few_rows(output))
    batches = math.ceil(judge.FEWEST_ROWS * len(held_out.batches) / fewest_rows)
    most_given = HELD_OUT.start + HELD_OUT.step * len(held_out.batches)
    if not offer.is_rebuilt or batches <= most_given:
        batches = HELD_OUT.start + HELD_OUT.step * (batches - 1) + 1
    return batches * max(batch.samples for batch in held_out.batches)


def _wins_everywhere(before: Score, after: Score) -> bool:
    """Whether the error is lower in each of the most groups that a score has. Luck does that once in 256 times."""
    errors = [[judge.largest_error(group) for group in score.groups] for score in (after, before)]
    return len(before.groups) == MOST_GROUPS and all(new < old for new, old in zip(*errors, strict=True))


def _why_worse(before: Score, after: Score, held_out: Trials) -> str | None:
    found = next(clear_losses(before, after), None)
    return _own_score_falls(before, after, held_out) or (found.why if found else None)


def _own_score_falls(before: Score, after: Score, held_out: Trials) -> str | None:
    falls = callable(held_out.scorer.score) and after.loss > before.loss
    return "the model scores worse by your own score" if falls else None


def judged(
    before: Score | None, after: Score | None, held_out: Trials, thresholds: Thresholds, notes: Sequence[str]
) -> Repair:
    """A Repair with these scores, and with how far `after` is from the goal."""
    outputs = after.outputs if after else ()
    uncompared = [name for name in held_out.output_names if all(output.name != name for output in outputs)]
    is_missed = any(judge.misses(outputs, thresholds)) or (bool(uncompared) and thresholds != Thresholds())
    shortfall = judge.describe_shortfall(outputs, thresholds)
    return Repair(
        before=before,
        after=after,
        runtime=held_out.runtime,
        shortfall=shortfall or next((f"{name} could not be compared" for name in uncompared), None),
        acceptable=not is_missed and judge.worst_grade(outputs) != "far",
        notes=tuple(notes),
    )
