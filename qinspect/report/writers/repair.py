"""The text that `fix` prints."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Change, Repair, Score
from qinspect.report.writers.style import Style
from qinspect.wording import cosine, counted, decibels, listed, number, percent


def repair_text(repair: Repair, style: Style) -> str:
    blocks = ["".join(_change_text(change, style) for change in repair.changes)]
    for left in repair.left:
        finding = left.finding
        heading = style.line(
            listed(finding.tensors, 2), finding.severity, label=f"left {finding.severity} {finding.rule}:"
        )
        blocks.append(
            heading + style.line(finding.message, indent=2) + style.line(left.why, "bold", label="why:", indent=2)
        )
    if repair.after is not None:
        samples = counted(repair.held_out_samples, "sample")
        blocks.append(
            style.line(f"In {repair.runtime}, on {samples} that the search did not use:") + _scores(repair, style)
        )
    blocks.append("".join(style.line(note, "dim") for note in repair.notes))
    blocks.append("".join(style.line(each, "warning", label="interface:") for each in repair.interface_changes))
    return "\n".join(filter(None, [*blocks, style.line(outcome(repair), "good" if repair.passed else "error")]))


def outcome(repair: Repair) -> str:
    shortfall = f"; {repair.shortfall}" if repair.shortfall else ""
    if repair.output is None:
        return f"Not repaired{shortfall}."
    if not repair.changes:
        why = "no change helps" if repair.shortfall or repair.left else "nothing that was checked calls for a change"
        return f"Wrote {repair.output} unchanged, as {why}{shortfall}."
    errors = sum(left.finding.severity == "error" for left in repair.left)
    parts = [counted(len(repair.changes), "change")]
    if repair.budget_used:
        parts.append(f"{counted(repair.budget_used, 'activation')} widened or left in float")
    if errors:
        parts.append(f"{counted(errors, 'error')} left")
    return f"Wrote {repair.output}: {', '.join(parts)}{shortfall}."


def _change_text(change: Change, style: Style) -> str:
    heading = style.line(listed(change.tensors, 2), "bold", label=f"{change.action}:")
    return heading + style.line(f"{change.what} ({change.why})", indent=2)


_FIGURES: dict[str, tuple[Callable[[OutputResult], float | None], Callable[[float | None], str]]] = {
    "SQNR": (lambda output: None if output.labels else judge.judged_sqnr_db(output), decibels),
    "cosine": (lambda output: output.cosine if output.row_cosine is None else output.row_cosine, cosine),
    "pooled": (attrgetter("pooled_cosine"), cosine),
    "gain": (attrgetter("gain"), number),
    "KL": (attrgetter("kl"), number),
    "top-1 agreement": (attrgetter("top1_agreement"), percent),
    "perplexity": (attrgetter("perplexity"), number),
    "accuracy": (attrgetter("accuracy"), percent),
    "in float": (attrgetter("reference_accuracy"), percent),
}
"""By heading, how to get a figure and how to write it."""


def _scores(repair: Repair, style: Style) -> str:
    """The table of each output before and after, with a column for each figure that some output's kind has."""
    stages: tuple[tuple[str, Score | None], ...] = ("before", repair.before), ("after", repair.after)
    stages = stages if repair.changes else (("unchanged", repair.after),)
    scored = [(stage, output) for stage, score in stages if score for output in score.outputs]
    scored.sort(key=lambda pair: pair[1].name)
    columns = {
        heading: (figure, write)
        for heading, (figure, write) in _FIGURES.items()
        if any(figure(output) is not None for _, output in scored)
    }
    rows = [
        [output.name, output.kind, stage, judge.grade(output), *(write(get(output)) for get, write in columns.values())]
        for stage, output in scored
    ]
    return style.table([["output", "kind", "", "", *columns], *rows], left=4)
