"""Goes on past the repair that `fix` would write, so that the user has accuracy and latency to trade."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from msgspec import structs

from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.repair.contest import Contest
from qinspect.analysis.tune.repair.on_inputs import offers_in, open_contest, settle, with_valid_constants
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.rebuilding import most_rebuilt_bytes, rebuild, why_no_rebuild
from qinspect.analysis.tune.repair.retuning import can_retune, retune
from qinspect.analysis.tune.repair.whole import empty_plan
from qinspect.errors import FileError
from qinspect.model.encoded import parameters_file
from qinspect.model.repair import Repair


def explore(study: Study, options: RepairOptions, shelf: Path) -> Iterator[Repair]:
    """The repair, each time that it gains a candidate. It needs a reference and inputs.

    Those of `fix` come first. The files of candidate N are kept in the folder `shelf / N`, except the original's.
    """
    assert study.inputs is not None
    passed_over: dict[str, Iterable[Plan]] = {}
    options = replace(options, on_plans=passed_over.__setitem__)
    contest = open_contest(with_valid_constants(empty_plan(study, options), options), study.inputs, options)
    offers = offers_in(contest, options)
    chosen, repair = settle(contest, offers, options)
    entrants = contest.entrants(offers.plans, chosen)
    for plan in chain(entrants, _further_plans(contest, passed_over, options)):
        is_known = any(candidate.changes == plan.changes for candidate in repair.candidates)
        if is_known or (plan.budget is not None and len(plan.spent) > plan.budget):
            continue
        options.progress("scoring more candidates", len(repair.candidates), None)
        try:
            candidate = contest.describe(plan, chosen, options)
        except FileError as error:
            repair = structs.replace(repair, notes=(*repair.notes, f"A candidate could not be made: {error.cause}."))
        else:
            if plan.steps:
                shutil.copytree(parameters_file(plan.built.graph).parent, shelf / str(len(repair.candidates)))
            repair = structs.replace(repair, candidates=(*repair.candidates, candidate))
        if len(repair.candidates) >= len(entrants):
            yield repair


def _further_plans(contest: Contest, passed_over: dict[str, Iterable[Plan]], options: RepairOptions) -> Iterator[Plan]:
    """The plans that `fix` had no need for, quickest first. A method that it did not run is run now."""
    yield contest.valid
    if contest.misfit:
        return
    yield contest.mended
    study = contest.valid.editor.study
    if can_retune(study):
        if "rebuilt" not in passed_over:
            retune(contest.mended, contest.trials, options)
        yield from passed_over.pop("rebuilt", ())
    for max_size in _sizes_to_rebuild_at(study, options):
        if "rebuilt" not in passed_over:
            limits = structs.replace(options.limits, max_size=max_size)
            rebuild(contest.mended, contest.trials, contest.costs, replace(options, limits=limits))
        yield from passed_over.pop("rebuilt", ())
    if "searched" not in passed_over:
        yield from offers_in(contest, replace(options, limits=structs.replace(options.limits, rebuild=False))).plans
    yield from passed_over.pop("searched", ())


def _sizes_to_rebuild_at(study: Study, options: RepairOptions) -> list[int | None]:
    """The usual limit on size and, as that leaves room for few layers in float, one that leaves room for all."""
    if study.reference is None or can_retune(study) or why_no_rebuild(study, options.target):
        return []
    ample = 2 * study.reference.file_bytes
    return [options.limits.max_size, *([ample] if ample > most_rebuilt_bytes(study, options) else [])]
