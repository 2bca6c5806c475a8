"""A language model's weights as a grid: a column for each layer and a row for each projection."""

from typing import ClassVar, NamedTuple

import numpy as np
from textual import events
from textual.binding import Binding, BindingType

from qinspect.model.inspection import TensorResult
from qinspect.report.content.axes import finite_span
from qinspect.report.content.heat_map import HeatMap
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import Drawing
from qinspect.tui.inks import MARKS, Cell, shorten
from qinspect.tui.pane import Jump
from qinspect.wording import number, percent, printable

_SHADES = "░░▒▒▓█"
"""From best to worst, where there is no colour. The scale is relative, so the colour is one hue, and not an alarm's."""


class _Scale(NamedTuple):
    """The values at the two ends of the shades."""

    best: float
    worst: float
    holds_shares: bool

    @classmethod
    def of(cls, heat_map: HeatMap) -> "_Scale":
        low, high = finite_span(np.array([value for value, _ in heat_map.cells.values()]))
        if heat_map.holds_shares:
            return cls(0, high or 1, True)
        return cls(high, min(low, high - abs(high) / 10 - 1e-9), False)  # or an even map's noise would fill the scale

    def badness(self, value: float) -> float:
        """From 0 to 1. Shares go by their square root, or one large share would leave the rest one shade."""
        part = (value - self.best) / (self.worst - self.best)
        return np.sqrt(part) if self.holds_shares else part

    def at_end(self, value: float) -> str:
        return percent(value) if self.holds_shares else number(value)

    def in_cell(self, value: float) -> str:
        """The value in about four characters."""
        return f"{value:.{0 if value >= 0.0995 else 1}%}" if self.holds_shares else f"{value:.3g}"


class HeatMapChart(Drawing):
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"ink--heat-{shade}" for shade in range(len(_SHADES))} | {"ink--picked"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "move(-1, 0)", "Layer", show=False, tooltip="Previous layer"),
        Binding("right", "move(1, 0)", "Move", key_display="←↑↓→", tooltip="Next layer"),
        Binding("up,k", "move(0, -1)", "Projection", show=False, tooltip="Previous projection"),
        Binding("down,j", "move(0, 1)", "Projection", show=False, tooltip="Next projection"),
        Binding("enter", "jump", "Open", tooltip="Open the tensor under the cursor"),
    ]
    _map: HeatMap | None = None
    _cursor = 0, 0
    _cells: dict[tuple[int, int], tuple[int, int]]
    """For each character of the grid, its layer's and projection's index."""

    def show(self, heat_map: HeatMap) -> None:
        if self._map is None or (self._map.layers, self._map.projections) != (heat_map.layers, heat_map.projections):
            cells = heat_map.cells
            sign = -1 if heat_map.holds_shares else 1
            layer, projection = min(cells, key=lambda at: (cells[at][1].severity != "error", sign * cells[at][0]))
            self._cursor = heat_map.layers.index(layer), heat_map.projections.index(projection)
        self._map = heat_map
        self.guide = printable(heat_map.guide)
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
        if cell := self._cell(x, y):
            value, tensor = cell
            self.caption(printable(f"{tensor.name} · {tensor.dtype} · {self._map.describe(value)}"))
        else:
            self.caption("no such tensor")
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
        scale = _Scale.of(self._map)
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
                self._paint_cell(area, self._cell(x, y), scale, (x, y) == self._cursor)
                self._cells |= {(start + i, top + j): (x, y) for i in range(width) for j in range(height)}
        canvas.write(0, 0, "layer".rjust(left - 2), "muted")
        for x in self._cursor[0], *xs:
            label = str(layers[x])
            start = left + (x - xs[0]) * width
            if canvas.is_free(start, 0, len(label)) and (
                width > len(str(layers[-1])) or x % 5 == 0 or x == self._cursor[0]
            ):
                canvas.write(start, 0, label, "strong" if x == self._cursor[0] else "muted")
        self._paint_scale(canvas[2 + len(ys) * height :], scale, len(xs) * len(ys) < len(layers) * len(projections))

    def _shade(self, shade: int) -> Cell:
        return (_SHADES[shade], "") if self.app.no_color else (" ", f"heat-{shade}")

    def _paint_cell(self, area: Canvas, cell: tuple[float, TensorResult] | None, scale: _Scale, chosen: bool) -> None:
        text = "·"
        ink = "muted"
        if cell is not None:
            value, tensor = cell
            badness = np.nan_to_num(scale.badness(value), nan=1)
            area.chars[:], ink = self._shade(int(np.clip(badness * len(_SHADES), 0, len(_SHADES) - 1)))
            area.inks[:] = ink
            text = MARKS[tensor.severity].strip() + (scale.in_cell(value) if area.width >= 4 else "")
            ink = tensor.severity or ink
        if chosen:
            text = (text or "◆").center(area.width)
            ink = "picked"
        area.write((area.width - len(text)) // 2, (area.height - 1) // 2, text, ink)

    def _paint_scale(self, canvas: Canvas, scale: _Scale, more: bool) -> None:
        parts = [
            (f"better {scale.at_end(scale.best)} ", "muted"),
            *(self._shade(shade) for shade in np.arange(len(_SHADES)).repeat(3).tolist()),
        ]
        parts.append(
            (f" {scale.at_end(scale.worst)} worse · ✖ error · ▲ warning{' · move for more' if more else ''}", "muted")
        )
        x = 0
        for text, ink in parts:
            canvas.write(x, 0, text, ink)
            x += len(text)


def _page(count: int, room: int, cursor: int) -> range:
    """As many indices as there is room for, with the cursor among them."""
    first = max(min(cursor // room * room, count - room), 0)
    return range(first, min(first + room, count))
