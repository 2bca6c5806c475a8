"""Spreads batches of inputs over a Dask cluster. Each worker fills a Tally as a local run does, and these merge."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from uuid import uuid4

from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.activations.tally import Tally
from qinspect.analysis.measure.deployed import DeployedRunner
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.pools.groups import in_groups
from qinspect.analysis.pools.scheduler import run_tasks
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.inputs import Batch
from qinspect.telemetry import disable_telemetry

_SHARE_BATCHES = 32
_SHARE_BYTES = 2**25


@lru_cache(maxsize=4)
def _runners(spec: StudySpec, job: str, thread: int) -> tuple[Runner, DeployedRunner]:
    """The runners of one job on one worker thread. Threads share none, since a session takes one batch at a time."""
    disable_telemetry()
    study = Study(spec)
    return Runner(study), DeployedRunner(study)


def _tally(spec: StudySpec, plan: OutputPlan, job: str, batches: list[Batch]) -> Tally:
    runner, deployed = _runners(spec, job, threading.get_ident())
    tally = runner.new_tally(plan)
    for run in runner.run(batches, tally):
        deployed.add(run)
    deployed.run_waiting(tally.deployed)
    return tally


def tallies(spec: StudySpec, plan: OutputPlan, batches: Iterable[Batch], scheduler: str) -> Iterator[Tally]:
    """Yield a tally for each share of the batches, in their order. The workers read the models from shared storage."""
    shares = in_groups(iter(batches), _SHARE_BATCHES, _SHARE_BYTES, lambda batch: batch.nbytes)
    return run_tasks(partial(_tally, spec.absolute(), plan, uuid4().hex), shares, scheduler)
