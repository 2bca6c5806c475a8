"""The changes chosen so far, and the model that they give."""

from __future__ import annotations

import shutil
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from qinspect import formats, rules
from qinspect.analysis.tune.editing import Editor
from qinspect.backends.records import Target
from qinspect.errors import FileError
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Quantizer
from qinspect.model.repair import Action, Change


@dataclass(frozen=True)
class Step:
    change: Change
    edits: tuple[Edit, ...]
    stale_biases: tuple[str, ...] = ()


def step(action: Action, edits: Iterable[Edit], what: str, why: str) -> Step:
    edits = tuple(edits)
    return Step(Change(action, tuple(edit.tensor for edit in edits), what, why), edits)


def error_rules(graph: Graph, target: str) -> set[str]:
    """The rules that the file alone fails."""
    return {finding.rule for finding in rules.check_file(graph, target).findings if finding.severity == "error"}


@dataclass(frozen=True)
class Plan:
    """Immutable, so that a stage that does not help can be dropped. A later step overrides an earlier one."""

    editor: Editor
    target: Target
    budget: int | None
    scratch: Path
    steps: tuple[Step, ...] = ()

    def __add__(self, steps: Iterable[Step]) -> Plan:
        return replace(self, steps=(*self.steps, *steps))

    @cached_property
    def latest(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.change.tensors}

    @cached_property
    def edits(self) -> dict[str, Edit]:
        return {edit.tensor: edit for step in self.steps for edit in step.edits}

    @property
    def changes(self) -> tuple[Change, ...]:
        latest = self.latest
        return tuple(step.change for step in self.steps if any(latest[name] is step for name in step.change.tensors))

    def quantizer(self, tensor: Tensor) -> Quantizer | None:
        edit = self.edits.get(tensor.name)
        return tensor.quantizer if edit is None else edit.quantizer

    @cached_property
    def spent(self) -> set[str]:
        """The activations that are widened or removed."""
        dear = (name for name, step in self.latest.items() if step.change.action in ("widen", "float"))
        return {name for name in dear if not self.editor.graph.quantized[name].is_constant}

    def affords(self, names: Iterable[str]) -> bool:
        activations = {name for name in names if not self.editor.graph.quantized[name].is_constant}
        return self.budget is None or len(self.spent | activations) <= self.budget

    def write(self, path: Path) -> None:
        stale = [name for step in self.steps for name in step.stale_biases]
        formats.write(self.editor.graph, self.editor.with_biases(self.edits.values(), stale), path)

    @cached_property
    def built(self) -> Graph:
        """The model, written to a scratch folder that lasts as long as the Graph does, and read back."""
        if not self.steps:
            return self.editor.graph
        path = Path(mkdtemp(dir=self.scratch)) / self.editor.graph.path.name
        try:
            self.write(path)
            graph = formats.read(path)
        except FileError:
            shutil.rmtree(path.parent)
            raise
        weakref.finalize(graph, shutil.rmtree, path.parent, ignore_errors=True)
        return graph

    def writable(self, steps: Sequence[Step], refusals: dict[str, str]) -> Plan:
        """The plan with those of the steps that the format can state. Its reasons for the others go to `refusals`."""
        if not steps:
            return self
        trial = self + steps
        try:
            _ = trial.built
        except FileError as error:
            if len(steps) == 1:
                refusals.update(dict.fromkeys(steps[0].change.tensors, error.cause))
                return self
            half = len(steps) // 2
            return self.writable(steps[:half], refusals).writable(steps[half:], refusals)
        return trial
