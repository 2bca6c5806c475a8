"""Turns the outputs of two runs into one loss, for ranking and repair."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from qinspect.analysis.measure.outputs.comparison import OutputComparison
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.study.study import Study
from qinspect.inputs import Batch
from qinspect.model import judge
from qinspect.model.graph import Values
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Score
from qinspect.model.request import ScoreName
from qinspect.model.setbacks import MOST_GROUPS
from qinspect_kernels.number_types import Array

UserScore = Callable[[dict[str, Array], dict[str, Array], dict[str, Array]], float]
"""Takes one batch's outputs, the float model's outputs and the inputs, each by name. Higher is better."""


@dataclass(frozen=True)
class Scorer:
    """Scores runs of a study's model or of its edited copies, as an OutputReader gives them."""

    study: Study
    plan: OutputPlan
    score: ScoreName | UserScore = "sqnr"

    def compare(
        self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]
    ) -> tuple[OutputResult, ...]:
        return self._comparison(batches, runs, expected).results()

    def _comparison(
        self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]
    ) -> OutputComparison:
        comparison = OutputComparison(self.plan)
        for batch, run, wanted in zip(batches, runs, expected, strict=True):
            comparison.update(batch, run, wanted)
        return comparison

    def in_groups(self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]) -> Score:
        """The loss and the figures on all the batches, and the figures on each of a few groups of them."""
        count = min(len(batches), MOST_GROUPS)
        whole = OutputComparison(self.plan)
        groups = []
        for first in range(count):
            part = self._comparison(batches[first::count], runs[first::count], expected[first::count])
            groups.append(part.results())
            whole.merge(part)
        outputs = whole.results()
        loss = self.loss(batches, runs, expected) if callable(self.score) else judge.loss(outputs, self.score)
        return Score(loss, outputs, tuple(groups))

    def loss(self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]) -> float:
        """0 for equal outputs, more for worse ones, and Inf for those that are not numbers."""
        if not callable(self.score):
            return judge.loss(self.compare(batches, runs, expected), self.score)
        loss = fmean(map(self._user_loss, batches, runs, expected))
        return math.inf if math.isnan(loss) else loss

    def _user_loss(self, batch: Batch, run: Values, expected: Values) -> float:
        assert callable(self.score)
        graph = self.study.graph
        outputs, wanted = (
            {t.name: values[t.key] for t in graph.outputs if t.key in values} for values in (run, expected)
        )
        inputs = {tensor.name: batch.reals[tensor.key] for tensor in graph.inputs}
        return self.score(wanted, wanted, inputs) - self.score(outputs, wanted, inputs)
