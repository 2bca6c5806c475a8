"""The text that `fix` prints."""

from __future__ import annotations

from qinspect.model.repair import Change, Repair, Score
from qinspect.report.writers.style import Style
from qinspect.wording import cosine, counted, decibels, listed, percent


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


def _scores(repair: Repair, style: Style) -> str:
    rows = [["output", "", "SQNR", "cosine", "top-1 agreement"]]
    stages: tuple[tuple[str, Score | None], ...] = ("before", repair.before), ("after", repair.after)
    for stage, score in stages:
        for output in score.outputs if score else ():
            rows.append(
                [output.name, stage, decibels(output.sqnr_db), cosine(output.cosine), percent(output.top1_agreement)]
            )
    return style.table([rows[0], *sorted(rows[1:], key=lambda row: row[0])], left=2)
