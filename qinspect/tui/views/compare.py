"""The tab that sets two builds side by side."""

from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from qinspect.analysis.results.diff import Diff, TensorChange
from qinspect.analysis.results.probe import histograms_of
from qinspect.model import judge
from qinspect.model.inspection import TensorResult
from qinspect.report.content.phrases import change_status, figure_change
from qinspect.report.content.tensor_facts import SOURCES
from qinspect.report.writers.changes import cost_changes, diff_text, parameter_change, value_change
from qinspect.report.writers.style import Style
from qinspect.tui.charts.chart import failing_in
from qinspect.tui.charts.histograms import ValuesChart, share_axis
from qinspect.tui.dialogs import Page
from qinspect.tui.inks import Cell
from qinspect.tui.pane import Jump, View
from qinspect.tui.prose import Line, Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table, TableColumn
from qinspect.wording import UNMEASURED, counted, decibels, listed, printable


def _sqnr(change: TensorChange) -> Cell:
    figure = next((figure for figure in change.figures if figure.figure == "sqnr_db"), None)
    return (f"{decibels(figure.old)} → {decibels(figure.new)}", "") if figure else (UNMEASURED, "muted")


class Compare(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("d", "whole", "Diff", tooltip="Read the new and resolved findings, and the changes at the outputs")
    ]

    def __init__(self) -> None:
        super().__init__()
        name = TableColumn("tensor", 30, lambda change: (change.name, ""), stretch=True)
        columns = (
            TableColumn("change", 7, change_status),
            name,
            TableColumn("SQNR", 21, _sqnr, numeric=True, priority=1),
        )
        self._summary = Static(id="summary")
        self._changes = Table(columns, empty="No tensor differs.", moved=self._show_change)
        self._detail = Prose()
        self._old = ValuesChart()
        self._new = ValuesChart()

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._changes.titled("Changes")
        yield self._detail.titled("Old to new")
        yield self._old.titled("Old")
        yield self._new.titled("New")

    @property
    def tensor(self) -> TensorResult | None:
        return self.shown.by_name.get(self._changes.current.name) if self._changes.current else None

    def show(self, shown: Shown) -> None:
        self.shown = shown
        diff = shown.diff
        assert diff is not None
        self._summary.update(Content("\n").join(_summary_lines(diff)))
        self._changes.names = shown.names
        self._changes.show(diff.tensors, self._changes.cursor)
        self._changes.entitle(f"{counted(len(diff.tensors), 'tensor')}, {diff.unchanged:,} same")

    def _show_change(self) -> None:
        change = self._changes.current
        old = self.shown.older.get(change.name) if change else None
        new = self.tensor
        self._detail.show(_change_lines(change, old, new) if change else ())
        with failing_in(self):
            for chart, tensor in (self._old, old), (self._new, new):
                histograms = tensor and histograms_of(tensor)
                chart.entitle(SOURCES[histograms.source] if histograms else "")
                if tensor and histograms:
                    chart.show(tensor, histograms)
                elif tensor:
                    chart.show_nothing("Not measured.")
                else:
                    chart.show_nothing("No such tensor in this build." if change else "")
            share_axis((self._old, self._new))

    def on_table_chosen(self) -> None:
        if self.tensor:
            self.post_message(Jump(self.tensor.name))

    def action_whole(self) -> None:
        assert self.shown.diff is not None
        text = diff_text(self.shown.diff, Style())
        self.app.push_screen(Page("Diff", [Line(line) for line in text.splitlines()]))


def _with_arrows(text: str) -> str:
    return text.replace("->", "→")


def _summary_lines(diff: Diff) -> Iterator[Content]:
    """A line each for the builds, their worst output, the findings with what was not compared, and the costs."""
    yield Content.styled(printable(f"{diff.old} → {diff.new}"), "bold")
    if worst := judge.worst_output(diff.direct.outputs if diff.direct else ()):
        yield Content(printable(judge.summarize(worst)))

    sides = ("New", diff.new_findings, "$text-error"), ("Resolved", diff.resolved_findings, "$text-success")
    sentences = [
        (f"{label}: {listed([f'{each.rule} ({len(each.tensors)})' for each in findings])}.", style)
        for label, findings, style in sides
        if findings
    ] or [("The findings are the same.", "")]
    sentences += [(note, "$text-warning") for note in (diff.direct.notes if diff.direct else ())]
    if diff.synthetic:
        sentences.append(("The inputs were synthetic.", ""))
    if diff.metadata:
        sentences.append((f"Changed metadata: {listed(list(diff.metadata))}.", ""))
    yield Content(" ").join(Content.styled(printable(text), style) for text, style in sentences)

    if costs := cost_changes(diff):
        yield Content(_with_arrows("; ".join(f"{name} {text}" for name, text in costs.items())))


def _change_lines(change: TensorChange, old: TensorResult | None, new: TensorResult | None) -> Iterator[Line]:
    yield Line(change.name, "strong")
    if change.values:
        yield Line(value_change(change.values))
    if change.status != "changed":
        yield Line(f"It is only in the {'old' if old else 'new'} build.")
        return
    for figure in change.figures:
        yield Line(_with_arrows(figure_change(figure)), "warning" if figure.loss > 0 else "good")
    for name, (before, after) in change.properties.items():
        yield Line(f"{name} {before} → {after}")
    for moved in change.parameters:
        yield Line(_with_arrows(parameter_change(moved)))
