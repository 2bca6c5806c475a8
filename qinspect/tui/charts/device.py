"""How far a device's tensors are from what the model computes: along the model, and within one tensor."""

from collections.abc import Sequence

import numpy as np

from qinspect.model.device import DeviceDifference
from qinspect.report.content.device import DeviceRow, bin_labels
from qinspect.report.content.guide import GUIDE
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import GUTTER, Chart, RowsChart, label_row
from qinspect.tui.inks import MARKS
from qinspect.wording import counted, percent, printable


class StepsChart(RowsChart):
    """Each tensor's largest difference, on a log scale."""

    unit = "tensor"
    guide = "Ideally: no point above the line, which is what rounding explains."

    def show(self, rows: Sequence[DeviceRow], current: int) -> None:
        self._rows = rows
        self._steps = np.array([row.found.max_steps for row in rows])
        self._allowed = np.array([row.found.allowed_steps for row in rows])
        self._is_wrong = np.array([row.found.verdict == "wrong" for row in rows])
        self.set_rows(len(rows), current)

    def plot(self, canvas: Canvas) -> None:
        top = np.log2(1 + max(self._steps.max(), self._allowed.max(), 4))
        steps, allowed = (np.log2(1 + self.reduce(np.maximum, each)) / top for each in (self._steps, self._allowed))
        is_wrong = self.reduce(np.logical_or, self._is_wrong)
        area = canvas[:, GUTTER:]
        columns = self.middle_columns()
        area.marks(np.arange(self.columns), allowed[self.slot_of_column], "╌", "muted")
        area.marks(columns[~is_wrong], steps[~is_wrong], "●", "first")
        area.marks(columns[is_wrong], steps[is_wrong], MARKS["error"], "error")
        for tick in reversed((0, *(4**power for power in range(9)))):
            if (share := np.log2(1 + tick) / top) <= 1:
                label_row(canvas, int(canvas.rows_of(np.array(share))), f"{tick:,}")

    def worst_row(self, slot: int) -> int:
        first, end = self.edges[slot : slot + 2]
        return int(first + np.lexsort((-self._steps[first:end], ~self._is_wrong[first:end]))[0])

    def read_out(self, slot: int) -> str:
        row = self._rows[self.worst_row(slot)]
        return f"{printable(row.name)} · up to {counted(row.found.max_steps, 'step')}"


class DifferencesChart(Chart):
    """One tensor's histogram of the device's values less the model's, on a log scale."""

    unit = "steps"
    counts_things = True
    guide = GUIDE["device_steps"]

    def show(self, found: DeviceDifference) -> None:
        self._counts = found.histogram.counts
        self._labels = bin_labels(found.histogram)
        self.set_axis((0, len(self._counts)), keep_view=False)

    def plot(self, canvas: Canvas) -> None:
        top = np.log10(1 + self._counts.sum())
        heights = np.log10(1 + self.reduce(np.add, self._counts)) / top
        canvas[:, GUTTER:].bars(heights[self.slot_of_column], "second")
        for share in (0.0001, 0.01, 1):
            if (count := share * self._counts.sum()) >= 1:
                label_row(canvas, int(canvas.rows_of(np.log10(1 + count) / top)), f"{100 * share:g}%")

    def labels(self) -> list[tuple[float, str]]:
        """0 comes first and then the ends, as a label is left out if it would touch an earlier one."""
        middle = len(self._labels) // 2
        return sorted(enumerate(self._labels), key=lambda each: (each[0] != middle, -abs(each[0] - middle)))

    def legend(self) -> str:
        return "device − model · log scale"

    def read_out(self, slot: int) -> str:
        first, end = self.edges[slot : slot + 2]
        return f"{self._labels[first]} steps · {percent(self._counts[first:end].sum() / self._counts.sum())}"
