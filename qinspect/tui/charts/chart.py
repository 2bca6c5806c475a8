"""What all charts share: a labelled horizontal axis with zoom, pan and a cursor, and a line on what good looks like."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from textwrap import wrap
from typing import ClassVar

import numpy as np
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.strip import Strip

from qinspect.tui.charts.canvas import Canvas, ticks
from qinspect.tui.pane import Pane, View
from qinspect.tui.tasks import explained
from qinspect.wording import printable
from qinspect_kernels.number_types import Array

GUTTER = 8
"""Cells to the left of the plot, for the vertical axis."""
_DEEPEST_ZOOM = 1e-6
"""The narrowest view, as a share of the whole. Float32 values have no detail beyond it."""


class Drawing(Pane):
    """A widget that paints a canvas, and keeps it until something changes."""

    guide = ""
    """A sentence on what good looks like."""
    _strips: list[Strip] | None = None

    def paint(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def redraw(self) -> None:
        self._strips = None
        self.refresh()

    def on_resize(self) -> None:
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips = None

    def render_line(self, y: int) -> Strip:
        if self._strips is None or len(self._strips) != self.size.height:
            width, height = self.size
            canvas = Canvas.blank(width, height)
            try:
                with np.errstate(all="ignore"):
                    self.paint(canvas)
            except Exception as error:  # the app must live on
                centre(canvas := Canvas.blank(width, height), explained(error))
            self._strips = [
                Strip([Segment(text, self.ink(ink)) for text, ink in runs], width) for runs in canvas.lines()
            ]
        return self._strips[y]

    def above_guide(self, canvas: Canvas) -> Canvas:
        """Write the guide at the foot, if there is room, and return the rest."""
        lines = wrap(self.guide, max(canvas.width, 1))
        if canvas.height - len(lines) < 5:
            return canvas
        for y, line in enumerate(lines, canvas.height - len(lines)):
            canvas.write(0, y, line, "muted")
        return canvas[: canvas.height - len(lines)]


def centre(canvas: Canvas, message: str) -> None:
    lines = wrap(printable(message), max(canvas.width - 4, 1))[: canvas.height]
    for y, line in enumerate(lines, (canvas.height - len(lines)) // 2):
        canvas.write((canvas.width - len(line)) // 2, y, line, "muted")


class Chart(Drawing):
    """A drawing with a horizontal axis.

    The view is cut into slots: one a column or, where the axis counts things, at least one thing each.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "step(-1)", "Cursor", show=False, tooltip="Move the cursor left, and read out what is there"),
        Binding("right", "step(1)", "Cursor", key_display="←→", tooltip="Move the cursor right"),
        Binding("plus,equals_sign", "zoom(0.5)", "Zoom", key_display="+-", tooltip="Zoom in on the cursor"),
        Binding("minus", "zoom(2)", "Zoom out", show=False, tooltip="Zoom out"),
        Binding("shift+left,comma", "pan(-0.25)", "Pan left", show=False, tooltip="Pan left"),
        Binding("shift+right,full_stop", "pan(0.25)", "Pan right", show=False, tooltip="Pan right"),
        Binding("0", "whole", "Whole", show=False, tooltip="Show the whole axis"),
    ]

    counts_things = False
    """The axis is an index: `whole` is (0, how many)."""
    unit = ""
    absent: str | None = "Nothing to show yet."
    """Why there is nothing to draw, which may be left blank. It is None if there is a plot."""
    whole = view = (0.0, 1.0)
    """The ends of the axis, and of the part on show."""
    cursor: float | None = None

    def plot(self, canvas: Canvas) -> None:
        """Draw above the axis. The canvas includes the gutter."""
        raise NotImplementedError

    def labels(self) -> list[tuple[float, str]]:
        """Places on the axis, and what to write there."""
        low, high = self.view
        return ticks(low, high - self.counts_things / 2, self.columns // 8, self.counts_things)

    def decorate_axis(self, axis: Canvas) -> None:
        """Add marks to the axis line."""

    def legend(self) -> str:
        """The text that the frame shows until there is a cursor."""
        return ""

    def read_out(self, slot: int) -> str:
        """The text that the frame shows while the cursor is on this slot."""
        raise NotImplementedError

    def set_axis(self, whole: tuple[float, float], *, keep_view: bool) -> None:
        """Follow new data. More results for the same subject keep the user's zoom and cursor."""
        if not keep_view:
            self.cursor = None
        if not keep_view or self.view == self.whole:
            self.view = whole
        self.whole = whole
        self.absent = None
        self._look(self.view[0], self.view[1] - self.view[0])

    def show_nothing(self, reason: str) -> None:
        self.absent = reason
        self.cursor = None
        self.redraw()

    def redraw(self) -> None:
        if self.absent is None:
            self.caption(self.legend() if self.slot is None else self.read_out(self.slot))
        else:
            self.caption("")
        super().redraw()

    @property
    def columns(self) -> int:
        return max(self.size.width - GUTTER, 1)

    @property
    def edges(self) -> Array:
        """The edges of the slots, on the axis."""
        low, high = self.view
        if self.counts_things:
            return np.linspace(low, high, min(int(high - low), self.columns) + 1).astype(int)
        return np.linspace(low, high, self.columns + 1)

    @property
    def slot_of_column(self) -> Array:
        return np.arange(self.columns) * (len(self.edges) - 1) // self.columns

    @property
    def slot(self) -> int | None:
        """The index of the slot under the cursor."""
        if self.cursor is None:
            return None
        edges = self.edges
        return int(np.clip(np.searchsorted(edges, self.cursor, "right") - 1, 0, len(edges) - 2))

    def column_of(self, value: float) -> int | None:
        low, high = self.view
        share = (value + 0.5 * self.counts_things - low) / (high - low)
        return min(int(share * self.columns), self.columns - 1) if 0 <= share <= 1 else None

    def middle_columns(self) -> Array:
        """The middle column of each slot."""
        slots = len(self.edges) - 1
        return ((np.arange(slots) + 0.5) * self.columns / slots).astype(int)

    def reduce(self, function: np.ufunc, values: Array) -> Array:
        """One value for each slot: `function` reduces the values that fall in it."""
        edges = self.edges
        return function.reduceat(values[: edges[-1]], edges[:-1])

    def join_slots(self, area: Canvas, shares: Array, ink: str) -> None:
        """Draw a line through each slot's share of the height. It passes over the slots that have NaN."""
        if (known := ~np.isnan(shares)).any():
            dots = np.arange(self.columns * 2) / 2
            area.curve(np.interp(dots, self.middle_columns()[known], shares[known], np.nan, np.nan), ink)

    def paint(self, canvas: Canvas) -> None:
        if self.absent is not None:
            return centre(canvas, self.absent)
        canvas = self.above_guide(canvas)
        if canvas.height < 4 or canvas.width < GUTTER + 4:
            return centre(canvas, "Too small")
        canvas[:-2, GUTTER - 1 : GUTTER].rule(0, "│", "axis")
        self.plot(canvas[:-2])
        self._paint_axis(canvas[-2:])
        if self.slot is not None:
            column = GUTTER + self.middle_columns()[self.slot]
            canvas[:-2].rule(column, "│", "strong")
            canvas.write(column, canvas.height - 2, "╂", "strong")

    def _paint_axis(self, canvas: Canvas) -> None:
        canvas.write(0, 1, self.unit, "muted")
        placed = ((self.column_of(value), label) for value, label in self.labels())
        label_columns(canvas, ((GUTTER + column, label) for column, label in placed if column is not None))
        self.decorate_axis(canvas[:1, GUTTER:])

    def _look(self, low: float, span: float) -> None:
        """Move the view to this start and length, kept within the whole axis."""
        first, last = self.whole
        least = 4 if self.counts_things else max(last - first, abs(first), abs(last)) * _DEEPEST_ZOOM
        span = min(max(span, least), last - first)
        low = min(max(low, first), last - span)
        if span == last - first:
            self.view = self.whole
        else:
            self.view = (int(low), int(low) + int(span)) if self.counts_things else (low, low + span)
        if self.cursor is not None:
            self.cursor = min(max(self.cursor, self.view[0]), self.view[1])
        self.redraw()

    def _point_at(self, slot: int) -> None:
        self.cursor = float(self.edges[slot : slot + 2].mean())
        self.redraw()

    def first_slot(self) -> int:
        """Where the cursor appears."""
        return (len(self.edges) - 1) // 2

    def action_step(self, step: int) -> None:
        if self.absent is not None:
            return
        if self.slot is not None and not 0 <= self.slot + step < len(self.edges) - 1:
            self.action_pan(step / 4)
        self._point_at(self.first_slot() if self.slot is None else min(max(self.slot + step, 0), len(self.edges) - 2))

    def action_zoom(self, factor: float) -> None:
        if self.cursor is None:
            self.action_step(0)
        if self.cursor is not None:
            low, high = self.view
            self._look(self.cursor - (self.cursor - low) * factor, (high - low) * factor)

    def action_pan(self, share: float) -> None:
        low, high = self.view
        self._look(low + (high - low) * share, high - low)

    def action_whole(self) -> None:
        self._look(self.whole[0], np.inf)

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x >= GUTTER and self.absent is None:
            self._point_at(self.slot_of_column[offset.x - GUTTER])

    def on_mouse_scroll_up(self) -> None:
        self.action_zoom(0.5)

    def on_mouse_scroll_down(self) -> None:
        self.action_zoom(2)


class RowsChart(Chart):
    """A chart of a table's rows. Its cursor and the table's follow each other."""

    counts_things = True

    def __init__(self, move_table: Callable[[int], None]) -> None:
        super().__init__()
        self._move_table = move_table

    def worst_row(self, slot: int) -> int:
        """The index of the row that stands for this slot."""
        raise NotImplementedError

    def set_rows(self, count: int, current: int) -> None:
        self.cursor = current + 0.5
        self.set_axis((0, count), keep_view=True)

    def _point_at(self, slot: int) -> None:
        self._move_table(self.worst_row(slot))


@contextmanager
def failing_in(view: View) -> Iterator[None]:
    """If the figures cannot be prepared, say why in the view's charts."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:  # the app must live on
        for chart in view.query(Chart):
            chart.show_nothing(explained(error))


def label_columns(axis: Canvas, labels: Iterable[tuple[int, str]]) -> None:
    """Draw a horizontal axis with a label under each of these columns, unless it would touch an earlier one."""
    axis.write(GUTTER - 1, 0, "└" + "─" * (axis.width - GUTTER), "axis")
    for column, label in labels:
        start = min(column - len(label) // 2, axis.width - len(label))
        if axis.is_free(start, 1, len(label)):
            axis.write(column, 0, "┬", "axis")
            axis.write(start, 1, label, "muted")


def label_heights(panel: Canvas, low: float, high: float, unit: str = "") -> None:
    """Label a panel's vertical axis with round numbers."""
    for value, label in ticks(low, high, max(panel.height * 2 // 3, 3)):
        y = int(panel.rows_of(np.array((value - low) / (high - low))))
        label_row(panel, y, label + unit if len(label + unit) < GUTTER else f"{value:.1e}".replace("e+", "e"))


def label_row(panel: Canvas, y: int, label: str, ink: str = "muted") -> None:
    panel.write(0, y, label.rjust(GUTTER - 1)[: GUTTER - 1], ink)
    panel.write(GUTTER - 1, y, "┤", "axis")
