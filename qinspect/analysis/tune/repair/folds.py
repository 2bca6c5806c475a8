"""Cross-validates a rebuild, where the held-out samples are too few to show its gain.

The rebuild is made again without each other quarter of the samples, so that every sample is scored by a model that
never saw it. That takes three more rebuilds.
"""

from __future__ import annotations

from collections.abc import Callable

from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.trials import CrossValidation, Trials
from qinspect.analysis.tune.repair.verify import HELD_OUT, why_in_doubt
from qinspect.model import judge
from qinspect.model.setbacks import is_ahead


def needs_more_samples(base: Plan, rebuilt: Plan, trials: Trials, held_out: Trials) -> bool:
    """Whether the rebuild leads on a few held-out samples without proving it, and all the samples have rows enough."""
    if sum(batch.samples for batch in held_out.batches) >= judge.FEWEST_ROWS:
        return False
    before, searched = (each.score_if_it_runs(base.editor.study) for each in (held_out, trials))
    if before is None or searched is None or why_in_doubt(base, rebuilt, held_out) is None:
        return False
    rows = {output.name: output.rows for output in searched.outputs}
    has_rows = all(not 0 < output.rows + rows.get(output.name, 0) < judge.FEWEST_ROWS for output in before.outputs)
    return has_rows and is_ahead(before, held_out.score(rebuilt.built))


def cross_validate(
    rebuilt: Plan, trials: Trials, held_out: Trials, remake: Callable[[Trials], Plan | None]
) -> CrossValidation | None:
    """The scores of the original and of the rebuilds on all the samples. None if `remake` fails on some fold."""
    everything = trials.on([*held_out.batches, *trials.batches], held_out)
    runs = dict(zip(map(id, held_out.batches), held_out.runs(rebuilt.built), strict=True))
    folds = min(HELD_OUT.step - 1, len(trials.batches))
    for fold in range(folds):
        unseen = trials.batches[fold::folds]
        left_out = set(map(id, unseen))
        twin = remake(everything.on([batch for batch in everything.batches if id(batch) not in left_out]))
        if twin is None:
            return None
        runs.update(zip(map(id, unseen), everything.on(unseen).runs(twin.built), strict=True))
    after = everything.score_runs([runs[id(batch)] for batch in everything.batches])
    return CrossValidation(everything.score(rebuilt.editor.study), after)
