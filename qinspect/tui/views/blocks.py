"""The tab that folds the tensors into blocks and into operator types."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from qinspect.report.content.columns import Column
from qinspect.report.content.groups import FOLDINGS, Group, group_columns, missing_shares
from qinspect.report.content.shortening import Shortener
from qinspect.tui.inks import MARKS, Cell
from qinspect.tui.pane import MEDIUM, Jump, View
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table, plain_cell, table_columns

_DROPPED_FIRST = {"tensors": 3, "lowest SQNR": 2, "accum.": 1}
_BAR = 6
"""The cells that the largest share fills."""


class Blocks(View):
    def __init__(self) -> None:
        super().__init__()
        self._summary = Static(id="summary")
        self._tables = {folding: Table() for folding in FOLDINGS}

    def compose(self) -> ComposeResult:
        yield self._summary
        for folding, table in self._tables.items():
            yield table.titled(FOLDINGS[folding], MEDIUM)

    def show(self, shown: Shown) -> None:
        self.shown = shown
        missing = missing_shares(shown.inspection, "Ranking (r)")
        self._summary.update(Content(f"Enter lists a row's tensors. {missing}"))
        for folding, table in self._tables.items():
            rows = shown.groups[folding]
            table.names = Shortener(row.name for row in rows)
            columns = [_with_bar(column, rows) for column in group_columns(rows, folding)]
            table.columns = table_columns(columns, rows, _cell, _DROPPED_FIRST)
            table.show(rows, table.cursor)

    def on_table_chosen(self, event: Table.Chosen) -> None:
        if event.row.tensors:
            self.post_message(Jump(event.row))
        else:
            self.notify("It takes time, but makes no quantized tensor.")


def _with_bar(column: Column, rows: list[Group]) -> Column:
    """The column of a share with a bar before each figure, on the scale of the largest."""
    if column.title not in ("loss", "time"):
        return column
    largest = max(column.value(row) for row in rows) or 1
    return column._replace(show=lambda share: f"{'━' * round(_BAR * share / largest):>{_BAR}} {column.show(share):>6}")


def _cell(column: Column, group: Group) -> Cell:
    if column.title == "finding":
        return MARKS[group.severity], group.severity or ""
    return plain_cell(column, group)
