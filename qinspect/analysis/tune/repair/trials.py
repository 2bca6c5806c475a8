"""Runs candidate models on the user's samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.activations.taps import Tap, plan_taps
from qinspect.analysis.measure.outputs.compared import model_reader, reference_reader
from qinspect.analysis.measure.outputs.plan import FloatRun, OutputPlan
from qinspect.analysis.measure.readout import Readout
from qinspect.analysis.measure.saturation import measure_saturation
from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.measure.survey import float_run
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.switchboard import Switchboard, can_switch
from qinspect.engines import RunOptions
from qinspect.errors import RunError
from qinspect.inputs import Batch, feed_for
from qinspect.model import judge
from qinspect.model.graph import Graph, Values
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Misfit
from qinspect.model.repair import Score
from qinspect.rules.facts.saturation import harmed_outputs
from qinspect_kernels.cores import CORES
from qinspect_kernels.statistics import Meter


def open_float_model(editor: Editor, original: Study) -> FloatRun:
    """Runs the reference or, without one, the editor's model with its quantizers off. That is a copy of `original`."""
    engine = original.reference_engine
    if engine is None:
        return Switchboard(editor, original).outputs_of
    inner_keys = reference_reader(original).inner_keys
    return float_run(original, engine.open(inner_keys, RunOptions(CORES, optimize=True)))


class CrossValidation(NamedTuple):
    """Scores on all the samples: the original's, and that of rebuilds which each never saw the ones they ran on."""

    before: Score
    after: Score


class Trials:
    """Scores candidate models on some batches, against the float model."""

    def __init__(self, scorer: Scorer, run_float: FloatRun, batches: Sequence[Batch], optimize: bool) -> None:
        """`optimize` says whether the candidates run with the runtime's optimizations on."""
        self.scorer = scorer
        self._optimize = optimize
        self.batches = batches
        self.runtime: str | None = None
        self.refusal: str | None = None
        """Why the runtime did not run the last model that it refused."""
        self.output_names = list(scorer.plan.readings)
        self.cross_validations: WeakKeyDictionary[Study, CrossValidation] = WeakKeyDictionary()
        """By candidate, more evidence than these batches give."""
        self._scores: WeakKeyDictionary[Study, Score] = WeakKeyDictionary()
        self._saturated: WeakKeyDictionary[Study, Score | None] = WeakKeyDictionary()
        self._expected = [run_float(batch) for batch in batches]

    def on(self, batches: Sequence[Batch], *others: Trials) -> Trials:
        """Trials on some of these batches and the others', for which the float model does not run again."""
        known = {
            id(batch): values
            for each in (self, *others)
            for batch, values in zip(each.batches, each._expected, strict=True)
        }
        return Trials(self.scorer, lambda batch: known[id(batch)], batches, self._optimize)

    def score(self, candidate: Study) -> Score:
        """The score of a candidate model on the batches."""
        if candidate not in self._scores:
            self._scores[candidate] = self.score_runs(self.runs(candidate))
        return self._scores[candidate]

    def score_if_it_runs(self, candidate: Study) -> Score | None:
        try:
            return self.score(candidate)
        except (RunError, Misfit) as error:
            self.refusal = str(error)
            return None

    def saturated_score(self, candidate: Study) -> Score | None:
        """The score on x86 CPUs without VNNI, if their saturation does harm. It has no figures for the groups."""
        if candidate not in self._saturated:
            found = measure_saturation(candidate, self.scorer.plan, self.batches, self._expected)
            outputs = found.saturated if found and harmed_outputs(found) else ()
            groups = ((),) * len(self.score(candidate).groups)
            self._saturated[candidate] = Score(judge.loss(outputs, "sqnr"), outputs, groups) if outputs else None
        return self._saturated[candidate]

    def runs(self, candidate: Study) -> list[Values]:
        """What the candidate gives for each batch."""
        original = self.scorer.study
        read = model_reader(original, candidate.graph)
        session = candidate.engine.open(read.inner_keys, RunOptions(CORES, self._optimize))
        self.runtime = session.runtime
        return [read(session.run(refed(original.graph, candidate.graph, batch))) for batch in self.batches]

    def hardest_first(self, candidate: Study) -> list[int]:
        """The indices of the batches, with the one on which the candidate's error is largest first."""
        errors = [
            judge.largest_error(self.scorer.compare([batch], [run], [expected]))
            for batch, run, expected in zip(self.batches, self.runs(candidate), self._expected, strict=True)
        ]
        return sorted(range(len(errors)), key=errors.__getitem__, reverse=True)

    def score_runs(self, runs: Sequence[Values]) -> Score:
        return self.scorer.in_groups(self.batches, runs, self._expected)


def refed(original: Graph, graph: Graph, batch: Batch) -> Values:
    """The batch as a candidate takes it. An integer input's codes change with its parameters."""
    return feed_for(graph, original, batch) if any(tensor.quantizer for tensor in graph.inputs) else batch.arrays


def _on_twin(tap: Tap, twin: Readout) -> Tap:
    """The same quantizer, measured on the reference's values."""
    return Tap(tap.name, Readout(twin.key, twin.grid), Meter(tap.meter.grid, channel_axis=tap.meter.channel_axis), None)


def observe(editor: Editor, batches: Sequence[Batch], *, on_twins: bool = False) -> dict[str, Measurement]:
    """What each activation's quantizer does to float values, which no fault before it has distorted.

    With `on_twins`, only the reference runs. Integer layers with no reference have only their replay to go by.
    """
    graph, reference = editor.graph, editor.reference
    taps = plan_taps(graph, reference, editor.pairs)[0]
    if can_switch(editor.study) and not on_twins:
        board = Switchboard(editor, editor.study, {tap.port.key for tap in taps})
        runs = (board.capture(batch) for batch in batches)
    elif (engine := editor.study.reference_engine) is not None:
        taps = [_on_twin(tap, tap.twin) for tap in taps if tap.twin is not None and tap.regrid is None]
        session = engine.open({tap.port.key for tap in taps}, RunOptions(CORES))
        runs = (session.run(feed_for(engine.graph, graph, batch)) for batch in batches)
    else:
        tally = Runner(editor.study).measure(batches, OutputPlan({}))
        return {name: measurement for name, measurement in tally.result().tensors.items() if measurement.local}
    for values in runs:
        for tap in taps:
            tap.update(values, {})
    return {tap.name: tap.result() for tap in taps if tap.batches}
