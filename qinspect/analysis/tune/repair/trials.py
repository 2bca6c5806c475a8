"""Runs candidate models on the user's samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from qinspect import engines
from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.activations.taps import Readout, Tap, plan_taps
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.switchboard import Scorer, Switchboard, can_switch
from qinspect.inputs import Batch, feed_for
from qinspect.model.graph import Graph, Values
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Score
from qinspect_kernels.cores import CORES
from qinspect_kernels.statistics import Meter


class Trials:
    """Scores models on some batches, against the reference or, without one, the model with its quantizers off."""

    def __init__(self, editor: Editor, scorer: Scorer, batches: Sequence[Batch], resolver: str | None) -> None:
        self.editor, self.scorer, self.batches = editor, scorer, batches
        self.runtime: str | None = None
        self._options = engines.RunOptions(CORES, optimize=True, resolver=resolver)
        self._expected = self._float_outputs()

    def _float_outputs(self) -> list[Values]:
        graph, reference = self.editor.graph, self.editor.reference
        if reference is None:
            board = Switchboard(self.editor, self.scorer, self.batches)
            return [board.outputs(index) for index in range(len(self.batches))]
        pairs = {
            ours: self.editor.pairs[its]
            for ours, its in zip(self.scorer.graph.outputs, graph.outputs, strict=True)
            if its in self.editor.pairs
        }
        keys = [twin.key for twin in pairs.values()]
        if set(keys) <= {output.key for output in reference.outputs}:
            session = engines.open_session(reference, (), self._options)
        else:  # optimizing may fuse an inner tensor away
            session = engines.open_session(reference, keys, replace(self._options, optimize=False))
        return [self.scorer.outputs(reference, session.run(feed_for(reference, graph, b)), pairs) for b in self.batches]

    def score(self, graph: Graph) -> Score:
        """In the vendor's runtime, with its optimizations on."""
        session = engines.open_session(graph, (), self._options)
        self.runtime = session.runtime
        runs = [
            self.scorer.outputs(graph, session.run(_refed(self.scorer.graph, graph, batch))) for batch in self.batches
        ]
        return Score(
            self.scorer.loss(self.batches, runs, self._expected),
            self.scorer.compare(self.batches, runs, self._expected),
        )


def _refed(original: Graph, graph: Graph, batch: Batch) -> Values:
    """An integer input's codes change with its parameters."""
    return feed_for(graph, original, batch) if any(tensor.quantizer for tensor in graph.inputs) else batch.arrays


def _on_twin(tap: Tap, twin: Readout) -> Tap:
    """The same quantizer, measured on the reference's values."""
    return Tap(tap.name, Readout(twin.key, twin.grid), Meter(tap.meter.grid, channel_axis=tap.meter.channel_axis), None)


def observe(editor: Editor, scorer: Scorer, batches: Sequence[Batch], resolver: str | None) -> dict[str, Measurement]:
    """What each activation's quantizer does to float values, which no fault before it has distorted.

    Integer layers with no reference have only their replay to go by.
    """
    graph, reference = editor.graph, editor.reference
    taps = plan_taps(graph, reference, editor.pairs)[0]
    if can_switch(graph):
        board = Switchboard(editor, scorer, batches, {tap.port.key for tap in taps})
        runs = (board.capture(index) for index in range(len(batches)))
    elif reference is not None:
        taps = [_on_twin(tap, tap.twin) for tap in taps if tap.twin is not None and tap.regrid is None]
        session = engines.open_session(
            reference, {tap.port.key for tap in taps}, engines.RunOptions(CORES, resolver=resolver)
        )
        runs = (session.run(feed_for(reference, graph, batch)) for batch in batches)
    else:
        runner = Runner(graph, None, resolver)
        tally = runner.new_tally()
        for _ in runner.run(batches, tally):
            pass
        return {name: measurement for name, measurement in tally.result().tensors.items() if measurement.local}
    for values in runs:
        for tap in taps:
            tap.update(values, {})
    return {tap.name: tap.result() for tap in taps if tap.batches}
