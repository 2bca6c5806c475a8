"""What `diff` prints."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import msgspec

from qinspect.analysis.results.diff import Diff, TensorChange
from qinspect.analysis.results.parameters import ParameterChange
from qinspect.model import judge
from qinspect.model.builds import ValueChange
from qinspect.report.content.phrases import brief_place, change_status, figure_change
from qinspect.report.content.speed import milliseconds
from qinspect.report.document import SCHEMA_VERSION, plain
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import findings_text
from qinspect.wording import counted, decibels, file_size, number, percent

_MOST_TENSORS = 10
_FINDING_ROWS = 16


def diff_json(diff: Diff) -> str:
    return msgspec.json.encode({"schema_version": SCHEMA_VERSION} | plain(diff)).decode() + "\n"


def diff_text(diff: Diff, style: Style, *, verbose: bool = False) -> str:
    shown = diff.tensors if verbose else diff.tensors[:_MOST_TENSORS]
    tensors = "".join(_change_text(change, style) for change in shown)
    if hidden := len(diff.tensors) - len(shown):
        tensors += style.line(f"and {hidden:,} more; --verbose lists all", "dim")
    sections = {
        "New findings": findings_text(diff.new_findings, style, None if verbose else _FINDING_ROWS),
        "Resolved findings": "".join(
            style.line(brief_place(finding), "good", label=f"{finding.severity} {finding.rule}:")
            for finding in diff.resolved_findings
        ),
        "Outputs, against the reference": "".join(_change_text(change, style) for change in diff.outputs),
        "Outputs, new against old": "".join(
            style.line(judge.describe(output), "note", label=f"{output.name} is {judge.grade(output)}:")
            for output in (diff.direct.outputs if diff.direct else ())
        ),
        "On text": style.line(" -> ".join(map(number, diff.perplexity)), "note", label="perplexity:")
        if diff.perplexity
        else "",
        "Speed and size": "".join(
            style.line(text, "note", label=f"{name}:") for name, text in cost_changes(diff).items()
        ),
        "Metadata": "".join(
            style.line(f"{old} -> {new}", "note", label=f"{name}:") for name, (old, new) in diff.metadata.items()
        ),
        "Tensors that changed": tensors,
    }
    blocks = [style.line(f"{diff.old} -> {diff.new}", "bold")]
    blocks += [style.line(title, "bold") + text for title, text in sections.items() if text]
    notes = "".join(style.line(note, "dim") for note in (diff.direct.notes if diff.direct else ()))
    return "\n".join([*blocks, notes + style.line(_total(diff))])


def cost_changes(diff: Diff) -> dict[str, str]:
    """By name, the old and the new latency, share of integer work and size."""
    changes = {}
    if diff.latency_ms:
        changes["latency"] = " -> ".join(map(milliseconds, diff.latency_ms)) + _ratio(*diff.latency_ms)
    if diff.integer_share:
        changes["multiply-adds in integers"] = " -> ".join(map(percent, diff.integer_share))
    if diff.size_bytes:
        changes["size"] = " -> ".join(map(file_size, diff.size_bytes)) + _ratio(*diff.size_bytes)
    return changes


def _ratio(old: float, new: float) -> str:
    return f" ({new / old:.2f} times)" if old and old != new else ""


def _total(diff: Diff) -> str:
    statuses = [change.status for change in diff.tensors]
    others = "".join(f", {statuses.count(s):,} {s}" for s in ("added", "removed") if s in statuses)
    compared = "A saved report holds no weights to compare."
    if diff.direct is not None:
        compared = f"The values of {counted(diff.direct.compared, 'constant')} were compared."
    if diff.measured:
        compared += f" Error was compared on {counted(diff.measured, 'tensor')}."
    if diff.synthetic:
        compared += " The inputs were synthetic, so activations and outputs were not compared."
    elif not diff.measured:
        compared += " --inputs and --reference add error."
    if not all(change.is_judged for change in diff.tensors):
        compared += " A weight's SQNR can fall as the model improves, so go by the KL on text."
    return (
        f"{counted(len(diff.new_findings), 'new finding')}, {len(diff.resolved_findings):,} resolved; "
        f"{counted(statuses.count('changed'), 'tensor')} changed{others}, {diff.unchanged:,} unchanged. {compared}"
    )


def _change_text(change: TensorChange, style: Style) -> str:
    word, ink = change_status(change)
    details = (
        [figure_change(figure) for figure in change.figures],
        [f"{name} {old} -> {new}" for name, (old, new) in change.properties.items()]
        + [parameter_change(parameter) for parameter in change.parameters],
        [value_change(change.values)] if change.values else [],
    )
    lines = "".join(style.line("; ".join(parts), indent=2) for parts in details if parts)
    return style.line(change.name, ink, label=f"{word}:") + lines


def value_change(change: ValueChange) -> str:
    size = (
        f"SQNR {decibels(change.sqnr_db)} against the old"
        if change.sqnr_db > -inf
        else "to or from NaN, Inf or all zeros"
    )
    return f"{change.changed:,} of {counted(change.count, 'value')} changed ({size})"


def parameter_change(change: ParameterChange) -> str:
    def shown(as_text: Callable[[float], str]) -> list[str]:
        return ["..".join(dict.fromkeys(map(as_text, ends))) for ends in (change.old, change.new)]

    old, new = shown(number) if len(set(shown(number))) == 2 else shown("{:.9g}".format)
    text = f"{change.name} {old} -> {new}"
    if change.channel is None:
        return text
    return f"{text} on channel {change.channel} ({change.changed:,} of {change.count:,} changed)"
