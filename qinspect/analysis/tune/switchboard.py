"""Runs a model with any subset of its quantizers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from qinspect import engines
from qinspect.analysis.measure.outputs.compared import model_reader
from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.editing import Editor
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.kept_weight import KeptWeight
from qinspect.model.quantizers import Limits, same_quantizer
from qinspect.model.ties import merged
from qinspect.model.walks import KEEPS_GRID, first_quantized, walk_back
from qinspect.wording import listed
from qinspect_kernels.cores import CORES
from qinspect_kernels.number_types import Array

Group = tuple[str, ...]

_ON = np.array(True)
_OFF = np.array(False)


def _repeats(source: Tensor, tensor: Tensor) -> bool:
    """Whether the tensor's quantizer is the source's, with one set of parameters for all values."""
    per_tensor = source.quantizer is not None and source.quantizer.granularity == "tensor"
    return per_tensor and same_quantizer(source.quantizer, tensor.quantizer)


def chains(graph: Graph, names: Iterable[str]) -> list[Group]:
    """The tensors, grouped where one merely repeats another's rounding, so that changing it alone changes nothing."""
    alone = {name: [name] for name in names}
    pairs = []
    for layer in graph.layers:
        if layer.kind not in KEEPS_GRID and not layer.passes_codes:
            continue
        outputs = [output for output in layer.outputs if output.name in alone]
        for output in outputs:
            source = first_quantized(walk_back(graph, layer.input(0), KEEPS_GRID, or_passes_codes=True))
            if source is not None and not source.is_constant and source.name in alone and _repeats(source, output):
                pairs.append([source.name, output.name])
    return [tuple(group) for group in merged([*alone.values(), *pairs])]


def can_switch(study: Study) -> bool:
    """Whether the model can run with its quantizers off."""
    return bool(study.engine.switchable) and not any(layer.integer for layer in study.graph.layers)


def describe_unswitchable(study: Study) -> list[str]:
    """A sentence that names the activations that cannot be left in float, if there are any."""
    activations = [name for name, tensor in study.graph.quantized.items() if not tensor.is_constant]
    names = [name for name in activations if name not in study.engine.switchable]
    return [f"Always on, since their codes are read directly or in a subgraph: {listed(names)}."] if names else []


class Switchboard:
    """One loaded model whose activations, and the weights that the reference has, can each be left in float."""

    def __init__(self, editor: Editor, original: Study, keys: Collection[str] = ()) -> None:
        """The editor's model is that of `original`, or an edited copy of it."""
        self.graph = editor.graph
        self.runs = 0
        self._read = model_reader(original, self.graph)
        self._positions: dict[str, tuple[Array, Array]] = {}
        """By tensor name, what to feed for off and for on."""
        self._switches: dict[str, Limits | None] = {}
        switchable = editor.study.engine.switchable
        for name, tensor in self.graph.quantized.items():
            if name in switchable and not tensor.is_constant:
                self._switches[name] = editor.clamp(tensor)
                self._positions[name] = (_OFF, _ON)
            elif name in switchable and (
                tensor in editor.pairs or isinstance(tensor, KeptWeight) or not tensor.holds_codes
            ):
                off, on = (np.array(v, np.float32, order="C") for v in (editor.best_values(tensor), tensor.reals()))
                if not np.array_equal(off, on):
                    self._switches[name] = None
                    self._positions[name] = (off, on)
        self._all_off = {engines.switch_key(name): off for name, (off, _) in self._positions.items()}
        captured = {*keys, *self._read.inner_keys}
        self._session = editor.study.engine.open_switched(self._switches, captured, engines.RunOptions(CORES))

    @property
    def names(self) -> list[str]:
        return list(self._positions)

    def capture(self, batch: Batch, on: Iterable[str] = ()) -> Values:
        """Run a batch with only these quantizers on."""
        self.runs += 1
        switched = {engines.switch_key(name): self._positions[name][1] for name in on if name in self._positions}
        return self._session.run(batch.arrays | self._all_off | switched)

    def outputs_of(self, batch: Batch, on: Iterable[str] = ()) -> Values:
        return self._read(self.capture(batch, on))


class LossBoard(Switchboard):
    """A Switchboard that scores its runs on some batches."""

    def __init__(self, editor: Editor, scorer: Scorer, batches: Sequence[Batch]) -> None:
        super().__init__(editor, scorer.study)
        self.batches = batches
        self._scorer = scorer
        self._floats: dict[int, Values] = {}

    def loss(self, on: Collection[str], indices: Sequence[int]) -> float:
        """What these quantizers cost on these batches, with all the others off, so that none masks another."""
        for index in indices:
            if index not in self._floats:
                self._floats[index] = self.outputs_of(self.batches[index])
        batches = [self.batches[index] for index in indices]
        runs = [self.outputs_of(batch, on) for batch in batches]
        return self._scorer.loss(batches, runs, [self._floats[index] for index in indices])
