"""What changed between two builds of a model: findings, error and parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct, structs

from qinspect.analysis.results.known import only_in
from qinspect.analysis.results.ordering import worst_severities
from qinspect.model import judge
from qinspect.model.builds import BuildComparison, ValueChange
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection, Parameter, TensorResult
from qinspect.model.measurements import OutputResult, noise
from qinspect.model.speed import Speed
from qinspect.model.synthetic import without_synthetic_figures

_Number = TypeVar("_Number", int, float)


class Figure(NamedTuple):
    label: str
    unit: Literal["dB", "share", "cosine", "nats"]
    better: Literal[1, -1]
    """1 if higher is better."""


FIGURES = {
    "sqnr_db": Figure("SQNR", "dB", 1),
    "accumulated_sqnr_db": Figure("accumulated SQNR", "dB", 1),
    "clipped": Figure("clipped", "share", -1),
    "zeroed": Figure("zeroed", "share", -1),
    "cosine": Figure("cosine", "cosine", 1),
    "top1_agreement": Figure("top-1 agreement", "share", 1),
    "judged_sqnr_db": Figure("judged SQNR", "dB", 1),
    "kl": Figure("KL", "nats", -1),
    "accuracy": Figure("accuracy", "share", 1),
}
"""The measurements by which two builds, or a build and a baseline, are compared."""

_EXACT_DB = 100.0
"""Past this, SQNR differences are float32 noise."""
_VISIBLE = {"dB": 0.1, "share": 0.001, "cosine": 0.0001, "nats": 0.001}
"""The least change that is worth a line."""
_TRADED_DB = 3.0
"""Half a bit. An importance matrix or GPTQ gives up less of a weight's SQNR than this, to lower the outputs' error."""


class FigureChange(Struct, frozen=True):
    figure: str
    """A key of FIGURES."""
    old: float
    new: float
    loss: float
    """How much worse it became, in its own unit. Negative if it improved."""

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts worst first. A tensor's own losses come before those it inherits, and a dB weighs as one per cent."""
        group = 2 if self.loss <= 0 else int(self.figure == "accumulated_sqnr_db")
        return group, -self.loss * (1 if FIGURES[self.figure].unit == "dB" else 100)


class ParameterChange(Struct, frozen=True, kw_only=True):
    name: str
    old: tuple[float, float]
    new: tuple[float, float]
    """The smallest and largest values, like `old`."""
    count: int
    changed: int | None = None
    """How many of the `count` values differ. None if they cannot be paired, as with blocks."""
    channel: int | None = None
    """Where several are paired, the one that moved most. `old` and `new` are then that channel's value."""
    distance: float = 1.0
    """The largest move, relative to the larger of its two values."""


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


def figures(result: TensorResult | OutputResult) -> dict[str, float]:
    """The result's value for each of FIGURES that was measured."""
    found: dict[str, float | None] = {}
    if isinstance(result, OutputResult):
        found = {name: getattr(result, name, None) for name in FIGURES}
    else:
        local = result.local
        if local:
            found |= {"sqnr_db": local.sqnr_db, "clipped": local.clipped, "zeroed": local.zeroed}
        if result.accumulated:
            found["accumulated_sqnr_db"] = result.accumulated.sqnr_db
    return {name: value for name, value in found.items() if value is not None}


def figure_changes(old: dict[str, float], new: dict[str, float]) -> Iterator[FigureChange]:
    """The change in each figure that both builds have. NaN counts as the worst possible value."""
    for name, (_, _, better) in FIGURES.items():
        if name in old and name in new:
            before, after = (
                -_EXACT_DB if math.isnan(value) else max(-_EXACT_DB, min(better * value, _EXACT_DB))
                for value in (old[name], new[name])
            )
            yield FigureChange(name, old[name], new[name], before - after)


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
    changed = [_weighed(change, b, kl) for a, b in pairs if (change := _tensor_change(a, b, values.get(b.name)))]
    floats = [TensorChange(name=name, values=change) for name, change in values.items() if name not in after]
    added = [TensorChange(name=name, status="added") for name in after if name not in before]
    removed = [TensorChange(name=name, status="removed") for name in before if name not in after]
    old_outputs = {output.name: output for output in old.outputs}
    outputs = [
        TensorChange(name=output.name, figures=changes, is_judged=not (kl and kl[1] < kl[0] and _has_loss(changes)))
        for output in new.outputs
        if output.name in old_outputs and (changes := _visible_changes(old_outputs[output.name], output))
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


def _weighed(change: TensorChange, tensor: TensorResult, kl: tuple[float, float] | None) -> TensorChange:
    """The change, left unjudged if a checkpoint's KL did not rise or, with no KL, if little SQNR was given up."""
    if tensor.scheme != "packed" or not _has_loss(change.figures):
        return change
    if kl is not None:
        return structs.replace(change, is_judged=not kl[1] <= kl[0])
    lost_db = max((figure.loss for figure in change.figures if figure.figure == "sqnr_db"), default=0.0)
    return structs.replace(change, is_judged=lost_db >= _TRADED_DB)


def _both(old: _Number | None, new: _Number | None) -> tuple[_Number, _Number] | None:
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


def _visible_changes(old: TensorResult | OutputResult, new: TensorResult | OutputResult) -> tuple[FigureChange, ...]:
    changes = figure_changes(figures(old), figures(new))
    return tuple(change for change in changes if abs(change.loss) >= _VISIBLE[FIGURES[change.figure].unit])


def _tensor_change(old: TensorResult, new: TensorResult, values: ValueChange | None) -> TensorChange | None:
    properties = {
        name: (_as_text(getattr(old, name)), _as_text(getattr(new, name)))
        for name in ("dtype", "granularity", "shape", "axis", "levels")
        if getattr(old, name) != getattr(new, name)
    }
    before = {parameter.name: parameter for parameter in _compared(old)}
    parameters = tuple(
        change for p in _compared(new) if p.name in before and (change := _parameter_change(before[p.name], p))
    )
    changes = _visible_changes(old, new)
    if not (properties or parameters or changes or values):
        return None
    return TensorChange(name=new.name, properties=properties, parameters=parameters, figures=changes, values=values)


def _as_text(value: object) -> str:
    return "none" if value is None else str(value)


def _compared(tensor: TensorResult) -> list[Parameter]:
    """The tensor's parameters and, for a measured constant, figures that move when a block's scale or a code does."""
    summary = {}
    if tensor.role != "activation" and tensor.observed:
        summary["RMS"] = tensor.observed.rms
    scales = tensor.storage.scales if tensor.storage else None
    if scales:
        summary |= {"median scale": scales.median, "largest scale": scales.maximum}
    rounded = {name: float(f"{value:.6g}") for name, value in summary.items()}  # sums differ between CPUs
    return [*tensor.parameters, *(Parameter(name, 1, x, x, 0, np.array([x])) for name, x in rounded.items())]


def _parameter_change(old: Parameter, new: Parameter) -> ParameterChange | None:
    if old.values is None or new.values is None or old.values.size != new.values.size:
        summaries = [(p.minimum, p.maximum, p.count, p.non_finite) for p in (old, new)]
        one_value = old.minimum == old.maximum == new.minimum == new.maximum and not old.non_finite + new.non_finite
        if one_value or np.array_equal(summaries[0], summaries[1], equal_nan=True):
            return None
        return ParameterChange(name=new.name, old=summaries[0][:2], new=summaries[1][:2], count=new.count)
    if old.values.dtype == new.values.dtype and old.values.tobytes() == new.values.tobytes():
        return None
    before, after = (values.astype(np.float64).ravel() for values in (old.values, new.values))
    differs = (before != after) & ~(np.isnan(before) & np.isnan(after))
    if not differs.any():
        return None
    with np.errstate(all="ignore"):
        distances = np.abs(after - before) / np.maximum(np.abs(before), np.abs(after))
    distances = np.where(differs, np.nan_to_num(distances, nan=2.0), 0.0)
    worst = int(distances.argmax())
    return ParameterChange(
        name=new.name,
        old=(float(before[worst]),) * 2,
        new=(float(after[worst]),) * 2,
        count=new.count,
        changed=int(differs.sum()),
        channel=worst if after.size > 1 else None,
        distance=float(distances[worst]),
    )
