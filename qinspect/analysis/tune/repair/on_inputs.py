"""The part of `fix` that needs inputs: observe the activations, mend their ranges, search, and verify."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import structs

from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.measure.survey import survey
from qinspect.analysis.pools.groups import take_group
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.repair.improve import GOAL, Search
from qinspect.analysis.tune.repair.mend import mend
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.trials import Trials, observe, open_float_model
from qinspect.analysis.tune.repair.verify import verify
from qinspect.analysis.tune.switchboard import can_switch, describe_unswitchable
from qinspect.errors import FileError, RunError
from qinspect.inputs import Batch
from qinspect.model.graph import Graph
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Repair
from qinspect.wording import listed

_HELD_OUT_EVERY = 4
_MOST_INPUT_BYTES = 2**29
_MOST_BATCHES = 512
_NOTABLE_CLIPPING = 0.001


def repair_on_inputs(plan: Plan, inputs: Iterable[Batch], options: RepairOptions) -> tuple[Plan, Repair]:
    """The finished plan, and a Repair with its scores and notes. The given plan has mended the constants."""
    study = plan.editor.study
    clips = plan.editor.clips
    options.progress("observing the float values", 0, None)
    loadable = Editor(plan.built, clips)
    if loadable.reference is None and not can_switch(loadable.study):
        searched, _ = _split(study.graph, iter(inputs))
        note = "Integer layers cannot run in float, so nothing is searched or scored without --reference."
        mended = mend(plan, _observed(loadable, searched), constants=False)
        return mended, Repair(search_samples=_samples(searched), notes=(note,))

    run_float = open_float_model(loadable, study)
    batches, output_plan = survey(study, run_float, inputs)
    searched, held_out = _split(study.graph, batches)
    scorer = Scorer(study, output_plan, options.score)
    seen = _observed(loadable, searched)
    mended = mend(plan, seen, constants=False)
    goal = GOAL if options.min_cosine is None else max(1 - options.min_cosine**2, 1e-7)
    search = Search(mended, Trials(scorer, run_float, searched), seen, goal, options.progress)
    improved = search.run()

    options.progress("verifying", 0, None)
    plan, repair = verify(mended, improved, Trials(scorer, run_float, held_out), options.min_cosine)
    capped = [name for name in clips if _clips(seen.get(name))]
    return plan, structs.replace(
        repair,
        search_samples=_samples(searched),
        held_out_samples=_samples(held_out),
        shortfall=repair.shortfall or ("some ranges still clip" if capped else None),
        notes=(*repair.notes, *_limits_of_the_search(plan.editor, search.unwritable, capped)),
    )


def _split(graph: Graph, offered: Iterator[Batch]) -> tuple[list[Batch], list[Batch]]:
    """The batches to search on, and those to verify on. Together they are as many as are worth keeping in memory."""
    batches = take_group(offered, _MOST_BATCHES, _MOST_INPUT_BYTES, lambda batch: batch.nbytes)
    batches += islice(offered, max(2 * _HELD_OUT_EVERY - len(batches), 0))
    if len(batches) < 2:
        raise FileError(graph.path, "fix needs at least two batches of inputs: one to search on, and one to verify on")
    held_out = batches[1::_HELD_OUT_EVERY]
    del batches[1::_HELD_OUT_EVERY]
    return batches, held_out


def _samples(batches: Iterable[Batch]) -> int:
    return sum(batch.samples for batch in batches)


def _observed(editor: Editor, batches: Sequence[Batch]) -> dict[str, Measurement]:
    try:
        return observe(editor, batches)
    except RunError:
        if can_switch(editor.study):
            raise
        return {}  # an integer runtime refuses invalid parameters, which are mended next


def _clips(seen: Measurement | None) -> bool:
    return seen is not None and seen.local is not None and (seen.local.clipped or 0) > _NOTABLE_CLIPPING


def _limits_of_the_search(editor: Editor, unwritable: Sequence[str], capped: Sequence[str]) -> list[str]:
    notes = []
    if unwritable:
        notes.append(f"Some changes could not be written: {unwritable[0]}.")
    if capped:
        notes.append(
            f"These ranges clip, but only a --reference can show that no Clip is folded into them: {listed(capped)}."
        )
    if can_switch(editor.study):
        notes += describe_unswitchable(editor.study)
    if editor.reference is None:
        notes.append(
            "Without --reference, the score is against this model with its activations in float, and its weights stay."
        )
    return notes
