"""The part of `fix` that needs inputs: observe the activations, mend their ranges, search, and verify."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.network import batches_from
from qinspect.analysis.measure.weights.in_memory import measure_weights
from qinspect.analysis.study.clamps import unproved_clips
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.repair.improve import GOAL, Search
from qinspect.analysis.tune.repair.mend import mend
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.trials import Trials, observe
from qinspect.analysis.tune.repair.verify import verify
from qinspect.analysis.tune.switchboard import Scorer, can_switch, stuck
from qinspect.errors import FileError, RunError
from qinspect.inputs import Batch
from qinspect.model.graph import Graph
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Repair
from qinspect.model.request import Request
from qinspect.rules import FileVerdict
from qinspect.rules.registry import BROKEN
from qinspect.wording import listed

_SPOIL_A_RANGE = (*BROKEN, "axis-mismatch", "requantize-multiplier", "fixed-output-params", "shared-params-required")
_HELD_OUT_EVERY = 4
_MOST_INPUT_BYTES = 2**29
_MOST_BATCHES = 512
_NOTABLE_CLIPPING = 0.001


def repair_on_inputs(
    link: Link, request: Request, plan: Plan, verdict: FileVerdict, refusals: dict[str, str]
) -> tuple[Plan, Repair]:
    """`plan` has mended the constants. The Repair gives the scores and the notes."""
    graph, reference = plan.editor.graph, plan.editor.reference
    searched, held_out = _split(graph, batches_from(link))
    if reference is not None:
        measure_weights(graph, reference, plan.editor.pairs)  # it refuses a reference that is another model
    scorer = Scorer(graph, request.score or partial(link.ask, "score"))

    link.tell(("observing the float values", 0, None))
    faulty = {name for finding in verdict.findings if finding.rule in _SPOIL_A_RANGE for name in finding.tensors}
    clips = unproved_clips(graph, {*plan.editor.pairs, *(t for name, t in graph.quantized.items() if name in faulty)})
    loadable = Editor(plan.built, reference, clips)
    seen = _observed(loadable, scorer, searched, request.resolver)
    mended = mend(replace(plan, editor=Editor(graph, reference, clips)), verdict, seen, refusals, constants=False)
    if reference is None and not can_switch(loadable.graph):
        note = "Integer layers cannot run in float, so nothing is searched or scored without --reference."
        return mended, Repair(search_samples=_samples(searched), notes=(note,))

    least_cosine = request.thresholds.min_cosine
    goal = GOAL if least_cosine is None else max(1 - least_cosine**2, 1e-7)
    trials = Trials(loadable, scorer, searched, request.resolver)
    search = Search(mended, trials, seen, goal, lambda *progress: link.tell(progress))
    improved = search.run()

    link.tell(("verifying", 0, None))
    plan, repair = verify(mended, improved, Trials(loadable, scorer, held_out, request.resolver), least_cosine)
    capped = [name for name in clips if _clips(seen.get(name))]
    return plan, structs.replace(
        repair,
        search_samples=_samples(searched),
        held_out_samples=_samples(held_out),
        shortfall=repair.shortfall or ("some ranges still clip" if capped else None),
        notes=(*repair.notes, *_limits_of_the_search(plan.editor, search.refusals, capped)),
    )


def _split(graph: Graph, offered: Iterable[Batch]) -> tuple[list[Batch], list[Batch]]:
    """As many batches as are worth keeping in memory: those to search on, and those to verify on."""
    batches, size = [], 0
    for batch in offered:
        batches.append(batch)
        size += batch.nbytes
        if len(batches) >= _MOST_BATCHES or (size > _MOST_INPUT_BYTES and len(batches) >= 2 * _HELD_OUT_EVERY):
            break
    if len(batches) < 2:
        raise FileError(graph.path, "fix needs at least two batches of inputs: one to search on, and one to verify on")
    held_out = batches[1::_HELD_OUT_EVERY]
    del batches[1::_HELD_OUT_EVERY]
    return batches, held_out


def _samples(batches: Iterable[Batch]) -> int:
    return sum(batch.samples for batch in batches)


def _observed(editor: Editor, scorer: Scorer, batches: Sequence[Batch], resolver: str | None) -> dict[str, Measurement]:
    try:
        return observe(editor, scorer, batches, resolver)
    except RunError:
        if can_switch(editor.graph):
            raise
        return {}  # an integer runtime refuses invalid parameters, which are mended next


def _clips(seen: Measurement | None) -> bool:
    return seen is not None and seen.local is not None and (seen.local.clipped or 0) > _NOTABLE_CLIPPING


def _limits_of_the_search(editor: Editor, refusals: Mapping[str, str], capped: Sequence[str]) -> list[str]:
    notes = []
    if refusals:
        notes.append(f"Some changes could not be written: {next(iter(refusals.values()))}.")
    if capped:
        notes.append(
            f"These ranges clip, but only a --reference can show that no Clip is folded into them: {listed(capped)}."
        )
    if can_switch(editor.graph):
        notes += stuck(editor.graph)
    if editor.reference is None:
        notes.append(
            "Without --reference, the score is against this model with its activations in float, and its weights stay."
        )
    return notes
