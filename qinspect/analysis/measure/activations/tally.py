"""Everything that is measured on the user's inputs, as one state that streams, pickles and merges."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from qinspect.analysis.measure.activations import rescaled
from qinspect.analysis.measure.activations.float_taps import FloatTap, plan_float_taps
from qinspect.analysis.measure.activations.positions import REAL_POSITIONS
from qinspect.analysis.measure.activations.stacking import Capture, alike, stacked
from qinspect.analysis.measure.activations.taps import Tap, fed_key, plan_taps
from qinspect.analysis.measure.deployed import DeployedOutputs, PlainRun
from qinspect.analysis.measure.outputs.compared import model_reader, reference_reader
from qinspect.analysis.measure.outputs.comparison import OutputComparison
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.study.study import Study
from qinspect.model.graph import Values
from qinspect.model.measurements import RESCALED, Measurement, Measurements
from qinspect.model.quantizers import Dynamic
from qinspect_kernels.statistics import CodeMeter

if TYPE_CHECKING:
    from qinspect.analysis.measure.activations.replay import Replayer
    from qinspect.inputs import Batch


class Tally:
    """The meters of one study: taps on its tensors, replayers for its integer layers, and the outputs' comparisons."""

    def __init__(self, study: Study) -> None:
        graph = study.graph
        self.taps, self._gaps = plan_taps(graph, study.reference, study.pairs)
        self.float_taps = plan_float_taps(graph, study.reference, study.pairs)
        self._links = [] if study.reference is None else rescaled.plan_links(graph, study.constants)
        self._keys_by_name = {name: tensor.key for name, tensor in graph.quantized.items()}
        self.replayers: list[Replayer] = []
        self.samples = 0
        self._has_padding = False
        self._notes: list[str] = []
        self._read_model = model_reader(study)
        self._read_reference = None if study.reference is None else reference_reader(study)
        operands = [t for layer in graph.layers if layer.integer for t in (*layer.inputs, *layer.outputs) if t]
        operands += filter(None, [graph.unrounded(t) for t in operands if isinstance(t.quantizer, Dynamic)])
        self._replay_keys = {t.key for t in operands if not t.is_constant and not t.scope}

    def begin(self, study: Study, arithmetic: str, plan: OutputPlan) -> None:
        """Add the meters that depend on what only loaded models can tell."""
        self.outputs = OutputComparison(plan)
        self.deployed = DeployedOutputs(plan)
        self._padding = plan.padding
        self._notes += plan.notes
        if self._replay_keys:
            from qinspect.analysis.measure.activations.replay import plan_replays

            self.replayers, notes = plan_replays(study.graph, arithmetic, study.reference, study.pairs)
            self._notes += notes

    @property
    def keys(self) -> set[str]:
        """The keys of the tensors to capture from the model."""
        tapped = {tap.port.key for tap in self.taps} | {tap.key for tap in self.float_taps}
        return tapped | self._replay_keys | self._read_model.inner_keys

    @property
    def reference_keys(self) -> set[str]:
        twins = [tap.twin for taps in (self.taps, self.float_taps) for tap in taps]
        return {twin.key for twin in twins if twin} | (
            self._read_reference.inner_keys if self._read_reference else set()
        )

    def plain_run(self, batch: Batch, capture: Capture) -> PlainRun:
        values, reference = capture
        expected = None if self._read_reference is None else self._read_reference(reference)
        return PlainRun(batch, self._read_model(values), expected)

    def updates(
        self, batches: Sequence[Batch], captures: Sequence[Capture], runs: Sequence[PlainRun]
    ) -> Iterator[Callable[[], None]]:
        """The work for some batches, as calls that may run on different threads. `runs` has the same samples."""
        self.samples += sum(batch.samples for batch in batches)
        captures = [
            ({**batch.arrays, **values, **self._facts_of(batch)}, reference)
            for batch, (values, reference) in zip(batches, captures, strict=True)
        ]
        groups = alike(captures)
        calls = [partial(self._update_outputs, runs)]
        calls += [partial(_update_tensor, tap, replayer, groups) for tap, replayer in self._by_tensor()]
        calls += [partial(_update_float, tap, captures) for tap in self.float_taps]
        return iter(calls)

    def _facts_of(self, batch: Batch) -> Values:
        """What the meters need to know of a batch, beyond what the runtime was fed."""
        facts = {fed_key(key): reals for key, reals in batch.reals.items()}
        if self._padding is not None:
            facts[REAL_POSITIONS] = batch.reals[self._padding.key] != self._padding.value
            self._has_padding |= not facts[REAL_POSITIONS].all()
        return facts

    def _by_tensor(self) -> list[tuple[Tap | None, Replayer | None]]:
        replayers = {replayer.tensor: replayer for replayer in self.replayers}
        tapped = [(tap, replayers.pop(tap.name, None)) for tap in self.taps]
        return [*((None, replayer) for replayer in replayers.values()), *tapped]

    def _update_outputs(self, runs: Sequence[PlainRun]) -> None:
        for run in runs:
            if run.expected is not None:
                self.outputs.update(run.batch, run.got, run.expected)

    def merge(self, other: Tally) -> None:
        for mine, theirs in zip(self._meters(), other._meters(), strict=True):
            mine.merge(theirs)
        self.samples += other.samples
        self._has_padding |= other._has_padding

    def _meters(self) -> list[Any]:
        return [*self.taps, *self.float_taps, *self.replayers, self.outputs, self.deployed]

    def result(self) -> Measurements:
        """What has been measured so far. A weight's entry holds only the replay of its layer."""
        tensors = {
            tap.name: tap.result(_is_metered_by_replay(tap, replayer)) for tap, replayer in self._by_tensor() if tap
        }
        tensors |= {name: Measurement(gap=gap) for name, gap in self._gaps.items()}
        for replayer in self.replayers:
            tensors[replayer.tensor] = replayer.result().over(tensors.get(replayer.tensor))
        floats = {tap.key: tap.result() for tap in self.float_taps if tap.count}
        self._set_rescaled_aside(tensors, floats)
        notes = list(self._notes)
        if (padding := self._padding) and self._has_padding and self._read_reference:
            notes.append(f"Positions where {padding.name} is {padding.value} are padding, and are not compared.")
        if self.replayers:
            from qinspect.analysis.measure.activations.replay import disagreements

            notes += disagreements(tensors)
        outputs = self.outputs.results()
        return Measurements(
            tensors=tensors,
            samples=self.samples,
            outputs=outputs,
            unoptimized=outputs,
            uncompared=self.outputs.uncompared() if self._read_reference else {},
            float_tensors=floats,
            notes=tuple(notes),
        )

    def _set_rescaled_aside(self, tensors: dict[str, Measurement], floats: dict[str, Measurement]) -> None:
        """Take the accumulated error from each activation that is not meant to equal its twin."""
        homes = {self._keys_by_name[name]: (tensors, name) for name in tensors} | {key: (floats, key) for key in floats}
        levels = {key: found.sqnr_db for key, (home, name) in homes.items() if (found := home[name].accumulated)}
        for key in rescaled.rescaled_keys(self._links, levels):
            home, name = homes[key]
            home[name] = structs.replace(home[name], accumulated=None, gap=RESCALED)


def _is_metered_by_replay(tap: Tap, replayer: Replayer | None) -> bool:
    return replayer is not None and replayer.meters_output and isinstance(tap.meter, CodeMeter)


def _update_float(tap: FloatTap, captures: Sequence[Capture]) -> None:
    for values, reference in captures:
        tap.update(values, reference)


def _update_tensor(tap: Tap | None, replayer: Replayer | None, groups: Sequence[Sequence[Capture]]) -> None:
    keys = list(dict.fromkeys([*(replayer.keys if replayer else ()), *([tap.port.key] if tap else ())]))
    twins = [tap.twin.key] if tap and tap.twin else []
    if twins and groups and REAL_POSITIONS in groups[0][0][0]:
        keys.append(REAL_POSITIONS)
    readers = [reader for reader in (tap, replayer) if reader]
    for group in groups:
        for values, reference in stacked(group, keys, twins, lambda shapes: all(r.stacks(shapes) for r in readers)):
            if replayer:
                replayer.update(values)
            if tap:
                (tap.update_distance if _is_metered_by_replay(tap, replayer) else tap.update)(values, reference)
