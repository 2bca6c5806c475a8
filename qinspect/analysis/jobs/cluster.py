"""Spreads batches of inputs over a Dask cluster. Each worker fills a Tally as a local run does, and these merge."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from uuid import uuid4

from qinspect import formats
from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.activations.tally import Tally
from qinspect.analysis.pools.scheduler import run_tasks
from qinspect.inputs import Batch, next_few
from qinspect.telemetry import disable_telemetry

_SHARE_BATCHES, _SHARE_BYTES = 32, 2**25


@lru_cache(maxsize=4)
def _runner(model: Path, reference: Path | None, resolver: str | None, job: str, thread: int) -> Runner:
    """Loaded once for each job and worker thread, since a session takes one batch at a time."""
    disable_telemetry()
    return Runner(formats.read(model), None if reference is None else formats.read(reference), resolver)


def _tally(model: Path, reference: Path | None, resolver: str | None, job: str, batches: list[Batch]) -> Tally:
    runner = _runner(model, reference, resolver, job, threading.get_ident())
    tally = runner.new_tally()
    for _ in runner.run(batches, tally):
        pass
    return tally


def tallies(runner: Runner, batches: Iterable[Batch], scheduler: str) -> Iterator[Tally]:
    """One for each share of the batches, in their order. The workers read the models from shared storage."""
    reference = None if runner.reference is None else runner.reference.path.absolute()
    task = partial(_tally, runner.graph.path.absolute(), reference, runner.options.resolver, uuid4().hex)
    next_share = partial(next_few, iter(batches), _SHARE_BATCHES, _SHARE_BYTES)
    return run_tasks(task, iter(next_share, []), scheduler)
