"""The candidate repairs as points: loss against latency, or against size."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np
from textual import events

from qinspect.model.repair import LEAST_JUDGED_MS, Repair
from qinspect.tui.candidates import Row, drawbacks
from qinspect.tui.charts.canvas import Canvas, ticks
from qinspect.tui.charts.chart import GUTTER, Drawing, centre, label_columns, label_row
from qinspect.tui.inks import INKS

_FLOAT_MARK = "F"
_MARGIN = 1.08
"""The horizontal axis goes on by so much past the last point, which leaves room for marks that would overlap."""
_SPARE_DECADES = 0.2
"""The vertical axis goes on by so much at each end, so that it always holds a round number."""


class _Point(NamedTuple):
    mark: str
    cost: float
    loss: float
    ink: str


class TradeOffChart(Drawing):
    """The losses have a logarithmic axis, below which one row stands for 0."""

    COMPONENT_CLASSES: ClassVar[set[str]] = INKS | {"ink--picked"}

    def __init__(self, pick: Callable[[int], object]) -> None:
        """`pick` takes the index of the row whose mark was clicked."""
        super().__init__()
        self._pick = pick
        self._rows: Sequence[Row] = ()
        self._cells: dict[tuple[int, int], str] = {}
        """By its place in the pane, each mark."""

    def show(self, repair: Repair, rows: Sequence[Row], current: Row, *, wants_size: bool) -> None:
        self._repair = repair
        self._rows = rows
        self._current = current
        float_ms = min(filter(None, (row.candidate.cost.reference_latency_ms for row in rows)), default=None)
        self._by_size = wants_size or float_ms is None
        if float_ms is None:
            self.entitle("loss against size, as latency is not measured")
        else:
            self.entitle("loss against size" if wants_size else "loss against latency")
        if not self._by_size and float_ms is not None and float_ms < LEAST_JUDGED_MS:
            self.caption(f"under {LEAST_JUDGED_MS} ms, latency is mostly overhead")
        else:
            self.caption(f"{_FLOAT_MARK} float · lower left is better")
        self.redraw()

    def _points(self) -> list[_Point]:
        """The float model, and each candidate that has both figures."""
        reference = self._repair.reference_cost
        points = [_Point(_FLOAT_MARK, reference.size_bytes if self._by_size else 1, 0, "limit")] if reference else []
        for mark, candidate in self._rows:
            cost = candidate.cost.size_bytes if self._by_size else candidate.cost.latency_ratio
            if cost and candidate.score:
                points.append(_Point(mark, cost, candidate.score.loss, "warning" if drawbacks(candidate) else "good"))
        return points

    def paint(self, canvas: Canvas) -> None:
        self._cells = {}
        if not self._rows:
            return None
        if canvas.height < 5 or canvas.width < GUTTER + 8:
            return centre(canvas, "Too small")
        points = self._points()
        panel = canvas[:-2]
        panel[:, GUTTER - 1 : GUTTER].rule(0, "│", "axis")
        rows = _loss_rows(panel, [point.loss for point in points])
        columns = self._cost_columns(canvas[-2:], [point.cost for point in points])
        panel.rule(columns[0], "┊", "axis")
        for point, x, y in zip(points, columns, rows, strict=True):
            nearest_first = sorted(range(GUTTER, canvas.width), key=lambda each: (abs(each - x), -each))
            place = next((each for each in nearest_first if (each, y) not in self._cells), x)
            self._cells[place, y] = point.mark
            canvas.write(place, y, point.mark, "picked" if point.mark == self._current.mark else point.ink)
            if point.mark == self._current.mark:
                canvas.write(x, panel.height, "┴", "strong")
                canvas.write(GUTTER - 1, y, "├", "strong")
        return None

    def _cost_columns(self, axis: Canvas, costs: Sequence[float]) -> list[int]:
        """Draw the horizontal axis, and return the column of each cost."""
        most = max(costs) * _MARGIN
        width = axis.width - GUTTER
        scale, unit = (1, "x") if not self._by_size else (1e6, " MB") if most > 1e6 else (1e3, " kB")

        def column_of(cost: float) -> int:
            return GUTTER + round(cost / most * (width - 1))

        labels = ticks(0, most / scale, width // 8)
        label_columns(axis, ((column_of(value * scale), label + unit) for value, label in labels))
        return list(map(column_of, costs))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        marks = [row.mark for row in self._rows]
        if offset is not None and (mark := self._cells.get((offset.x, offset.y))) in marks:
            self._pick(marks.index(mark))


def _loss_rows(panel: Canvas, losses: Sequence[float]) -> list[int]:
    """Label the vertical axis, and return the row of each loss. An infinite one is at the top."""
    powers = [math.log10(loss) for loss in losses if 0 < loss < math.inf] or [0]
    low = min(powers) - _SPARE_DECADES
    high = max(powers) + _SPARE_DECADES
    above_zero = panel[: -1 - panel.height // 8]

    def row_of(power: float) -> int:
        return int(above_zero.rows_of(np.array((power - low) / (high - low))))

    digits = (1, 2, 5) if above_zero.height > 6 * (high - low) or high - low < 1 else (1,)
    for decade, digit in product(range(math.floor(low), math.ceil(high)), digits):
        if low <= (power := decade + math.log10(digit)) <= high:
            label_row(panel, row_of(power), f"{10**power:.3g}")
    label_row(panel, panel.height - 1, "0")
    return [row_of(math.log10(loss)) if loss > 0 else panel.height - 1 for loss in losses]
