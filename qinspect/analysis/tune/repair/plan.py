"""The changes chosen so far, and the model that they give."""

from __future__ import annotations

import shutil
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from qinspect import formats
from qinspect.analysis.study.study import EditedStudy, Study
from qinspect.analysis.tune.editing import Editor
from qinspect.backends.records import Target
from qinspect.errors import FileError, is_disk_failure
from qinspect.model.edits import Edit
from qinspect.model.encoded import parameters_file
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Quantizer
from qinspect.model.repair import Action, Change


@dataclass(frozen=True)
class Step:
    change: Change
    edits: tuple[Edit, ...]
    stale_biases: tuple[str, ...] = ()


def make_step(action: Action, edits: Iterable[Edit], what: str, why: str) -> Step:
    edits = tuple(edits)
    return Step(Change(action, tuple(edit.tensor for edit in edits), what, why), edits)


def error_rules(study: Study, target: str) -> set[str]:
    """The rules that the file alone fails."""
    return {finding.rule for finding in study.verdict(target).findings if finding.severity == "error"}


@dataclass(frozen=True)
class Plan:
    """The steps of a repair, of which a later one overrides an earlier one.

    A plan is immutable, so that a stage which does not help can be dropped.
    """

    editor: Editor
    target: Target
    budget: int | None
    scratch: Path
    pinned: frozenset[str] = frozenset()
    """The names of the tensors whose ranges may not be fitted to the inputs."""
    steps: tuple[Step, ...] = ()
    refusals: Mapping[str, str] = field(default_factory=dict)
    """By tensor name, why a change could not be made."""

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

    @property
    def is_rebuilt(self) -> bool:
        """Whether the model is quantized anew from its reference. Then no pair of products can saturate."""
        return False

    @property
    def fits_ranges(self) -> bool:
        """Whether it may hold static ranges from the inputs, which other inputs could overflow."""
        return True

    def quantizer(self, tensor: Tensor) -> Quantizer | None:
        edit = self.edits.get(tensor.name)
        return tensor.quantizer if edit is None else edit.quantizer

    @cached_property
    def spent(self) -> set[str]:
        """The activations that are widened or removed."""
        changes = (step.change for step in self.steps if step.change.action in ("widen", "float"))
        costly = (name for change in changes for name in change.tensors)
        return {name for name in costly if not self.editor.graph.quantized[name].is_constant}

    def affords(self, names: Iterable[str]) -> bool:
        activations = {name for name in names if not self.editor.graph.quantized[name].is_constant}
        return self.budget is None or len(self.spent | activations) <= self.budget

    def write(self, path: Path) -> None:
        stale = [name for step in self.steps for name in step.stale_biases]
        formats.write(self.editor.graph, self.editor.with_biases(self.edits.values(), stale), path)

    @cached_property
    def built(self) -> Study:
        """The model with the steps applied. Its files are in a scratch folder that lasts as long as its Graph does."""
        if not self.steps:
            return self.editor.study
        path = Path(mkdtemp(dir=self.scratch)) / parameters_file(self.editor.graph).name
        try:
            self.write(path)
            study = EditedStudy(self.editor.study, path)
        except FileError:
            shutil.rmtree(path.parent)
            raise
        weakref.finalize(study.graph, shutil.rmtree, path.parent, ignore_errors=True)
        return study

    def refusing(self, refusals: Mapping[str, str]) -> Plan:
        """The same plan, with more reasons why tensors were left as they are."""
        return replace(self, refusals={**self.refusals, **refusals}) if refusals else self

    def without_steps(self, why: str) -> Plan:
        """The plan that changes nothing, with this reason for each tensor that it did change."""
        return replace(self.refusing(dict.fromkeys(self.latest, why)), steps=())

    def with_writable(self, steps: Sequence[Step]) -> Plan:
        """The plan with those of the steps that the format can state, and the writer's reasons for the others."""
        if not steps:
            return self
        trial = self + steps
        try:
            _ = trial.built
        except FileError as error:
            if is_disk_failure(error):
                raise FileError(self.editor.graph.path, f"nothing was written: {error.cause}") from error
            if len(steps) == 1:
                return self.refusing(dict.fromkeys(steps[0].change.tensors, error.cause))
            half = len(steps) // 2
            return self.with_writable(steps[:half]).with_writable(steps[half:])
        return trial
