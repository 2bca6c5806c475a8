"""The words for a candidate repair: its row in the table, its drawbacks and its details."""

from collections.abc import Iterator
from typing import NamedTuple

from qinspect.model import judge
from qinspect.model.repair import Candidate, Repair
from qinspect.report.writers.repair import grouped_changes, latency_text
from qinspect.tui.inks import Cell
from qinspect.tui.prose import Line
from qinspect.tui.table import TableColumn
from qinspect.wording import UNMEASURED, counted, file_size, listed, percent

_GRADE_INKS = {"close": "good", "worse": "warning", "far": "error"}


class Row(NamedTuple):
    mark: str
    """What stands for it in the chart."""
    candidate: Candidate


def drawbacks(candidate: Candidate) -> list[str]:
    """A sentence for each reason not to ship it."""
    sentences = []
    if candidate.doubt:
        sentences.append(f"It is not shown to be as good as the original: {candidate.doubt}.")
    if candidate.score is None:
        sentences.append("The runtime refuses it.")
    elif (worst := judge.worst_output(candidate.score.outputs)) and judge.grade(worst) != "close":
        sentences.append(f"Its output {worst.name} is not close to the float model's.")
    if candidate.errors:
        sentences.append(f"It fails {listed(candidate.errors)}.")
    if candidate.excess:
        sentences.append(f"It is over a limit: {candidate.excess}.")
    return sentences


def columns(repair: Repair) -> list[TableColumn]:
    """The table's columns, without those for which no candidate has a figure."""
    outputs = [output for each in repair.candidates if each.score for output in each.score.outputs]
    is_timed = any(each.cost.latency_ratio for each in repair.candidates)
    every = [
        TableColumn("#", 2, lambda row: (row.mark + "*" * row.candidate.is_chosen, "strong")),
        TableColumn("candidate", 20, lambda row: (row.candidate.name, ""), stretch=True),
        TableColumn("grade", 5, _grade, priority=2),
        TableColumn("loss", 7, _loss, numeric=True),
        TableColumn("KL", 7, _kl, numeric=True, priority=4),
        TableColumn("top-1", 6, _agreement, numeric=True, priority=5),
        TableColumn("latency", 7, _latency, numeric=True),
        TableColumn("size", 8, lambda row: (file_size(row.candidate.cost.size_bytes), ""), numeric=True, priority=1),
        TableColumn("no worse", 9, _no_worse),
        TableColumn(
            "limits", 6, lambda row: ("▲ over", "warning") if row.candidate.excess else ("within", ""), priority=3
        ),
    ]
    absent = {
        "KL": all(output.kl is None for output in outputs),
        "top-1": all(output.top1_agreement is None for output in outputs),
        "latency": not is_timed,
    }
    return [column for column in every if not absent.get(column.title)]


def _grade(row: Row) -> Cell:
    if row.candidate.score is None or row.candidate.errors:
        return "fails", "error"
    if not row.candidate.score.outputs:
        return UNMEASURED, "muted"
    grade = judge.worst_grade(row.candidate.score.outputs)
    return grade, _GRADE_INKS[grade]


def _loss(row: Row) -> Cell:
    return f"{row.candidate.score.loss:.2g}" if row.candidate.score else UNMEASURED, ""


def _kl(row: Row) -> Cell:
    outputs = row.candidate.score.outputs if row.candidate.score else ()
    figures = [output.kl for output in outputs if output.kl is not None]
    return f"{max(figures):.2g}" if figures else UNMEASURED, ""


def _agreement(row: Row) -> Cell:
    outputs = row.candidate.score.outputs if row.candidate.score else ()
    return percent(min((each.top1_agreement for each in outputs if each.top1_agreement is not None), default=None)), ""


def _latency(row: Row) -> Cell:
    ratio = row.candidate.cost.latency_ratio
    return f"{ratio:.2f}x" if ratio else UNMEASURED, ""


def _no_worse(row: Row) -> Cell:
    if not row.candidate.changes:
        return "", ""
    return ("not shown", "warning") if row.candidate.doubt else ("shown", "good")


def detail_lines(candidate: Candidate, repair: Repair) -> Iterator[Line]:
    yield from (Line(sentence, "warning") for sentence in drawbacks(candidate))
    for output in candidate.score.outputs if candidate.score else ():
        yield Line(judge.summarize(output), label="score")
    float_ms = repair.cost_after.reference_latency_ms if repair.cost_after else None
    if latency := latency_text(candidate.cost, float_ms):
        yield Line(f"{latency} the float model's", label="latency")
    beside = f", and {file_size(repair.reference_cost.size_bytes)} in float" if repair.reference_cost else ""
    yield Line(file_size(candidate.cost.size_bytes) + beside, label="size")
    yield from (Line(change, "warning", "interface") for change in candidate.interface_changes)
    for change in grouped_changes(candidate.changes):
        yield Line(f"{change.what} ({change.why})", label=change.action)
        yield Line(listed(change.tensors, 2), "muted", " ")
    if candidate.is_chosen:
        yield from (Line(note, "muted", "note") for note in repair.notes)


def summary(repair: Repair) -> str:
    chosen = next((each for each in repair.candidates if each.is_chosen and each.changes), None)
    choice = f"* fix would write: {chosen.name}." if chosen else "* fix would change nothing."
    return f"{choice} Scores are on {counted(repair.held_out_samples, 'held-out sample')}."
