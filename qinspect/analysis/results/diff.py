"""What changed between two builds of a model: findings, error and parameters."""

from __future__ import annotations

from typing import Literal, TypeVar

from msgspec import Struct, structs

from qinspect.analysis.results.figures import FigureChange, figures, visible_changes
from qinspect.analysis.results.known import only_in
from qinspect.analysis.results.ordering import worst_severities
from qinspect.analysis.results.parameters import ParameterChange, parameter_changes
from qinspect.model import judge
from qinspect.model.builds import BuildComparison, ValueChange
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import noise
from qinspect.model.speed import Speed
from qinspect.model.synthetic import without_synthetic_figures

_Number = TypeVar("_Number", int, float)


_TRADED_DB = 3.0
"""Half a bit. An importance matrix or GPTQ gives up less of a weight's SQNR than this, to lower the outputs' error."""


class TensorChange(Struct, frozen=True, kw_only=True):
    name: str
    status: Literal["changed", "added", "removed"] = "changed"
    properties: dict[str, tuple[str, str]] = {}
    """Old and new, for those of dtype, granularity, shape, axis and levels that differ."""
    parameters: tuple[ParameterChange, ...] = ()
    figures: tuple[FigureChange, ...] = ()
    values: ValueChange | None = None
    is_judged: bool = True
    """False for a checkpoint's weight or logits, where a figure fell without showing that the model is worse."""


class Diff(Struct, frozen=True, kw_only=True):
    """Each tuple is worst first."""

    old: str
    new: str
    new_findings: tuple[Finding, ...]
    """Each with only those tensors that did not have it, or had it less severely."""
    resolved_findings: tuple[Finding, ...]
    outputs: tuple[TensorChange, ...]
    tensors: tuple[TensorChange, ...]
    unchanged: int
    """How many tensors are in both builds with no difference in what was compared."""
    measured: int
    """How many tensors had their error measured in both."""
    metadata: dict[str, tuple[str, str]] = {}
    """By name, the old and the new value of each setting that differs."""
    latency_ms: tuple[float, float] | None = None
    integer_share: tuple[float, float] | None = None
    size_bytes: tuple[int, int] | None = None
    """Old and new, like the two before. Each is None unless both builds have the figure."""
    perplexity: tuple[float, float] | None = None
    """Of checkpoints that ran on text."""
    direct: BuildComparison | None = None
    """None if a side was a saved report, which holds neither weights nor outputs."""
    synthetic: bool = False
    """Whether a build ran on random inputs, whose figures are not compared."""

    def fails(self, new: Inspection) -> bool:
        """Whether the new build has a new failing finding, or is far from the old one with no reference to decide."""
        is_far = self.direct is not None and judge.worst_grade(self.direct.outputs) == "far"
        return any(finding.fails(new.strict) for finding in self.new_findings) or (is_far and not new.outputs)


def under_new_names(old: Inspection, new: Inspection) -> dict[str, TensorResult]:
    """The old build's tensors, by the names that they have in the new build.

    Each checkpoint layout has its own word for a module's weights, such as `qweight`.
    """

    def modules(side: Inspection, other: Inspection) -> dict[str, str]:
        names = {t.name for t in side.tensors if t.scheme == "packed"} - {t.name for t in other.tensors}
        return {name.rpartition(".")[0]: name for name in sorted(names) if "weight" in name.rpartition(".")[2]}

    added = modules(new, old)
    renamed = {name: added[module] for module, name in modules(old, new).items() if module in added}
    return {renamed.get(tensor.name, tensor.name): tensor for tensor in old.tensors}


def diff(old: Inspection, new: Inspection, direct: BuildComparison | None = None) -> Diff:
    old, new = map(without_synthetic_figures, (old, new))
    before = under_new_names(old, new)
    after = {tensor.name: tensor for tensor in new.tensors}
    pairs = [(before[name], tensor) for name, tensor in after.items() if name in before]
    values = {} if direct is None else direct.values
    kl = _both(_text_kl(old), _text_kl(new))
    changed = [_with_judgement(change, b, kl) for a, b in pairs if (change := _tensor_change(a, b, values.get(b.name)))]
    floats = [TensorChange(name=name, values=change) for name, change in values.items() if name not in after]
    added = [TensorChange(name=name, status="added") for name in after if name not in before]
    removed = [TensorChange(name=name, status="removed") for name in before if name not in after]
    old_outputs = {output.name: output for output in old.outputs}
    outputs = [
        TensorChange(name=output.name, figures=changes, is_judged=not (kl and kl[1] < kl[0] and _has_loss(changes)))
        for output in new.outputs
        if output.name in old_outputs and (changes := visible_changes(old_outputs[output.name], output))
    ]
    new_findings = only_in(new, old)
    flagged = {name: SEVERITIES.index(severity) for name, severity in worst_severities(new_findings).items()}
    biases = {tensor.name for tensor in new.tensors if tensor.role == "bias"}  # their scales only follow others'
    speeds = old.speed or Speed(), new.speed or Speed()
    return Diff(
        old=old.model,
        new=new.model,
        new_findings=new_findings,
        resolved_findings=only_in(old, new),
        outputs=tuple(sorted(outputs, key=_harm)),
        tensors=tuple(
            sorted(
                changed + floats + added + removed,
                key=lambda c: (flagged.get(c.name, len(SEVERITIES)), c.name in biases, c.values is None, _harm(c)),
            )
        ),
        unchanged=len(pairs) - len(changed),
        measured=sum(bool(figures(a).keys() & figures(b).keys()) for a, b in pairs),
        metadata=_metadata_changes(old.metadata, new.metadata),
        latency_ms=_both(speeds[0].latency_ms, speeds[1].latency_ms)
        if speeds[0].samples == speeds[1].samples
        else None,
        integer_share=_both(speeds[0].integer_share, speeds[1].integer_share),
        size_bytes=_both(old.size_bytes, new.size_bytes),
        perplexity=(old.text.perplexity, new.text.perplexity) if old.text and new.text else None,
        direct=direct,
        synthetic=old.coverage.synthetic or new.coverage.synthetic,
    )


def _text_kl(side: Inspection) -> float | None:
    return side.outputs[0].kl if side.text and side.outputs else None


def _has_loss(changes: tuple[FigureChange, ...]) -> bool:
    return any(change.loss > 0 for change in changes)


def _with_judgement(change: TensorChange, tensor: TensorResult, kl: tuple[float, float] | None) -> TensorChange:
    """The change, with `is_judged` off if a checkpoint's weight lost SQNR though the model may be no worse.

    That is so if the KL on text did not rise or, where there is no KL, if the loss is small.
    """
    if tensor.scheme != "packed" or not _has_loss(change.figures):
        return change
    if kl is not None:
        return structs.replace(change, is_judged=not kl[1] <= kl[0])
    lost_db = max((figure.loss for figure in change.figures if figure.figure == "sqnr_db"), default=0.0)
    return structs.replace(change, is_judged=lost_db >= _TRADED_DB)


def _both(old: _Number | None, new: _Number | None) -> tuple[_Number, _Number] | None:
    """The old and the new figure, or None unless both builds have it."""
    return None if old is None or new is None else (old, new)


def _metadata_changes(old: dict[str, str], new: dict[str, str]) -> dict[str, tuple[str, str]]:
    if not (old and new):  # reports of the first release hold no metadata
        return {}
    both = {name: (old.get(name, "none"), new.get(name, "none")) for name in old | new}
    return {name: values for name, values in both.items() if values[0] != values[1]}


def _harm(change: TensorChange) -> tuple[tuple[int, float], bool, float, float]:
    """A sort key that puts losses first, then changes of unknown effect by their size, then gains."""
    rank = min((figure.rank for figure in change.figures), default=(2, 0.0))
    moved = 0.0 if change.values is None else noise(change.values.sqnr_db)
    return (
        rank,
        not change.properties,
        -moved,
        -max((parameter.distance for parameter in change.parameters), default=0.0),
    )


def _tensor_change(old: TensorResult, new: TensorResult, values: ValueChange | None) -> TensorChange | None:
    properties = {
        name: (_as_text(getattr(old, name)), _as_text(getattr(new, name)))
        for name in ("dtype", "granularity", "shape", "axis", "levels")
        if getattr(old, name) != getattr(new, name)
    }
    parameters = parameter_changes(old, new)
    changes = visible_changes(old, new)
    if not (properties or parameters or changes or values):
        return None
    return TensorChange(name=new.name, properties=properties, parameters=parameters, figures=changes, values=values)


def _as_text(value: object) -> str:
    return "none" if value is None else str(value)
