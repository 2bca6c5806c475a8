"""Runs a model and its reference on batches, and streams what they capture through a Tally."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf

import numpy as np

from qinspect.analysis.measure.activations import joining
from qinspect.analysis.measure.activations.stacking import Capture, Shapes, shapes_of
from qinspect.analysis.measure.activations.tally import Tally
from qinspect.analysis.measure.deployed import PlainRun
from qinspect.analysis.measure.outputs.plan import FloatRun, OutputPlan
from qinspect.analysis.measure.survey import float_run
from qinspect.analysis.pools.groups import take_group
from qinspect.analysis.study.study import Study
from qinspect.engines import RunOptions, Session
from qinspect.inputs import Batch, feed_for
from qinspect.model.graph import Values
from qinspect_kernels.cores import CORES

_GROUP_BYTES = 96 << 20
"""Batches run in groups, until their tensors come to so many bytes."""
_WEIGHT_SHARE = 1 / 16
"""This part of the weights counts with each batch, so that a large model reports its progress often."""
_GROUP_BATCHES = 64
_JOINED_BATCHES = 512
_LARGE_CAPTURE_BYTES = 400 << 20
"""Two captures of this size at once would cost more in fresh memory than overlapping them saves."""


class Runner:
    """Holds the sessions of a study's model and reference."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._unused_tally: Tally | None = Tally(study)
        self._sessions = self._open(self._unused_tally)
        self.runtime = self._sessions[0].runtime
        self._weight_bytes = study.graph.file_bytes
        self._joined_bytes = joining.bytes_per_sample(study)
        """What a sample takes, if a group can run as one batch."""
        self._growth = inf
        """The bytes of captured tensors for each byte of input. It is unknown until a batch has run."""
        self.first_shapes: Shapes = {}
        """The shapes of the tensors that the model gave in its first run."""

    @property
    def float_run(self) -> FloatRun:
        return float_run(self._study, self._sessions[-1])

    def new_tally(self, plan: OutputPlan) -> Tally:
        tally = self._unused_tally or Tally(self._study)
        self._unused_tally = None
        tally.begin(self._study, self._sessions[0].arithmetic, plan)
        return tally

    def _open(self, tally: Tally) -> list[Session]:
        wanted = [(self._study.engine, tally.keys)]
        if self._study.reference_engine is not None:
            wanted.append((self._study.reference_engine, tally.reference_keys))
        options = RunOptions(max(CORES // len(wanted), 1))
        with ThreadPoolExecutor() as pool:
            opening = [pool.submit(engine.open, keys, options) for engine, keys in wanted]
        return [session.result() for session in opening]

    def run(self, batches: Iterable[Batch], tally: Tally) -> Iterator[PlainRun]:
        """Yield each batch's run, once it is in the tally.

        This is a pipeline of three stages. While one group is fetched, the one before it runs, and the one before
        that is measured.
        """
        _keep_freed_memory()
        batches = iter(batches)
        to_run = self._fetch(batches)
        to_measure: list[Batch] = []
        as_run: list[Batch] = []
        captures: list[Capture] = []
        with ThreadPoolExecutor(CORES) as pool:
            while to_run or to_measure:
                must_wait = bool(captures) and _bytes_of(*captures[-1]) > _LARGE_CAPTURE_BYTES
                running = [] if must_wait else to_run
                fed = joining.as_one(running) if self._joined_bytes else running
                runs = self._start_running(pool, fed)
                plain_runs = list(joining.parted(list(map(tally.plain_run, as_run, captures)), to_measure))
                measuring = _start_measuring(pool, tally.updates(as_run, captures, plain_runs))
                if running:
                    to_run = self._fetch(batches)
                for worker in measuring:
                    worker.result()
                yield from plain_runs
                to_measure = running
                as_run = fed
                captures = _paired(*(run.result() for run in runs))
                if captures:
                    self.first_shapes = self.first_shapes or shapes_of(captures[0][0])
                    self._growth = _bytes_of(*captures[-1]) / (_bytes_of(as_run[-1].arrays) + 1)

    def measure(self, batches: Iterable[Batch], plan: OutputPlan) -> Tally:
        """A new tally of all these batches."""
        tally = self.new_tally(plan)
        for _ in self.run(batches, tally):
            pass
        return tally

    def _fetch(self, batches: Iterator[Batch]) -> list[Batch]:
        if each := self._joined_bytes:
            return take_group(batches, _JOINED_BATCHES, _GROUP_BYTES, lambda batch: each * batch.samples)

        def cost(batch: Batch) -> float:
            return (1 + self._growth) * (_bytes_of(batch.arrays) + 1) + _WEIGHT_SHARE * self._weight_bytes

        return take_group(batches, _GROUP_BATCHES, _GROUP_BYTES, cost)

    def _start_running(self, pool: ThreadPoolExecutor, batches: Sequence[Batch]) -> list[Future[list[Values]]]:
        feeds = [[batch.arrays for batch in batches]]
        if self._study.reference is not None:
            feeds.append([feed_for(self._study.reference, self._study.graph, batch) for batch in batches])
        return [pool.submit(_run_all, session, each) for session, each in zip(self._sessions, feeds, strict=True)]

    def close(self) -> None:
        self._sessions = []


def _keep_freed_memory() -> None:
    """Stop glibc from returning pages to the system after each group, only to fault them in again for the next.

    Freeing one large block raises its thresholds for doing so: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(30 << 20, np.uint8)


def _start_measuring(pool: ThreadPoolExecutor, calls: Iterator[Callable[[], None]]) -> list[Future[None]]:
    def drain() -> None:
        for call in calls:  # all workers share the iterator, so each call is made once
            call()

    return [pool.submit(drain) for _ in range(CORES)]


def _run_all(session: Session, feeds: Sequence[Values]) -> list[Values]:
    return [session.run(feed) for feed in feeds]


def _paired(runs: Sequence[Values], references: Sequence[Values] | None = None) -> list[Capture]:
    return list(zip(runs, references or [{}] * len(runs), strict=True))


def _bytes_of(*mappings: Values) -> int:
    return sum(getattr(array, "nbytes", 0) for values in mappings for array in values.values())
