"""A language model's residual stream, block by block: its error above, and its largest outlier below."""

from collections.abc import Sequence

import numpy as np

from qinspect.report.content.axes import finite_span, padded
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.language import BlockRow, outliers_text
from qinspect.report.plots.scales import bounded_db
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import GUTTER, RowsChart, label_heights, label_row

_LEAST_ROWS_FOR_BOTH = 7


class StreamChart(RowsChart):
    unit = "block"

    def show(self, rows: Sequence[BlockRow], current: int) -> None:
        self._rows = rows
        self._is_compared = any(row.sqnr_db is not None for row in rows)
        figures = np.array([row.sqnr_db for row in rows], float)
        self._sqnr_db = bounded_db(figures)
        ratios = np.array([row.found.outliers[0].ratio if row.found.outliers else 1 for row in rows])
        self._ratios = np.where(np.isfinite(ratios), ratios, 1)
        self.guide = GUIDE["stream" if self._is_compared else "outliers"]
        self.set_rows(len(rows), current)
        if not self._is_compared and self._ratios.max() == 1:
            self.show_nothing("There is no outlier channel, and no reference to compare the stream with.")

    def plot(self, canvas: Canvas) -> None:
        if not self._is_compared:
            return self._plot_outliers(canvas)
        if self._ratios.max() > 1 and canvas.height >= _LEAST_ROWS_FOR_BOTH:
            foot = canvas.height // 3
            self._plot_outliers(canvas[-foot:])
            canvas = canvas[: -foot - 1]
        figures = self.reduce(np.minimum, self._sqnr_db)
        low, high = padded(*finite_span(figures), 0.1, 0.05)
        shares = (figures - low) / (high - low)
        area = canvas[:, GUTTER:]
        self.join_slots(area, shares, "first")
        area.marks(self.middle_columns(), shares, "●", "first")
        label_heights(canvas, low, high, " dB")

    def _plot_outliers(self, canvas: Canvas) -> None:
        ratios = self.reduce(np.maximum, self._ratios)
        canvas[:, GUTTER:].bars((np.log(ratios) / np.log(self._ratios.max()))[self.slot_of_column], "second")
        label_row(canvas, 0, f"{self._ratios.max():,.0f}×", "second")

    def worst_row(self, slot: int) -> int:
        first, end = self.edges[slot : slot + 2]
        return int(first + self._sqnr_db[first:end].argmin())

    def read_out(self, slot: int) -> str:
        row = self._rows[self.worst_row(slot)]
        error = "" if row.sqnr_db is None else f" · ● {row.sqnr_db:.1f} dB"
        return f"block {row.name}{error} · ▆ outliers: {outliers_text(row.found) or 'none'}"
