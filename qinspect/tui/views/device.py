"""The tab that shows where a device leaves the model."""

from collections.abc import Iterator

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.columns import Column
from qinspect.report.content.device import DeviceRow, device_columns, device_rows, device_sentences, most_different
from qinspect.report.content.shortening import Shortener
from qinspect.report.content.tensor_facts import device_facts
from qinspect.tui.charts.device import DifferencesChart, StepsChart
from qinspect.tui.inks import Cell
from qinspect.tui.pane import MEDIUM, Jump, View
from qinspect.tui.prose import Line, Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table, plain_cell, table_columns
from qinspect.wording import listed, printable

_DROPPED_FIRST = {"layers": 3, "allowed": 2, "cause": 1}
_INKS = {"wrong": "error", "cpu": "warning", "inherited": "warning", "exact": "muted"}


class OnDevice(View):
    def __init__(self) -> None:
        super().__init__()
        self._summary = Static(id="summary")
        self._table = Table(empty="No tensor could be compared.", moved=self._follow_cursor)
        self._steps = StepsChart(self._table.move_to)
        self._differences = DifferencesChart()
        self._details = Prose()

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._steps.titled("Along the model", MEDIUM)
        yield self._differences.titled("Differences", MEDIUM)
        yield self._details.titled("Cause", MEDIUM)
        yield self._table.titled("Compared tensors")

    @property
    def tensor(self) -> TensorResult | None:
        row = self._table.current
        return next((each for each in self.shown.inspection.tensors if row and each.device is row.found), None)

    def show(self, shown: Shown) -> None:
        """The cursor starts on the first wrong tensor, or else on the one that differs most."""
        self.shown = shown
        rows = device_rows(shown.inspection)
        worst = next(iter(most_different(shown.inspection)), None)
        cursor = self._table.cursor if self._table.rows or worst is None else rows.index(worst)
        self._summary.update(Content.styled(printable(device_sentences(shown.inspection)[0]), "bold"))
        self._table.names = Shortener(row.name for row in rows)
        self._table.columns = table_columns(device_columns(rows), rows, _cell, _DROPPED_FIRST) if rows else []
        self._table.show(rows, cursor)

    def enter(self) -> None:
        self.screen.set_focus(self._table)

    def _follow_cursor(self) -> None:
        if (row := self._table.current) is None:
            return
        self._steps.show(self._table.rows, self._table.cursor)
        self._differences.show(row.found)
        self._differences.entitle(printable(row.name))
        self._details.show(list(_lines(self.shown.inspection, row)))

    def on_table_chosen(self, event: Table.Chosen) -> None:
        if self.tensor is not None:
            self.post_message(Jump(self.tensor.name))


def _cell(column: Column, row: DeviceRow) -> Cell:
    text, ink = plain_cell(column, row)
    return text, ink or (_INKS.get(row.found.verdict, "") if column.title in ("verdict", "cause") else "")


def _lines(inspection: Inspection, row: DeviceRow) -> Iterator[Line]:
    yield Line(row.name, "strong")
    for fact in device_facts(row.found):
        yield Line(fact.text, fact.severity)
    yield Line(listed(row.found.layers, 8), label="Layers")
    yield Line(listed(row.found.sources), label="From")
    yield Line()
    for sentence in device_sentences(inspection)[1:]:
        yield Line(sentence, "muted")
