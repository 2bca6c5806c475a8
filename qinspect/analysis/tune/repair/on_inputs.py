"""The part of `fix` that needs inputs: observe the activations, mend their ranges, search, and verify."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import structs

from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.measure.survey import survey
from qinspect.analysis.pools.groups import take_group
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.repair.confirming import confirmed
from qinspect.analysis.tune.repair.contest import Contest
from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.entry import TRUST_INPUTS, describe_misfit
from qinspect.analysis.tune.repair.mend import Scope, mend
from qinspect.analysis.tune.repair.offers import Offers, make_offers
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.rebuilding import has_unchecked_inputs, why_no_rebuild
from qinspect.analysis.tune.repair.rebuilt_plan import UNCHECKED_INPUTS
from qinspect.analysis.tune.repair.retuning import can_retune
from qinspect.analysis.tune.repair.trials import Trials, observe, open_float_model
from qinspect.analysis.tune.repair.verify import HELD_OUT, holding_order, verify
from qinspect.analysis.tune.repair.wrong_weights import restore_weights
from qinspect.analysis.tune.switchboard import can_switch, describe_unswitchable
from qinspect.errors import FileError, RunError
from qinspect.inputs import Batch
from qinspect.model import judge
from qinspect.model.graph import Graph
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Cost, Repair
from qinspect.model.request import Thresholds
from qinspect.wording import listed

_MOST_INPUT_BYTES = 2**29
_MOST_BATCHES = 512
_MOST_BATCHES_READ = 32 * _MOST_BATCHES
"""Inputs often come in order, by class or by recording, so those that are kept are drawn from many more."""
_NOTABLE_CLIPPING = 0.001
_FEWEST_UNTRAINED_LEVELS = 127
"""Calibration alone gives a working model down to about 7 bits."""


def repair_on_inputs(empty: Plan, inputs: Iterable[Batch], options: RepairOptions) -> tuple[Plan, Repair]:
    """The finished plan, and a Repair with its scores and notes. The given plan has no steps."""
    valid = with_valid_constants(empty, options)
    if empty.editor.reference is None and (doubt := _why_no_stand_in(valid.built)):
        return _without_scores(valid, inputs, options, doubt)

    contest = open_contest(valid, inputs, options)
    offers = offers_in(contest, options)
    plan, repair = settle(contest, offers, options)
    candidates = (contest.describe(each, plan, options) for each in contest.entrants(offers.plans, plan))
    return plan, structs.replace(repair, candidates=tuple(candidates))


def with_valid_constants(empty: Plan, options: RepairOptions) -> Plan:
    options.progress("observing the float values", 0, None)
    return mend(empty, {}, "invalid anywhere", constants=True)


def open_contest(valid: Plan, inputs: Iterable[Batch], options: RepairOptions) -> Contest:
    """The mended plans, and the samples to judge them on. The given plan has only its invalid constants mended."""
    study = valid.editor.study
    run_float = open_float_model(valid.editor.of_copy(valid.built), study)
    batches, output_plan = survey(study, run_float, inputs)
    searched, held_out = _split(study.graph, batches)
    scorer = Scorer(study, output_plan, options.score)
    trials = Trials(scorer, run_float, searched, valid.target.on_cpu)
    checks = Trials(scorer, run_float, held_out, valid.target.on_cpu)
    mended = mend(_with_true_weights(valid, trials), {}, "all", constants=True)
    seen = _observed(mended.editor.of_copy(mended.built), searched)
    valid, misfit = _mend_activations(valid, seen, "invalid anywhere")
    if misfit is None:
        mended = mend(mended, seen, "all", constants=False)
    else:
        valid = valid.refusing(dict.fromkeys(valid.refusals.keys() & mended.latest, f"{misfit}; {TRUST_INPUTS}"))
    costs = Costs(study, searched[0], options.target, options.limits)
    return Contest(valid, mended, trials, checks, seen, costs, misfit)


def offers_in(contest: Contest, options: RepairOptions) -> Offers:
    if contest.misfit:
        return Offers()
    return make_offers(contest.mended, contest.trials, contest.held_out, contest.seen, contest.costs, options)


def settle(contest: Contest, offers: Offers, options: RepairOptions) -> tuple[Plan, Repair]:
    """The plan to write, and a Repair with its scores and notes."""
    editor = contest.valid.editor
    study = editor.study
    costs = contest.costs
    misfit = contest.misfit
    options.progress("verifying", 0, None)
    unfitted = [f"No range was fitted, since {misfit}. Mend the inputs or, {TRUST_INPUTS}."] if misfit else []
    if not offers.plans and contest.held_out.score_if_it_runs(contest.valid.built) is None:
        raise RunError(". ".join([str(contest.held_out.refusal), *offers.notes, *unfitted]))
    plan, repair = verify(contest.valid, offers.plans, contest.held_out, costs, options.thresholds)
    repair = confirmed(repair, plan, contest, options.thresholds)
    is_cleared = editor.reference is not None and repair.shortfall is None
    capped = [] if is_cleared else [name for name in editor.clips if _clips(contest.seen.get(name))]
    notes = [*repair.notes, *offers.notes]
    if not plan.is_rebuilt:
        notes += _limits_of_the_search(editor.of_copy(contest.mended.built), capped)
    elif plan.fits_ranges and has_unchecked_inputs(study, options):
        notes.append(f"Check your preprocessing: the new ranges rest on these inputs, and {UNCHECKED_INPUTS}.")
    excess = costs.excess(plan.built)
    if repair.acceptable and not excess and (slowness := costs.describe_allowed_slowness(plan.built)):
        notes.append(slowness)
    if repair.shortfall and misfit:
        notes += unfitted
    elif repair.shortfall and plan.pinned and plan.steps and not _takes_only_indices(study.graph):
        notes.append(f"The inputs' own ranges were kept. To let them move, {TRUST_INPUTS}.")
    if repair.shortfall and not plan.is_rebuilt and plan.budget and len(plan.spent) >= plan.budget:
        notes.append("The --budget is used up. A larger one may bring it closer.")
    if (repair.shortfall or excess) and options.limits.rebuild is False and not why_no_rebuild(study, options.target):
        notes.append("A rebuild may be closer and faster. To try one, leave out --advice and --no-rebuild.")
    is_integer_tflite = can_retune(study) and any(not each.is_constant for each in study.graph.quantized.values())
    if is_integer_tflite and not misfit and repair.after and judge.worst_grade(repair.after.outputs) != "close":
        notes.append(
            "In a TFLite model, fix changes no operator and no type. Quantize the float model again: with the "
            "operators that `qinspect report` names left in float, or with dynamic ranges, which are often slower."
        )
    if repair.shortfall and plan.steps and _meets_goal_in_search(plan, contest, options):
        notes.append(
            "It met the goal on the search's own samples, so the search went no further. "
            "Give more inputs, or a stricter goal with --max-kl or --min-cosine."
        )
    must_be_close = bool(misfit) or offers.is_limited or _has_a_free_hand(study, options)
    return plan, structs.replace(
        repair,
        reference_cost=None if study.reference is None else Cost(study.reference.file_bytes),
        cost_before=costs.of(study),
        cost_after=costs.of(plan.built),
        search_samples=_samples(contest.trials.batches),
        held_out_samples=_samples(contest.held_out.batches),
        shortfall=repair.shortfall or excess or ("some ranges still clip" if capped else None),
        acceptable=repair.acceptable and not excess and not (repair.shortfall and must_be_close),
        notes=tuple(notes),
    )


def _takes_only_indices(graph: Graph) -> bool:
    """Whether the inputs are all tokens, masks and the like, which no preprocessing can scale wrongly."""
    return all(tensor.quantizer is None and tensor.storage in ("int32", "int64", "bool") for tensor in graph.inputs)


def _meets_goal_in_search(plan: Plan, contest: Contest, options: RepairOptions) -> bool:
    """Whether a rebuild does. Only those are sure to have been scored there."""
    return plan.is_rebuilt and not judge.describe_shortfall(
        contest.trials.score(plan.built).outputs, options.thresholds
    )


def _has_a_free_hand(study: Study, options: RepairOptions) -> bool:
    """Whether the model may be rebuilt, and the user has neither capped the changes nor set another goal."""
    is_unbound = options.limits.rebuild is not False and options.budget is None and options.thresholds == Thresholds()
    return is_unbound and why_no_rebuild(study, options.target) is None


def _with_true_weights(plan: Plan, trials: Trials) -> Plan:
    """The plan with wrong weights restored from the reference. They are looked for only if the outputs are off."""
    score = None if plan.editor.reference is None else trials.score_if_it_runs(plan.built)
    if score is None or judge.worst_grade(score.outputs) == "close":
        return plan
    return restore_weights(plan, score.outputs)


def _why_no_stand_in(study: Study) -> str | None:
    """Why the model with its activations in float cannot stand in for the float model, if it cannot."""
    if not can_switch(study):
        return "Integer layers cannot run in float"
    quantizers = (tensor.quantizer for tensor in study.graph.quantized.values() if not tensor.is_constant)
    if any(quantizer and quantizer.levels < _FEWEST_UNTRAINED_LEVELS for quantizer in quantizers):
        return "A model with activations of so few bits was likely trained with them, and may be worse in float"
    return None


def _without_scores(valid: Plan, inputs: Iterable[Batch], options: RepairOptions, doubt: str) -> tuple[Plan, Repair]:
    searched, _ = _split(valid.editor.graph, iter(inputs))
    plan = mend(valid, {}, "invalid on the target", constants=True)
    seen = _observed(plan.editor.of_copy(plan.built), searched)
    plan, misfit = _mend_activations(plan, seen, "invalid on the target")
    notes = [f"{doubt}, so nothing is searched or scored without --reference."]
    if misfit:
        notes.append(f"No range was fitted, since {misfit}.")
    return plan, Repair(
        search_samples=_samples(searched),
        shortfall=judge.describe_shortfall((), options.thresholds),
        acceptable=options.thresholds == Thresholds(),
        notes=tuple(notes),
    )


def _mend_activations(plan: Plan, seen: Mapping[str, Measurement], scope: Scope) -> tuple[Plan, str | None]:
    """The mended plan, and how the inputs fail to fit the model, if they do. Then no remedy rests on them."""
    mended = mend(plan, seen, scope, constants=False)
    misfit = describe_misfit(mended, seen)
    return (mend(plan, {}, scope, constants=False) if misfit else mended), misfit


def _split(graph: Graph, offered: Iterator[Batch]) -> tuple[list[Batch], list[Batch]]:
    """The batches to search on, and those to verify on. Together they are as many as are worth keeping in memory."""
    batches = take_group(offered, _MOST_BATCHES_READ, _MOST_INPUT_BYTES, lambda batch: batch.nbytes)
    kept = random.Random(0).sample(range(len(batches)), min(len(batches), _MOST_BATCHES))
    batches = [batches[index] for index in sorted(kept)]
    batches += islice(offered, max(2 * HELD_OUT.step - len(batches), 0))
    if len(batches) < 2:
        raise FileError(graph.path, "fix needs at least two batches of inputs: one to search on, and one to verify on")
    held_out = set(holding_order(len(batches))[HELD_OUT])
    searched = [batch for index, batch in enumerate(batches) if index not in held_out]
    return searched, [batches[index] for index in sorted(held_out)]


def _samples(batches: Iterable[Batch]) -> int:
    return sum(batch.samples for batch in batches)


def _observed(editor: Editor, batches: Sequence[Batch]) -> dict[str, Measurement]:
    try:
        return observe(editor, batches)
    except RunError:
        if not can_switch(editor.study):
            return {}  # an integer runtime refuses invalid parameters, which are mended next
        if editor.reference is None:
            raise
        return observe(editor, batches, on_twins=True)  # a model that its runtime refuses may still be rebuilt


def _clips(seen: Measurement | None) -> bool:
    return seen is not None and seen.local is not None and (seen.local.clipped or 0) > _NOTABLE_CLIPPING


def _limits_of_the_search(editor: Editor, capped: Sequence[str]) -> list[str]:
    notes = []
    if capped:
        notes.append(
            f"These ranges clip, but only a twin in a --reference can show that they hold no Clip: {listed(capped)}."
        )
    if can_switch(editor.study):
        notes += describe_unswitchable(editor.study)
    if editor.reference is None:
        notes.append(
            "Without --reference, the score is against this model with its activations in float, and its weights stay."
        )
    return notes
