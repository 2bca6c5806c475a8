"""A language model's weights as a grid: a column for each layer and a row for each projection."""

from typing import ClassVar

import numpy as np
from textual import events
from textual.binding import Binding, BindingType

from qinspect.model.inspection import TensorResult
from qinspect.report.content.axes import finite_span
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.heat_map import HeatMap
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import Drawing
from qinspect.tui.inks import MARKS, Cell, shorten
from qinspect.tui.pane import Jump
from qinspect.wording import number, printable

_SHADES = "░░▒▒▓█"
"""From best to worst, where there is no colour. The scale is relative, so the colour is one hue, and not an alarm's."""


class HeatMapChart(Drawing):
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"ink--heat-{shade}" for shade in range(len(_SHADES))} | {"ink--picked"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "move(-1, 0)", "Layer", show=False, tooltip="Previous layer"),
        Binding("right", "move(1, 0)", "Move", key_display="←↑↓→", tooltip="Next layer"),
        Binding("up,k", "move(0, -1)", "Projection", show=False, tooltip="Previous projection"),
        Binding("down,j", "move(0, 1)", "Projection", show=False, tooltip="Next projection"),
        Binding("enter", "jump", "Open", tooltip="Open the tensor under the cursor"),
    ]
    guide = GUIDE["heat_map"]
    _map: HeatMap | None = None
    _cursor = 0, 0
    _cells: dict[tuple[int, int], tuple[int, int]]
    """For each character of the grid, its layer's and projection's index."""

    def show(self, heat_map: HeatMap) -> None:
        if self._map is None or (self._map.layers, self._map.projections) != (heat_map.layers, heat_map.projections):
            cells = heat_map.cells
            layer, projection = min(cells, key=lambda at: (cells[at][1].severity != "error", cells[at][0]))
            self._cursor = heat_map.layers.index(layer), heat_map.projections.index(projection)
        self._map = heat_map
        self._cells = {}
        self.entitle(heat_map.metric)
        self.action_move(0, 0)

    def _cell(self, x: int, y: int) -> tuple[float, TensorResult] | None:
        assert self._map is not None
        return self._map.cells.get((self._map.layers[x], self._map.projections[y]))

    @property
    def tensor(self) -> TensorResult | None:
        cell = self._map and self._cell(*self._cursor)
        return cell[1] if cell else None

    def on_resize(self) -> None:
        self.action_move(0, 0)

    def action_move(self, right: int, down: int) -> None:
        if self._map is None:
            return
        x, y = self._cursor
        self._cursor = x, y = (x + right) % len(self._map.layers), (y + down) % len(self._map.projections)
        cell = self._cell(x, y)
        self.caption(f"{printable(cell[1].name)} · {cell[1].dtype} · {number(cell[0])}" if cell else "no such tensor")
        self.redraw()

    def action_jump(self) -> None:
        if self.tensor:
            self.post_message(Jump(self.tensor.name))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset in self._cells:
            self._cursor = self._cells[offset]
            self.action_move(0, 0)
            if event.chain > 1:
                self.action_jump()

    def paint(self, canvas: Canvas) -> None:
        canvas = self.above_guide(canvas)
        if self._map is None or canvas.height < 5 or canvas.width < 30:
            return
        layers = self._map.layers
        projections = self._map.projections
        low, high = finite_span(np.array([value for value, _ in self._map.cells.values()]))
        low = min(low, high - abs(high) / 10 - 1e-9)  # or an even map's noise would fill the scale
        names = list(map(printable, projections))
        left = min(max(*map(len, names), len("layer")) + 2, canvas.width // 3)
        width = int(np.clip((canvas.width - left) // len(layers), 1, 11))
        height = int(np.clip((canvas.height - 3) // len(projections), 1, 6))
        xs = _page(len(layers), (canvas.width - left) // width, self._cursor[0])
        ys = _page(len(projections), (canvas.height - 3) // height, self._cursor[1])
        self._cells = {}
        for row, y in enumerate(ys):
            top = 1 + row * height
            chosen = y == self._cursor[1]
            name = shorten(names[y], left - 2).rjust(left - 2) + ("›" if chosen else "")
            canvas.write(0, top + max(height - 2, 0) // 2, name, "strong" if chosen else "muted")
            for column, x in enumerate(xs):
                start = left + column * width
                area = canvas[top : top + height - (height > 2), start : start + width - (width > 2)]
                self._paint_cell(area, self._cell(x, y), (low, high), (x, y) == self._cursor)
                self._cells |= {(start + i, top + j): (x, y) for i in range(width) for j in range(height)}
        canvas.write(0, 0, "layer".rjust(left - 2), "muted")
        for x in self._cursor[0], *xs:
            label = str(layers[x])
            start = left + (x - xs[0]) * width
            if canvas.is_free(start, 0, len(label)) and (
                width > len(str(layers[-1])) or x % 5 == 0 or x == self._cursor[0]
            ):
                canvas.write(start, 0, label, "strong" if x == self._cursor[0] else "muted")
        self._paint_scale(canvas[2 + len(ys) * height :], low, high, len(xs) * len(ys) < len(layers) * len(projections))

    def _shade(self, shade: int) -> Cell:
        return (_SHADES[shade], "") if self.app.no_color else (" ", f"heat-{shade}")

    def _paint_cell(
        self, area: Canvas, cell: tuple[float, TensorResult] | None, scale: tuple[float, float], chosen: bool
    ) -> None:
        text = "·"
        ink = "muted"
        if cell is not None:
            (value, tensor), (low, high) = cell, scale
            badness = np.nan_to_num((high - value) / (high - low), nan=1)
            area.chars[:], ink = self._shade(int(np.clip(badness * len(_SHADES), 0, len(_SHADES) - 1)))
            area.inks[:] = ink
            text = MARKS[tensor.severity].strip() + (f"{value:.3g}" if area.width >= 4 else "")
            ink = tensor.severity or ink
        if chosen:
            text = (text or "◆").center(area.width)
            ink = "picked"
        area.write((area.width - len(text)) // 2, (area.height - 1) // 2, text, ink)

    def _paint_scale(self, canvas: Canvas, low: float, high: float, more: bool) -> None:
        parts = [
            (f"better {number(high)} ", "muted"),
            *(self._shade(shade) for shade in np.arange(len(_SHADES)).repeat(3).tolist()),
        ]
        parts.append((f" {number(low)} worse · ✖ error · ▲ warning{' · move for more' if more else ''}", "muted"))
        x = 0
        for text, ink in parts:
            canvas.write(x, 0, text, ink)
            x += len(text)


def _page(count: int, room: int, cursor: int) -> range:
    """As many indices as there is room for, with the cursor among them."""
    first = max(min(cursor // room * room, count - room), 0)
    return range(first, min(first + room, count))
