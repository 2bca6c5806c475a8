"""The tab of latency, and of each layer's kernel and time."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from qinspect.model.speed import LayerSpeed
from qinspect.report.content.columns import Column
from qinspect.report.content.shortening import Shortener
from qinspect.report.content.speed import by_kernel, slowest_first, speed_columns, speed_sentences
from qinspect.tui.inks import Cell
from qinspect.tui.pane import View
from qinspect.tui.shown import Shown
from qinspect.tui.table import Listing, plain_cell, table_columns
from qinspect.wording import printable

_DROPPED_FIRST = {"multiply-adds": 2, "operands": 1}


class Timing(View):
    def __init__(self) -> None:
        super().__init__()
        self._summary = Static(id="summary")
        self._kernels = Listing(empty="The runtime names no kernel.")
        self._layers = Listing(empty="The runtime names no kernel.")

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._kernels.titled("Kernels")
        yield self._layers.titled("Layers")

    def show(self, shown: Shown) -> None:
        self.shown = shown
        speed = shown.inspection.speed
        assert speed is not None
        self._summary.update(Content.styled(printable(speed_sentences(shown.inspection)), "bold"))
        for table, rows in (self._kernels, by_kernel(speed)), (self._layers, slowest_first(speed)):
            table.names = Shortener(row.name for row in rows)
            table.columns = table_columns(speed_columns(speed), rows, _cell, _DROPPED_FIRST)
            table.show(rows, table.cursor)
        self._layers.entitle("slowest first" if any(layer.time_ms for layer in speed.layers) else "largest first")


def _cell(column: Column, layer: LayerSpeed) -> Cell:
    text, ink = plain_cell(column, layer)
    return text, ink or ("good" if layer.integer and column.title == "operands" else "")
