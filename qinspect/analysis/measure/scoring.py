"""Turns the outputs of two runs into one loss, for ranking and repair."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from qinspect.analysis.measure.outputs import OutputComparison, graded
from qinspect.analysis.measure.readout import Readout
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.measurements import OutputResult, noise
from qinspect.model.request import ScoreName
from qinspect_kernels.number_types import Array

UserScore = Callable[[dict[str, Array], dict[str, Array], dict[str, Array]], float]
"""Takes one batch's outputs, the float model's outputs and the inputs, each by name. Higher is better."""


@dataclass(frozen=True)
class Scorer:
    """Compares runs whose values are the outputs' real values, by the keys of `graph`'s outputs."""

    graph: Graph
    score: ScoreName | UserScore = "sqnr"

    def outputs(self, graph: Graph, values: Values, pairs: dict[Tensor, Tensor] | None = None) -> dict[str, Array]:
        """A run of `graph`, which is this model, an edited copy or, with `pairs`, its reference."""
        twins = dict(zip(self.graph.outputs, graph.outputs, strict=True)) if pairs is None else pairs
        reals = {out.key: Readout.of(twins[out]).reals(values) for out in self.graph.outputs if out in twins}
        return {key: array for key, array in reals.items() if isinstance(array, np.ndarray)}

    def compare(
        self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]
    ) -> tuple[OutputResult, ...]:
        comparison = OutputComparison(self.graph, None)
        for batch, run, wanted in zip(batches, runs, expected, strict=True):
            comparison.update(batch, run, wanted)
        return comparison.results()

    def loss(self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]) -> float:
        """0 for equal outputs, more for worse ones, and Inf for those that are not numbers."""
        if callable(self.score):
            loss = fmean(map(self._user_loss, batches, runs, expected))
        else:
            results = graded(self.compare(batches, runs, expected))
            loss = fmean(map(LOSSES[self.score], results)) if results else 0.0
        return math.inf if math.isnan(loss) else loss

    def _user_loss(self, batch: Batch, run: Values, expected: Values) -> float:
        assert callable(self.score)
        outputs, wanted = (
            {t.name: values[t.key] for t in self.graph.outputs if t.key in values} for values in (run, expected)
        )
        inputs = {tensor.name: batch.reals[tensor.key] for tensor in self.graph.inputs}
        return self.score(wanted, wanted, inputs) - self.score(outputs, wanted, inputs)


LOSSES: dict[ScoreName, Callable[[OutputResult], float]] = {
    "sqnr": lambda result: noise(result.sqnr_db),
    "cosine": lambda result: 1 - result.cosine,
    # Most quantizers change no answer, so their error breaks the ties.
    "top1": lambda result: (
        1 - (1 if result.top1_agreement is None else result.top1_agreement) + min(noise(result.sqnr_db), 1) / 1000
    ),
}
