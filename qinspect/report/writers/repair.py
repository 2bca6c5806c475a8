"""The text that `fix` prints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter

from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import LEAST_JUDGED_MS, Action, Change, Cost, RemainingFinding, Repair
from qinspect.report.content.speed import milliseconds
from qinspect.report.writers.style import Style
from qinspect.wording import cosine, counted, decibels, file_size, listed, number, percent

_MOST_CHANGES = 7
"""With their two lines each and the scores, they fit a screen of 24 lines."""


def repair_text(repair: Repair, style: Style) -> str:
    blocks = ["".join(_change_text(change, style) for change in grouped_changes(repair.changes))]
    blocks += [left_text(left, style) for left in repair.left]
    if repair.after is not None:
        samples = counted(repair.held_out_samples, "sample")
        blocks.append(
            style.line(f"In {repair.runtime}, on {samples} that the search did not use:") + _scores(repair, style)
        )
    blocks.append("".join(style.line(note, "dim") for note in repair.notes))
    blocks.append("".join(style.line(each, "warning", label="interface:") for each in repair.interface_changes))
    return "\n".join(filter(None, [*blocks, style.line(outcome(repair), "good" if repair.passed else "error")]))


def left_text(left: RemainingFinding, style: Style) -> str:
    """A finding that the repair left, and why."""
    finding = left.finding
    heading = style.line(listed(finding.tensors, 2), finding.severity, label=f"left {finding.severity} {finding.rule}:")
    return heading + style.line(finding.message, indent=2) + style.line(left.why, "bold", label="why:", indent=2)


def outcome(repair: Repair) -> str:
    shortfall = f"; {repair.shortfall}" if repair.shortfall else ""
    if repair.output is None:
        return f"Not repaired{shortfall}."
    if not repair.changes:
        why = (
            "no change is shown to help"
            if repair.shortfall or repair.left
            else "nothing that was checked calls for a change"
        )
        return f"Wrote {repair.output} unchanged, as {why}{shortfall}."
    errors = sum(left.finding.severity == "error" for left in repair.left)
    is_rebuilt = any(change.action == "rebuild" for change in repair.changes)
    parts = ["quantized anew from the reference" if is_rebuilt else counted(len(repair.changes), "change")]
    if repair.budget_used and not is_rebuilt:
        parts.append(f"{counted(repair.budget_used, 'activation')} widened or left in float")
    if errors:
        parts.append(f"{counted(errors, 'error')} left")
    return f"Wrote {repair.output}: {', '.join(parts)}{shortfall}."


def grouped_changes(changes: Sequence[Change]) -> Sequence[Change]:
    """The changes or, if they would fill the screen, one for each kind, which names that kind's first."""
    if len(changes) <= _MOST_CHANGES:
        return changes
    kinds: dict[Action, list[Change]] = {}
    for change in changes:
        kinds.setdefault(change.action, []).append(change)
    grouped = []
    for action, (first, *others) in kinds.items():
        tensors = tuple(dict.fromkeys(name for change in (first, *others) for name in change.tensors))
        what = f"{counted(1 + len(others), 'change')}, of which the first is: {first.what}" if others else first.what
        grouped.append(Change(action, tensors, what, first.why))
    return grouped


def _change_text(change: Change, style: Style) -> str:
    heading = style.line(listed(change.tensors, 2), "bold", label=f"{change.action}:")
    return heading + style.line(f"{change.what} ({change.why})", indent=2)


def _deciding_detail_db(output: OutputResult) -> float | None:
    """The SQNR against the reference's variation, where it keeps the output from being close."""
    detail_db = output.detail_sqnr_db
    return None if detail_db is None or judge.LOOSE_SQNR_DB.grade(detail_db) == "close" else detail_db


_FIGURES: dict[str, tuple[Callable[[OutputResult], float | None], Callable[[float | None], str]]] = {
    "SQNR": (lambda output: None if output.labels else judge.judged_sqnr_db(output), decibels),
    "variation": (_deciding_detail_db, decibels),
    "cosine": (attrgetter("cosine"), cosine),
    "by row": (attrgetter("row_cosine"), cosine),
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
    """The table of each output before and after, with a column for each figure that some output's kind has.

    A model's latency and size stand beside its first output, under the float model's.
    """
    stages = {"before": (repair.before, repair.cost_before), "after": (repair.after, repair.cost_after)}
    stages = stages if repair.changes else {"unchanged": stages["after"]}
    scored = [(stage, output) for stage, (score, _) in stages.items() if score for output in score.outputs]
    scored.sort(key=lambda pair: pair[1].name)
    columns = {
        heading: (figure, write)
        for heading, (figure, write) in _FIGURES.items()
        if any(figure(output) is not None for _, output in scored)
    }
    float_ms = repair.cost_after.reference_latency_ms if repair.cost_after else None
    costs = {stage: _cost_cells(cost, float_ms) for stage, (_, cost) in stages.items()}
    headings = list(_cost_cells(repair.cost_after, float_ms))
    rows = [["output", "kind", "", "", *columns, *headings]]
    if repair.reference_cost:
        cells = _cost_cells(Cost(repair.reference_cost.size_bytes, float_ms, float_ms), float_ms)
        rows.append(["", "", "float", "", *[""] * len(columns), *cells.values()])
    for stage, output in scored:
        figures = (write(get(output)) for get, write in columns.values())
        cells = costs.pop(stage, {})
        spent = (cells.get(heading, "") for heading in headings)
        rows.append([output.name, output.kind, stage, judge.grade(output), *figures, *spent])
    is_brief = float_ms is not None and float_ms < LEAST_JUDGED_MS
    aside = f"Latencies under {LEAST_JUDGED_MS} ms are mostly overhead, and are not judged."
    return style.table(rows, left=4) + (style.line(aside, "dim") if is_brief else "")


def latency_text(cost: Cost, float_ms: float | None) -> str | None:
    """The latency and its ratio to the float model's, or None if it was not timed.

    Each latency was taken in turns with the float model's, so all are stated against one timing of that.
    """
    ratio = cost.latency_ratio
    return f"{milliseconds(ratio * float_ms)}, {ratio:.2f}x" if ratio and float_ms else None


def _cost_cells(cost: Cost | None, float_ms: float | None) -> dict[str, str]:
    if cost is None:
        return {}
    latency = latency_text(cost, float_ms)
    return ({"latency": latency} if latency else {}) | {"size": file_size(cost.size_bytes)}
