"""Decides which repairs to try, and makes them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.folds import cross_validate, needs_more_samples
from qinspect.analysis.tune.repair.goals import error_within_limits, goal_error
from qinspect.analysis.tune.repair.hybrid import is_hybrid, leave_in_float
from qinspect.analysis.tune.repair.improve import Search
from qinspect.analysis.tune.repair.options import OutOfTime, RepairOptions
from qinspect.analysis.tune.repair.plan import Plan, error_rules
from qinspect.analysis.tune.repair.rebuilding import rebuild, why_no_rebuild
from qinspect.analysis.tune.repair.retuning import can_retune, retune
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.model import judge
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Score
from qinspect.model.request import Thresholds
from qinspect.model.setbacks import halves_a_loss, setbacks

_MOST_ROUNDS = 3
_WORTH_A_ROUND = 0.7
"""The search runs again only for a goal that is under this share of its last one."""
_SAFETY = 0.6
"""It aims at this share of the error that would just do, so that the result also holds on the held-out samples."""
_LEAST_GOAL = 1e-7
_QUICK_BYTES = 2**29
"""A reference of this size is rebuilt in about half a minute."""


@dataclass
class Offers:
    plans: list[Plan] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_limited: bool = False
    """A limit on latency or size ruled out a change that might have met the goal."""


def make_offers(
    mended: Plan,
    trials: Trials,
    held_out: Trials,
    seen: Mapping[str, Measurement],
    costs: Costs,
    options: RepairOptions,
) -> Offers:
    """A rebuilt model is tried first, as it is quick to make and to run. If it meets the goal, nothing is searched."""
    offers = Offers()
    study = mended.editor.study
    rebuilt = None
    if _wants_rebuild(mended, trials, held_out, costs, options):
        with suppress(OutOfTime):
            rebuilt, offers.notes = _rebuilt(mended, trials, costs, options)
    if rebuilt is not None and _is_worthwhile(rebuilt, mended, trials, costs, options):
        offers.plans.append(rebuilt)
        offers.is_limited = bool(offers.notes)
        _add_evidence(rebuilt, mended, trials, held_out, costs, options)
    if (offers.plans or offers.notes) and trials.score_if_it_runs(mended.built) is None:
        return offers  # there is nothing to adjust in a model that its runtime refuses
    plans = [mended]
    if not any(_spares_a_search(plan, mended, trials, costs, options) for plan in offers.plans):
        improved, too_costly, unwritable = _search(mended, trials, held_out, seen, costs, options)
        options.on_plans("searched", [improved, *too_costly])
        offers.notes += [f"Some changes could not be written: {why}." for why in unwritable[:1]]
        plans += [] if improved.steps == mended.steps else [improved]
        if judge.describe_shortfall(trials.score(improved.built).outputs, options.thresholds):
            plans += too_costly
    offers.plans += [plan for plan in plans if plan.steps]
    if options.is_out_of_time():
        offers.notes.append("The search stopped at --time-limit.")

    within = [plan for plan in offers.plans if not costs.excess(plan.built)]
    if len(within) < len(offers.plans) and (within or not costs.excess(study)):
        best = min(offers.plans, key=lambda plan: trials.score(plan.built).loss)
        if costs.excess(best.built):
            offers.notes.append(f"A closer model was dropped: {costs.excess(best.built)}.")
            offers.is_limited = True
        offers.plans = within
    return offers


def _rebuilt(mended: Plan, trials: Trials, costs: Costs, options: RepairOptions) -> tuple[Plan | None, list[str]]:
    if can_retune(mended.editor.study):
        return (leave_in_float if is_hybrid(mended.editor.graph) else retune)(mended, trials, options)
    return rebuild(mended, trials, costs, options)


def _add_evidence(
    rebuilt: Plan, mended: Plan, trials: Trials, held_out: Trials, costs: Costs, options: RepairOptions
) -> None:
    """Cross-validate a rebuild whose lead the held-out samples cannot prove."""
    if not needs_more_samples(mended, rebuilt, trials, held_out):
        return
    quiet = replace(
        options,
        on_plans=lambda *_: None,
        progress=lambda what, done, total: options.progress(f"cross-validating: {what}", done, total),
    )
    with suppress(OutOfTime):
        validation = cross_validate(rebuilt, trials, held_out, lambda fold: _rebuilt(mended, fold, costs, quiet)[0])
        if validation is not None:
            held_out.cross_validations[rebuilt.built] = validation


def _wants_rebuild(mended: Plan, trials: Trials, held_out: Trials, costs: Costs, options: RepairOptions) -> bool:
    study = mended.editor.study
    if options.limits.rebuild is False or (why_no_rebuild(study, options.target) and not can_retune(study)):
        return False
    if options.limits.rebuild or not _is_sound(mended, trials, costs, options):
        return True
    if can_retune(study) and any(each.rule == "channel-starved" for each in study.verdict(options.target).findings):
        return True  # the starved channels may matter on other inputs, and mending them costs no time
    # A few samples can hold most of a loss, so all are looked at. No candidate is chosen by the held-out ones.
    outputs = [output for each in (trials, held_out) for output in each.score(mended.built).outputs]
    assert study.reference is not None
    is_quick = study.reference.file_bytes <= _QUICK_BYTES and not can_retune(study)
    goal = judge.FAULTLESS if is_quick and options.thresholds == Thresholds() else goal_error(options.thresholds)
    return not judge.is_within(outputs, goal)


def _is_worthwhile(rebuilt: Plan, mended: Plan, trials: Trials, costs: Costs, options: RepairOptions) -> bool:
    if options.limits.rebuild or not _is_sound(mended, trials, costs, options):
        return True
    return halves_a_loss(trials.score(mended.built), trials.score(rebuilt.built))


def _is_sound(plan: Plan, trials: Trials, costs: Costs, options: RepairOptions) -> bool:
    """Whether it has no error, and needs nothing more on any CPU."""
    if error_rules(plan.built, options.target) or not _is_accurate(plan, trials, options) or costs.excess(plan.built):
        return False
    return plan.target.pair_saturation is None or trials.saturated_score(plan.built) is None


def _spares_a_search(rebuilt: Plan, mended: Plan, trials: Trials, costs: Costs, options: RepairOptions) -> bool:
    """Whether the rebuild is accurate and within the limits, or no costlier than the model that a search adjusts."""
    new, old = (costs.of(plan.built) for plan in (rebuilt, mended))
    is_faster = (new.latency_ratio or math.inf) < (old.latency_ratio or 0) and options.limits.max_size is None
    return _is_accurate(rebuilt, trials, options) and (is_faster or not costs.excess(rebuilt.built))


def _is_accurate(plan: Plan, trials: Trials, options: RepairOptions) -> bool:
    """Whether it meets the goal, and is as good as the original at every output."""
    score = trials.score_if_it_runs(plan.built)
    if score is None or judge.describe_shortfall(score.outputs, options.thresholds):
        return False
    before = trials.score_if_it_runs(plan.editor.study)
    is_worse = before is not None and any(setbacks(before, score, [output.name for output in before.outputs]))
    return not is_worse


def _search(
    plan: Plan, trials: Trials, held_out: Trials, seen: Mapping[str, Measurement], costs: Costs, options: RepairOptions
) -> tuple[Plan, list[Plan], list[str]]:
    """The improved plan, those that a limit ruled out, and why changes could not be written.

    A model that the judge passes is left as it is.
    """
    before = trials.score_if_it_runs(plan.editor.study)
    was_close = before is not None and judge.worst_grade(before.outputs) == "close"
    goal = goal_error(options.thresholds)
    if was_close and not _falls_short(plan, trials, held_out, options):
        # Only what mending cost is left to win back, and a narrower range may clip.
        goal = math.inf
        plan = replace(plan, pinned=frozenset(plan.editor.graph.quantized))
    too_costly: list[Plan] = []
    unwritable: list[str] = []
    for _ in range(_MOST_ROUNDS):
        if goal < math.inf and not options.is_out_of_time():
            search = Search(plan, trials, seen, goal, costs, options.searching)
            try:
                search.run()
            except OutOfTime:
                search.requantize_all_weights()
            plan = search.plan
            too_costly += search.too_costly
            unwritable += search.unwritable
        needed = _error_needed(before, trials.score(plan.built), options.thresholds)
        if not needed < goal * _WORTH_A_ROUND:
            break
        goal = max(needed, _LEAST_GOAL)
    return plan, too_costly, unwritable


def _falls_short(plan: Plan, trials: Trials, held_out: Trials, options: RepairOptions) -> bool:
    """Whether it misses a limit or is not close, on either share of the samples.

    A close model is left to a rebuild. PyTorch programs have none, so there it must also meet the goal.
    """
    scores = [each.score(plan.built).outputs for each in (trials, held_out)]
    if any(judge.describe_shortfall(outputs, options.thresholds) for outputs in scores):
        return True
    return plan.editor.graph.format == "pytorch" and judge.largest_error(scores[0]) > goal_error(options.thresholds)


def _error_needed(before: Score | None, now: Score, thresholds: Thresholds) -> float:
    """The error at which the limits would be met, and every output be safely as good as before. Inf if they are."""
    needed = [error_within_limits(now.outputs, thresholds)]
    if before is not None:
        old = {output.name: output for output in before.outputs}
        needed += [judge.largest_error([old[each.output]]) for each in setbacks(before, now, list(old))]
    return min(needed) * _SAFETY
