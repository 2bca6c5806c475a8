"""A table that formats only its visible rows, so that 50,000 cost no more than 50."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from qinspect.report.content.columns import Column
from qinspect.report.content.shortening import Shortener, shortened
from qinspect.tui.inks import INKS, Cell, shorten
from qinspect.tui.pane import Pane
from qinspect.wording import printable

_WIDEST_CELL = 36


@dataclass(frozen=True)
class TableColumn:
    title: str
    width: int
    """The one column that stretches also takes what is left over."""
    cell: Callable[[Any], Cell]
    key: Callable[[Any], Any] | None = None
    """A row's place in worst-first order, or None if it has no value here."""
    numeric: bool = False
    stretch: bool = False
    priority: int = 0
    """In a narrow table the columns with the highest number go first."""


def table_columns(
    columns: Sequence[Column],
    rows: Sequence[Any],
    cell: Callable[[Column, Any], Cell],
    priorities: Mapping[str, int],
) -> list[TableColumn]:
    """A report's columns, each as wide as its longest cell. The first holds the names, and stretches."""
    fitted = []
    for column in columns:
        is_name = column is columns[0]
        width = 16 if is_name else min(max(map(len, (column.title, *map(column.text, rows)))), _WIDEST_CELL)
        priority = priorities.get(column.title, 0)
        shown = partial(cell, column)
        fitted.append(TableColumn(column.title, width, shown, None, not column.is_text, is_name, priority))
    return fitted


class Table(ScrollView, Pane):
    COMPONENT_CLASSES = INKS
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Up", show=False, tooltip="Previous row"),
        Binding("down,j", "move(1)", "Down", show=False, tooltip="Next row"),
        Binding("pageup", "page(-1)", "Page up", show=False, tooltip="A page up"),
        Binding("pagedown", "page(1)", "Page down", show=False, tooltip="A page down"),
        Binding("home", "end(-1)", "First", show=False, tooltip="First row"),
        Binding("end", "end(1)", "Last", show=False, tooltip="Last row"),
        Binding("enter", "choose", "Open", tooltip="Open this row"),
    ]

    @dataclass
    class Chosen(Message):
        row: Any

    @dataclass
    class HeaderClicked(Message):
        column: TableColumn

    def __init__(
        self, columns: Sequence[TableColumn] = (), *, empty: str = "", moved: Callable[[], None] = lambda: None
    ) -> None:
        """`moved` follows the cursor. With a message instead, its panes would be drawn a frame after the table."""
        super().__init__()
        self.columns = columns
        self.empty = empty
        self._moved = moved
        self.rows: Sequence[Any] = ()
        self.names = Shortener()
        """For the column that stretches."""
        self.cursor = 0
        self.sorted_by: str | None = None
        """The title of the column that orders the rows. The marks' empty one stands for the usual order."""
        self.reverse = False

    @property
    def current(self) -> Any:
        return self.rows[self.cursor] if self.rows else None

    @property
    def _page(self) -> int:
        return max(self.size.height - 1, 1)

    def show(self, rows: Sequence[Any], cursor: int = 0) -> None:
        self.rows = rows
        self.virtual_size = Size(0, len(rows) + 1)
        self.move_to(cursor)
        self.call_after_refresh(self._reveal_cursor)  # the scroll limits follow the new size only after a layout
        self.refresh()

    def move_to(self, index: int) -> None:
        self.refresh_line(self.cursor + 1)
        self.cursor = max(min(index, len(self.rows) - 1), 0)
        self.refresh_line(self.cursor + 1)
        self._reveal_cursor()
        self._moved()

    def _reveal_cursor(self) -> None:
        top = min(max(self.scroll_offset.y, self.cursor - self._page + 1), self.cursor)
        self.scroll_to(y=top, animate=False, immediate=True)

    def on_resize(self) -> None:
        self._reveal_cursor()

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self._page)

    def action_end(self, direction: int) -> None:
        self.action_move(direction * len(self.rows))

    def action_choose(self) -> None:
        if self.rows:
            self.post_message(self.Chosen(self.current))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        if offset.y == 0:
            right = 2
            for column, width in self._fit():
                right += width + 1
                if offset.x < right:
                    self.post_message(self.HeaderClicked(column))
                    return
        elif (index := self.scroll_offset.y + offset.y - 1) < len(self.rows):
            self.move_to(index)
            if event.chain > 1:
                self.action_choose()

    def _fit(self) -> list[tuple[TableColumn, int]]:
        """The columns that fit, with their widths."""
        room = self.scrollable_content_region.width
        spare = room - 2
        widths = {}
        for column in sorted(self.columns, key=lambda c: 0 if c.title == self.sorted_by else c.priority):
            width = min(column.width, room // 3) if column.stretch else column.width
            if width >= spare:
                break
            spare -= width + 1
            widths[column.title] = width
        return [(c, widths[c.title] + (spare if c.stretch else 0)) for c in self.columns if c.title in widths]

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y - 1
        if y == 0:
            return self._line("  ", self._title, "muted")
        if index >= len(self.rows):
            text = f" {self.empty}" if y == 1 and not self.rows else ""
            return Strip([Segment(set_cell_size(text, self.size.width), self.ink("muted"))])
        row = self.rows[index]
        if index == self.cursor:
            return self._line("› ", lambda column: column.cell(row), "cursor")
        return self._line("  ", lambda column: column.cell(row), "")

    def _title(self, column: TableColumn) -> Cell:
        arrow = "↑" if self.reverse else "↓"
        return column.title + (arrow if column.title == self.sorted_by else ""), ""

    def _line(self, lead: str, cell: Callable[[TableColumn], Cell], row_ink: str) -> Strip:
        base = self.ink(row_ink)
        segments = [Segment(lead, base)]
        for column, width in self._fit():
            text, ink = cell(column)
            text = shorten(printable(text), width, self.names.fit if column.stretch else shortened)
            padding = " " * (width - cell_len(text))
            style = self.ink(ink) + base.background_style if ink else base
            segments.append(Segment(f"{padding}{text} " if column.numeric else f"{text}{padding} ", style))
        return Strip(segments).adjust_cell_length(self.size.width, base).simplify()


class Listing(Table):
    """A table whose rows lead nowhere, so it offers no key to open one."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "choose" and super().check_action(action, parameters)


def plain_cell(column: Column, row: Any) -> Cell:
    """The row's text in this column, muted if it has no value there."""
    return column.text(row), "muted" if column.value(row) is None else ""
