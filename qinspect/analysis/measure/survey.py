"""What the first few batches show about how a model must be run, and how its outputs must be compared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from qinspect.analysis.measure import batch_axis
from qinspect.analysis.measure.outputs.compared import model_reader, reference_reader
from qinspect.analysis.measure.outputs.plan import PLANNING_BATCHES, FloatRun, OutputPlan, plan_outputs
from qinspect.analysis.pools.groups import take_group
from qinspect.analysis.study.study import Study
from qinspect.engines import Session
from qinspect.inputs import Batch, feed_for

_PLANNING_BYTES = 64 << 20


def float_run(study: Study, session: Session) -> FloatRun:
    """Runs a batch in a session of the reference or, if the study has none, of the model itself."""
    reference = study.reference
    if reference is None:
        read = model_reader(study)
        return lambda batch: read(session.run(batch.arrays))
    read = reference_reader(study)
    return lambda batch: read(session.run(feed_for(reference, study.graph, batch)))


def survey(study: Study, run: FloatRun, inputs: Iterable[Batch]) -> tuple[Iterator[Batch], OutputPlan]:
    """All the batches, as the model needs them, and the plan for its outputs."""
    batches, rejoined = batch_axis.as_the_model_needs(study, run, iter(inputs))
    first = take_group(batches, PLANNING_BATCHES, _PLANNING_BYTES, lambda batch: batch.nbytes)
    plan = plan_outputs(study, run, first)
    return chain(first, batches), replace(plan, notes=(batch_axis.NOTE, *plan.notes)) if rejoined else plan
