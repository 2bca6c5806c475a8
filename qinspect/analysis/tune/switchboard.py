"""Runs a model with any subset of its quantizers, and scores the outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from qinspect import engines
from qinspect.analysis.measure.activations.taps import Readout
from qinspect.analysis.measure.outputs import graded, mask_key, output_taps
from qinspect.analysis.tune.editing import Editor
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.measurements import OutputResult, noise
from qinspect.model.quantizers import Limits, same_quantizer
from qinspect.wording import listed
from qinspect_kernels.cores import CORES
from qinspect_kernels.number_types import Array

Group = tuple[str, ...]
UserScore = Callable[[dict[str, Array], dict[str, Array], dict[str, Array]], float]
"""Takes one batch's outputs, the float model's outputs and the inputs, each by name. Higher is better."""

_ON, _OFF = np.array(True), np.array(False)
_KEEPS_VALUES = ("reshape", "transpose", "identity", "max_pool", "quantize", "clamp")


def _repeats(source: Tensor, tensor: Tensor) -> bool:
    per_tensor = source.quantizer is not None and source.quantizer.granularity == "tensor"
    return per_tensor and same_quantizer(source.quantizer, tensor.quantizer)


def chains(graph: Graph, names: Iterable[str]) -> list[Group]:
    """The tensors, grouped where one merely repeats another's rounding, so that changing it alone changes nothing."""
    groups = {name: [name] for name in names}
    upstream: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        x = layer.input(0)
        if x is None or x.is_constant or not (layer.kind in _KEEPS_VALUES or layer.passes_codes):
            continue
        for output in layer.outputs:
            source = upstream[output] = x if x.quantizer is not None else upstream.get(x, x)
            if source.name in groups and output.name in groups and _repeats(source, output):
                groups[output.name] = groups[source.name]
                groups[source.name].append(output.name)
    return list(dict.fromkeys(tuple(group) for group in groups.values()))


@dataclass(frozen=True)
class Scorer:
    """Compares runs whose values are the outputs' real values, by the keys of `graph`'s outputs."""

    graph: Graph
    score: str | UserScore = "sqnr"

    def outputs(self, graph: Graph, values: Values, pairs: dict[Tensor, Tensor] | None = None) -> dict[str, Array]:
        """A run of `graph`, which is this model, an edited copy or, with `pairs`, its reference."""
        twins = dict(zip(self.graph.outputs, graph.outputs, strict=True)) if pairs is None else pairs
        reals = {out.key: Readout.of(twins[out]).reals(values) for out in self.graph.outputs if out in twins}
        return {key: array for key, array in reals.items() if isinstance(array, np.ndarray)}

    def compare(
        self, batches: Sequence[Batch], runs: Sequence[Values], expected: Sequence[Values]
    ) -> tuple[OutputResult, ...]:
        taps, mask = output_taps(self.graph, None), mask_key(self.graph)
        for batch, run, wanted in zip(batches, runs, expected, strict=True):
            for tap in taps:
                tap.update(run, wanted, batch.reals.get(mask or ""))
        return tuple(tap.result() for tap in taps if tap.batches)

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


LOSSES: dict[str, Callable[[OutputResult], float]] = {
    "sqnr": lambda result: noise(result.sqnr_db),
    "cosine": lambda result: 1 - result.cosine,
    # Most quantizers change no answer, so their error breaks the ties.
    "top1": lambda result: (
        1 - (1 if result.top1_agreement is None else result.top1_agreement) + min(noise(result.sqnr_db), 1) / 1000
    ),
}


def can_switch(graph: Graph) -> bool:
    return bool(engines.liftable(graph)) and not any(layer.integer for layer in graph.layers)


def stuck(graph: Graph) -> list[str]:
    """A sentence that names the activations that cannot be left in float, if there are any."""
    liftable = engines.liftable(graph)
    names = [name for name, tensor in graph.quantized.items() if not tensor.is_constant and name not in liftable]
    return [f"Always on, since their codes are read directly or in a subgraph: {listed(names)}."] if names else []


class Switchboard:
    """One loaded model whose activations, and the weights that the reference has, can each be left in float."""

    def __init__(self, editor: Editor, scorer: Scorer, batches: Sequence[Batch], keys: Collection[str] = ()) -> None:
        self.graph, self.scorer, self.batches = editor.graph, scorer, batches
        self.runs = 0
        self._positions: dict[str, tuple[Array, Array]] = {}
        """By tensor name, what to feed for off and for on."""
        self._switches: dict[str, Limits | None] = {}
        liftable = engines.liftable(self.graph)
        for name, tensor in self.graph.quantized.items():
            if name in liftable and not tensor.is_constant:
                self._switches[name], self._positions[name] = editor.clamp(tensor), (_OFF, _ON)
            elif name in liftable and (tensor in editor.pairs or not tensor.holds_codes):
                off, on = (np.array(v, np.float32, order="C") for v in (editor.best_values(tensor), tensor.reals()))
                if not np.array_equal(off, on):
                    self._switches[name], self._positions[name] = None, (off, on)
        self._all_off = {engines.switch_key(name): off for name, (off, _) in self._positions.items()}
        self._session = engines.open_switched(self.graph, self._switches, keys, engines.RunOptions(CORES))
        self._floats: dict[int, Values] = {}

    @property
    def names(self) -> list[str]:
        return list(self._positions)

    def capture(self, index: int, on: Iterable[str] = ()) -> Values:
        """Run one of the batches with only these quantizers."""
        self.runs += 1
        switched = {engines.switch_key(name): self._positions[name][1] for name in on if name in self._positions}
        return self._session.run(self.batches[index].arrays | self._all_off | switched)

    def outputs(self, index: int, on: Iterable[str] = ()) -> Values:
        return self.scorer.outputs(self.graph, self.capture(index, on))

    def loss(self, on: Collection[str], indices: Sequence[int]) -> float:
        """What these quantizers cost on these batches, with all the others off, so that none masks another."""
        for index in indices:
            if index not in self._floats:
                self._floats[index] = self.outputs(index)
        runs = [self.outputs(index, on) for index in indices]
        return self.scorer.loss([self.batches[i] for i in indices], runs, [self._floats[i] for i in indices])
