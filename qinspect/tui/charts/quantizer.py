"""Charts of a quantizer itself: its transfer curve, its channels, and the use of its codes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from qinspect.analysis.results.probe import channel_grids, transfer_curve
from qinspect.model.inspection import TensorResult
from qinspect.report.content.axes import HIGHEST_DB, finite_span, padded
from qinspect.report.content.guide import GUIDE
from qinspect.tui.charts.canvas import Canvas
from qinspect.tui.charts.chart import GUTTER, Chart, label_heights, label_row
from qinspect.wording import decibels, number, percent, span
from qinspect_kernels.number_types import Array


class TransferChart(Chart):
    guide = GUIDE["transfer"]
    unit = "input"

    def show(self, tensor: TensorResult, channel: int | None, keep_view: bool) -> None:
        curve = transfer_curve(tensor, channel, 8192)
        if curve is None:
            return self.show_nothing("It has no single range to draw: that varies by block, or with each run.")
        self._x, self._y = (values.astype(np.float64) for values in curve)
        if not np.isfinite(self._y).any():
            return self.show_nothing("Every input becomes NaN or Inf.")
        self.set_axis(padded(*finite_span(self._x), 0), keep_view=keep_view)

    def _at(self, x: Array) -> Array:
        return self._y[np.searchsorted(self._x, x).clip(0, self._x.size - 1)]

    def plot(self, canvas: Canvas) -> None:
        y = self._at(np.linspace(*self.view, self.columns * 2))
        low, high = padded(*finite_span(y), 0)
        canvas[:, GUTTER:].curve((y - low) / (high - low), "second")
        label_heights(canvas, low, high)

    def legend(self) -> str:
        return "output against input"

    def read_out(self, slot: int) -> str:
        x = self.edges[slot : slot + 2].mean()
        return f"{number(x)} becomes {number(float(self._at(x)))}"


class ChannelsChart(Chart):
    """Each channel's values against its limits and, below them, its SQNR."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "drill", "Channel", tooltip="Look into the channel under the cursor")
    ]
    guide = GUIDE["channels"]
    unit = "channel"
    counts_things = True

    @dataclass
    class Chosen(Message):
        channel: int

    def show(self, tensor: TensorResult, flagged: tuple[int, ...], keep_view: bool) -> None:
        seen = tensor.channels
        grid = channel_grids(tensor)
        limits = None if grid is None else grid.input_range
        count = seen.minimum.size if seen else limits[0].size if limits else 0
        if count < 2:
            return self.show_nothing("No figures by channel were measured, and the range is not per channel.")
        lined_up = seen is None or tensor.axis in (None, seen.axis)
        fits = limits is not None and lined_up and limits[0].size in (1, count)
        self._limits = [np.broadcast_to(limit, count) for limit in limits] if limits and fits else None
        self._seen = [seen.minimum.astype(np.float64), seen.maximum.astype(np.float64)] if seen else None
        self._sqnr_db = seen.sqnr_db if seen else None
        self._flagged = [channel for channel in flagged if channel < count]
        self.set_axis((0, count), keep_view=keep_view)

    def _extremes(self, pair: list[Array]) -> tuple[Array, Array]:
        """The lowest and the highest value in each slot."""
        return self.reduce(np.fmin, pair[0]), self.reduce(np.fmax, pair[1])

    def plot(self, canvas: Canvas) -> None:
        slots = self.slot_of_column
        columns = np.arange(self.columns)
        ends_a_slot = np.diff(slots, append=-1).astype(bool)
        has_room_for_gaps = self.columns >= 2 * (slots[-1] + 1)
        gaps = np.where(ends_a_slot & has_room_for_gaps, np.nan, 0)  # adding NaN leaves a column blank
        if self._sqnr_db is not None and canvas.height >= 7:
            rows = canvas.height // 3
            canvas, foot = canvas[:-rows], canvas[-rows:]
            worst = np.minimum(self.reduce(np.fmin, self._sqnr_db), HIGHEST_DB)
            top = max(finite_span(worst)[1], 1.0)
            foot[:, GUTTER:].bars(np.nan_to_num(np.clip(worst / top, 0.01, 1)[slots] + gaps), "second")
            label_row(foot, 0, f"{'≥' if top == HIGHEST_DB else ''}{top:.0f} dB")
            foot.write(0, rows - 1, "SQNR".rjust(GUTTER - 1), "second")
        pairs = [self._extremes(pair) for pair in (self._seen, self._limits) if pair]
        low, high = padded(*finite_span(*(end for pair in pairs for end in pair)), 0)
        shares = [[(end[slots] - low) / (high - low) + gaps for end in pair] for pair in pairs]
        area = canvas[:, GUTTER:]
        area.spans(shares[0][0], shares[0][1], "first")
        for end, limit in zip(*shares, strict=True) if len(shares) > 1 else ():
            meet = area.rows_of(end) == area.rows_of(limit)  # there, a mark would hide a short bar
            area.marks(columns, np.where(meet, np.nan, limit), "━", "limit")
        label_heights(canvas, low, high)

    def decorate_axis(self, axis: Canvas) -> None:
        for channel in self._flagged:
            if (column := self.column_of(channel)) is not None:
                axis.write(column, 0, "✖", "error")

    def legend(self) -> str:
        marks = "█ values · ━ range" if self._seen and self._limits else "█ values" if self._seen else "█ range"
        return f"{marks} · ✖ finding" if self._flagged else marks

    def _worst_in(self, first: int, end: int) -> int:
        if flagged := [channel for channel in self._flagged if first <= channel < end]:
            return flagged[0]
        low, high = self._seen or self._limits or []
        harm = high - low if self._sqnr_db is None else -self._sqnr_db
        return first + int(harm[first:end].argmax())

    def first_slot(self) -> int:
        edges = self.edges
        return int(np.searchsorted(edges, self._worst_in(edges[0], edges[-1]), "right") - 1)

    def read_out(self, slot: int) -> str:
        channel = self._worst_in(*self.edges[slot : slot + 2])
        low, high = self._seen or self._limits or []
        error = "" if self._sqnr_db is None else f" {decibels(self._sqnr_db[channel])}"
        return f"channel {channel} {span(low[channel], high[channel])}{error}"

    def action_drill(self) -> None:
        self.action_step(0)
        if self.slot is not None:
            self.post_message(self.Chosen(self._worst_in(*self.edges[self.slot : self.slot + 2])))

    def on_click(self, event: events.Click) -> None:
        if event.chain > 1:
            self.action_drill()


class CodesChart(Chart):
    """How often a weight uses each code, from the lowest value to the highest."""

    guide = GUIDE["storage"]
    counts_things = True

    def show(self, tensor: TensorResult, keep_view: bool) -> None:
        storage = tensor.storage
        if storage is None or not storage.code_shares:
            self.entitle("")
            return self.show_nothing("This tensor's codes were not counted.")
        self._shares = np.array(storage.code_shares)
        self.unit = "code" if self._shares.size >= tensor.levels else "group"
        self.entitle(f"entropy {number(storage.code_entropy_bits)}")
        self.set_axis((0, self._shares.size), keep_view=keep_view)

    def plot(self, canvas: Canvas) -> None:
        shares = self.reduce(np.fmax, self._shares)
        canvas[:, GUTTER:].bars(np.nan_to_num(shares / shares.max())[self.slot_of_column], "second")
        label_row(canvas, 0, percent(shares.max()))

    def legend(self) -> str:
        return "share of the weights"

    def read_out(self, slot: int) -> str:
        index = self.edges[slot]
        return f"{self.unit} {index}: {percent(self._shares[index])}"
