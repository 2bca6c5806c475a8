"""The graph around a tensor, as a tree above it and a tree below it, with the error on each edge."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType

from qinspect.model.inspection import TensorResult
from qinspect.report.content.neighbours import Neighbour, Side, neighbours
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table, TableColumn
from qinspect.tui.views.columns import tensor_table_columns

_REACH = 3
_FIGURES = ("", "tensor", "SQNR", "accum.")
"""The titles of the columns that it takes from the table of tensors."""


class Edge(NamedTuple):
    branch: str
    """The lines that join it to the tensor in the middle."""
    tensor: TensorResult


def _tree(found: Sequence[Neighbour], corner: str) -> Iterator[Edge]:
    for index, (tensor, steps) in enumerate(found):
        later = [each.steps for each in found[index + 1 :]]
        goes_on = [next((s for s in later if s <= level), 0) == level for level in range(1, steps + 1)]
        stems = "".join("│" if stem else " " for stem in goes_on[:-1])
        yield Edge(f"{stems}{'├' if goes_on[-1] else corner}".ljust(_REACH, "─"), tensor)


def _of_the_tensor(column: TableColumn) -> TableColumn:
    return replace(column, cell=lambda edge: column.cell(edge.tensor))


class GraphPane(Table):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "walk('producers')", "Back", tooltip="Walk to the first tensor that feeds this one"),
        Binding("right", "walk('consumers')", "On", tooltip="Walk to the first tensor that this one feeds"),
    ]
    detail = "data flows down"
    _shown: Shown | None = None
    _middle: TensorResult | None = None

    def show_around(self, shown: Shown, tensor: TensorResult | None) -> None:
        if shown is not self._shown:
            figures = [_of_the_tensor(each) for each in tensor_table_columns(shown) if each.title in _FIGURES]
            branch = TableColumn(" ", _REACH, lambda edge: (edge.branch, "muted"))
            operator = TableColumn("op", 10, lambda edge: (edge.tensor.op, "muted"), priority=20)
            self.columns = [branch, *figures, operator]
            self.names = shown.names
        self._shown = shown
        self._middle = tensor
        if tensor is None:
            return self.show([])
        above = list(_tree(neighbours(shown.by_name, tensor, "producers", _REACH), "┌"))
        below = _tree(neighbours(shown.by_name, tensor, "consumers", _REACH), "└")
        self.show([*reversed(above), Edge("●", tensor), *below], len(above))

    def _reveal_cursor(self) -> None:
        """Keep the cursor in the middle, so that both sides show."""
        self.scroll_to(y=max(self.cursor - self._page // 2, 0), animate=False, immediate=True)

    def action_walk(self, side: Side) -> None:
        if self._shown and self._middle and (found := neighbours(self._shown.by_name, self._middle, side, 1)):
            self.post_message(self.Chosen(found[0]))
