"""Everything that is measured on the user's inputs, as one state that streams, pickles and merges."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from qinspect.analysis.measure.activations.nan_watch import NanWatch
from qinspect.analysis.measure.activations.stacking import Capture, alike, stacked
from qinspect.analysis.measure.activations.taps import Tap, fed_key, plan_taps
from qinspect.analysis.measure.outputs import mask_key, output_taps
from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import Measurement, Measurements
from qinspect.model.quantizers import Dynamic
from qinspect_kernels.statistics import CodeMeter

if TYPE_CHECKING:
    from qinspect.analysis.measure.activations.replay import Replayer
    from qinspect.inputs import Batch


class Tally:
    def __init__(self, graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> None:
        self.taps, self._gaps = plan_taps(graph, reference, pairs)
        self.outputs = output_taps(graph, pairs)
        self.replayers: list[Replayer] = []
        self._notes: list[str] = []
        operands = [t for layer in graph.layers if layer.integer for t in (*layer.inputs, *layer.outputs) if t]
        operands += filter(None, [graph.unrounded(t) for t in operands if isinstance(t.quantizer, Dynamic)])
        self._replay_keys = {t.key for t in operands if not t.is_constant and not t.scope}
        self._mask = mask_key(graph)
        self._nans = NanWatch(graph)
        self.samples = 0

    def plan_replays(self, graph: Graph, backend: str, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> None:
        if self._replay_keys:
            from qinspect.analysis.measure.activations.replay import plan_replays

            self.replayers, self._notes = plan_replays(graph, backend, reference, pairs)

    @property
    def keys(self) -> set[str]:
        """What to capture from the model."""
        return {*(tap.port.key for tap in self.taps), *self._replay_keys, *self._nans.counts}

    @property
    def reference_keys(self) -> set[str]:
        return {tap.twin.key for tap in self.taps if tap.twin} | {output.twin.key for output in self.outputs}

    def updates(self, batches: Sequence[Batch], captures: Sequence[Capture]) -> Iterator[Callable[[], None]]:
        """The work for some batches, as calls that may run on different threads."""
        self.samples += sum(batch.samples for batch in batches)
        captures = [
            ({**batch.arrays, **values, **{fed_key(key): reals for key, reals in batch.reals.items()}}, reference)
            for batch, (values, reference) in zip(batches, captures, strict=True)
        ]
        calls, groups = [partial(self._update_outputs, batches, captures)], alike(captures)
        return iter(calls + [partial(_update_tensor, tap, replayer, groups) for tap, replayer in self._by_tensor()])

    def _by_tensor(self) -> list[tuple[Tap | None, Replayer | None]]:
        replayers = {replayer.tensor: replayer for replayer in self.replayers}
        tapped = [(tap, replayers.pop(tap.name, None)) for tap in self.taps]
        return [*((None, replayer) for replayer in replayers.values()), *tapped]

    def _update_outputs(self, batches: Sequence[Batch], captures: Sequence[Capture]) -> None:
        for batch, (values, reference) in zip(batches, captures, strict=True):
            for output in self.outputs:
                output.update(values, reference, batch.reals.get(self._mask or ""))
            self._nans.update(values)

    def merge(self, other: Tally) -> None:
        for mine, theirs in zip(
            (*self.taps, *self.outputs, *self.replayers), (*other.taps, *other.outputs, *other.replayers), strict=True
        ):
            mine.merge(theirs)  # type: ignore[attr-defined]
        self._nans.merge(other._nans)
        self.samples += other.samples

    def result(self) -> Measurements:
        """A weight's entry holds only the replay of its layer."""
        tensors = {tap.name: tap.result(_is_covered(tap, replayer)) for tap, replayer in self._by_tensor() if tap}
        tensors |= {name: Measurement(gap=gap) for name, gap in self._gaps.items()}
        for replayer in self.replayers:
            tensors[replayer.tensor] = overlay(tensors.get(replayer.tensor), replayer.result())
        notes = list(self._notes)
        if self.replayers:
            from qinspect.analysis.measure.activations.replay import disagreements

            notes += disagreements(tensors)
        return Measurements(
            tensors=tensors,
            samples=self.samples,
            outputs=tuple(output.result() for output in self.outputs if output.batches),
            float_nans=dict(+self._nans.counts),
            notes=tuple(notes),
        )


def _is_covered(tap: Tap, replayer: Replayer | None) -> bool:
    return replayer is not None and replayer.meters_output and isinstance(tap.meter, CodeMeter)


def _update_tensor(tap: Tap | None, replayer: Replayer | None, groups: Sequence[Sequence[Capture]]) -> None:
    keys = list(dict.fromkeys([*(replayer.keys if replayer else ()), *([tap.port.key] if tap else ())]))
    twins = [tap.twin.key] if tap and tap.twin else []
    readers = [reader for reader in (tap, replayer) if reader]
    for group in groups:
        for values, reference in stacked(group, keys, twins, lambda shapes: all(r.stacks(shapes) for r in readers)):
            if replayer:
                replayer.update(values)
            if tap:
                (tap.update_distance if _is_covered(tap, replayer) else tap.update)(values, reference)


def overlay(base: Measurement | None, top: Measurement) -> Measurement:
    """`base`, with whatever `top` measured in its place."""
    measured = {name: value for name, value in structs.asdict(top).items() if value is not None}
    return structs.replace(base or Measurement(), **measured)
