"""Runs candidate models on the user's samples."""

from __future__ import annotations

from collections.abc import Sequence

from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.activations.taps import Tap, plan_taps
from qinspect.analysis.measure.readout import Readout
from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.switchboard import Switchboard, can_switch
from qinspect.engines import RunOptions
from qinspect.inputs import Batch, feed_for
from qinspect.model.graph import Graph, Values
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Score
from qinspect_kernels.cores import CORES
from qinspect_kernels.statistics import Meter


class Trials:
    """Scores models on some batches, against the reference or, without one, the model with its quantizers off."""

    def __init__(self, editor: Editor, scorer: Scorer, batches: Sequence[Batch]) -> None:
        self.editor = editor
        self.scorer = scorer
        self.batches = batches
        self.runtime: str | None = None
        self._expected = self._float_outputs()

    def _float_outputs(self) -> list[Values]:
        study = self.editor.study
        engine = study.reference_engine
        if engine is None:
            board = Switchboard(self.editor, self.scorer, self.batches)
            return [board.outputs(index) for index in range(len(self.batches))]
        outputs = zip(self.scorer.graph.outputs, study.graph.outputs, strict=True)
        pairs = {original: study.pairs[output] for original, output in outputs if output in study.pairs}
        # Optimizing may fuse an inner tensor away.
        inner_keys = {twin.key for twin in pairs.values() if twin not in engine.graph.outputs}
        session = engine.open(inner_keys, RunOptions(CORES, optimize=not inner_keys))
        runs = (session.run(feed_for(engine.graph, study.graph, batch)) for batch in self.batches)
        return [self.scorer.outputs(engine.graph, values, pairs) for values in runs]

    def score(self, study: Study) -> Score:
        """The score of a candidate model, with the runtime's optimizations on."""
        session = study.engine.open((), RunOptions(CORES, optimize=True))
        self.runtime = session.runtime
        feeds = (_refed(self.scorer.graph, study.graph, batch) for batch in self.batches)
        runs = [self.scorer.outputs(study.graph, session.run(feed)) for feed in feeds]
        return Score(
            self.scorer.loss(self.batches, runs, self._expected),
            self.scorer.compare(self.batches, runs, self._expected),
        )


def _refed(original: Graph, graph: Graph, batch: Batch) -> Values:
    """The batch as a candidate takes it. An integer input's codes change with its parameters."""
    return feed_for(graph, original, batch) if any(tensor.quantizer for tensor in graph.inputs) else batch.arrays


def _on_twin(tap: Tap, twin: Readout) -> Tap:
    """The same quantizer, measured on the reference's values."""
    return Tap(tap.name, Readout(twin.key, twin.grid), Meter(tap.meter.grid, channel_axis=tap.meter.channel_axis), None)


def observe(editor: Editor, scorer: Scorer, batches: Sequence[Batch]) -> dict[str, Measurement]:
    """What each activation's quantizer does to float values, which no fault before it has distorted.

    Integer layers with no reference have only their replay to go by.
    """
    graph, reference = editor.graph, editor.reference
    taps = plan_taps(graph, reference, editor.pairs)[0]
    if can_switch(editor.study):
        board = Switchboard(editor, scorer, batches, {tap.port.key for tap in taps})
        runs = (board.capture(index) for index in range(len(batches)))
    elif (engine := editor.study.reference_engine) is not None:
        taps = [_on_twin(tap, tap.twin) for tap in taps if tap.twin is not None and tap.regrid is None]
        session = engine.open({tap.port.key for tap in taps}, RunOptions(CORES))
        runs = (session.run(feed_for(engine.graph, graph, batch)) for batch in batches)
    else:
        tally = Runner(editor.study).measure(batches)
        return {name: measurement for name, measurement in tally.result().tensors.items() if measurement.local}
    for values in runs:
        for tap in taps:
            tap.update(values, {})
    return {tap.name: tap.result() for tap in taps if tap.batches}
