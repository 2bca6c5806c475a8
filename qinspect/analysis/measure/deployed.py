"""Runs a model as it is deployed, with the runtime's optimizations on, and compares its outputs."""

from __future__ import annotations

from dataclasses import dataclass

from qinspect.analysis.measure.outputs.compared import model_reader
from qinspect.analysis.measure.outputs.comparison import OutputComparison
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.study.study import Study
from qinspect.engines import RunOptions, Session
from qinspect.errors import RunError
from qinspect.inputs import Batch
from qinspect.model.graph import Values
from qinspect_kernels.cores import CORES

_MOST_WAITING_BYTES = 128 << 20
BATCHES_AGAINST_PLAIN = 2
"""So many batches show whether optimizing changes the outputs. With no reference, no more are run."""


@dataclass(frozen=True)
class PlainRun:
    """A batch that has run without optimizations, with the compared tensors of the model and of the reference."""

    batch: Batch
    got: Values
    expected: Values | None


class DeployedOutputs:
    """The deployed model's outputs against two others. It streams, pickles and merges."""

    def __init__(self, plan: OutputPlan) -> None:
        self.against_reference = OutputComparison(plan)
        self.against_plain = OutputComparison(plan)

    def merge(self, other: DeployedOutputs) -> None:
        self.against_reference.merge(other.against_reference)
        self.against_plain.merge(other.against_plain)


class DeployedRunner:
    """Runs the optimized model.

    Batches wait here until their other measurements are safe, since optimizers crash on some faulty models.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self._read = model_reader(study)
        self._session: Session | None = None
        self._waiting: list[PlainRun] = []
        self._waiting_bytes = 0
        self._batches_run = 0

    def add(self, run: PlainRun) -> None:
        if run.expected is None and self._batches_run + len(self._waiting) >= BATCHES_AGAINST_PLAIN:
            return
        self._waiting.append(run)
        self._waiting_bytes += run.batch.nbytes + 2 * sum(array.nbytes for array in run.got.values())

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes > _MOST_WAITING_BYTES

    @property
    def is_loaded(self) -> bool:
        return self._session is not None

    def run_waiting(self, outputs: DeployedOutputs) -> None:
        waiting = self._waiting
        self._waiting = []
        self._waiting_bytes = 0
        for plain in waiting:
            got = self._run(plain.batch) if self._study.engine.optimizes else plain.got
            self._batches_run += 1
            if self._batches_run <= BATCHES_AGAINST_PLAIN:
                outputs.against_plain.update(plain.batch, got, plain.got)
            if plain.expected is not None:
                outputs.against_reference.update(plain.batch, got, plain.expected)

    def _run(self, batch: Batch) -> Values:
        try:
            if self._session is None:
                self._session = self._study.engine.open(self._read.inner_keys, RunOptions(CORES, optimize=True))
            return self._read(self._session.run(batch.arrays))
        except RunError as error:
            raise RunError(f"{error} (only with the runtime's default optimizations; it ran without them)") from error
