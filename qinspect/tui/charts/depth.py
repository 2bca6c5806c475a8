"""Error along the model's depth: what each quantizer adds, against the distance from the float model."""

from typing import ClassVar

import numpy as np
from textual import events
from textual.binding import Binding, BindingType

from qinspect.model.findings import SEVERITIES
from qinspect.model.inspection import TensorResult
from qinspect.report.content.axes import HIGHEST_DB, LOWEST_DB, finite_span
from qinspect.report.content.guide import GUIDE
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import GUTTER, Chart, label_heights, label_row
from qinspect.tui.inks import MARKS
from qinspect.tui.pane import Jump
from qinspect.tui.shown import Shown
from qinspect.wording import decibels, printable


class DepthChart(Chart):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "jump", "Open", tooltip="Open the tensor under the cursor")
    ]
    unit = "depth"
    counts_things = True

    def show(self, shown: Shown) -> None:
        self._shown = shown
        self._compared = not np.isnan(shown.accumulated_db).all()
        if np.isnan(shown.local_db).all() and not self._compared:
            return self.show_nothing("No error has been measured. Add inputs or a float reference with ctrl+o.")
        self.guide = f"{GUIDE['sqnr']} {GUIDE['accumulated' if self._compared else 'local']}"
        if shown.inspection.is_checkpoint:
            self.guide = GUIDE["weight_sqnr"]
        self.set_axis((0, len(shown.by_depth)), keep_view=True)

    @property
    def tensor(self) -> TensorResult | None:
        return None if self.slot is None else self._worst_in(self.slot)

    def _worst_in(self, slot: int) -> TensorResult:
        first, end = self.edges[slot : slot + 2]
        shown = self._shown
        return shown.by_depth[first + np.lexsort((shown.local_db[first:end], shown.severities[first:end]))[0]]

    def plot(self, canvas: Canvas) -> None:
        local, accumulated = (
            np.clip(self.reduce(np.fmin, values), LOWEST_DB, HIGHEST_DB)
            for values in (self._shown.local_db, self._shown.accumulated_db)
        )
        low, high = finite_span(local, accumulated, (0, 40))
        local, accumulated = (np.clip((values - low) / (high - low), 0, 1) for values in (local, accumulated))
        area = canvas[:, GUTTER:]
        self.join_slots(area, accumulated, "second")
        area.marks(self.middle_columns(), local, "●", "first")
        label_heights(canvas, low, high, " dB")
        if high == HIGHEST_DB:
            label_row(canvas, 0, f"≥{high:.0f} dB")
        if low == LOWEST_DB:
            label_row(canvas, canvas.height - 1, f"≤{low:.0f} dB")

    def labels(self) -> list[tuple[float, str]]:
        first, end = map(int, self.view)
        if (room := self.columns // (end - first) - 2) < 9:
            return super().labels()
        shown = self._shown
        return [(depth, shown.names.fit(printable(shown.by_depth[depth].name), room)) for depth in range(first, end)]

    def decorate_axis(self, axis: Canvas) -> None:
        for column, index in zip(self.middle_columns(), self.reduce(np.minimum, self._shown.severities), strict=True):
            if index < SEVERITIES.index("note"):
                axis.write(column, 0, MARKS[SEVERITIES[index]], SEVERITIES[index])

    def legend(self) -> str:
        return f"● local SQNR{' · ⠒⠒ accumulated SQNR' if self._compared else ''} · ✖ error · ▲ warning"

    def first_slot(self) -> int:
        return int(np.lexsort([self.reduce(np.fmin, v) for v in (self._shown.local_db, self._shown.severities)])[0])

    def read_out(self, slot: int) -> str:
        tensor = self._worst_in(slot)
        local, accumulated = (
            decibels(error.sqnr_db if error else None) for error in (tensor.local, tensor.accumulated)
        )
        return f"{printable(tensor.name)} · local {local} · accumulated {accumulated}"

    def action_jump(self) -> None:
        self.action_step(0)
        if self.tensor:
            self.post_message(Jump(self.tensor.name))

    def on_click(self, event: events.Click) -> None:
        if event.chain > 1:
            self.action_jump()
