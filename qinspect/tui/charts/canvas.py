"""A grid of characters with an ink each, and the marks that charts are made of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import floor, log10

import numpy as np
from rich.cells import cell_len

from qinspect.report.plots.scales import round_step, round_values
from qinspect.tui.inks import Cell
from qinspect_kernels.number_types import Array

_EIGHTHS = np.array(list(" ▁▂▃▄▅▆▇█"))
_BRAILLE_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]], np.uint32)
_BRAILLE_BLANK = 0x2800


@dataclass(frozen=True)
class Canvas:
    """Slices share their cells with the whole, as NumPy's do."""

    chars: Array
    inks: Array

    @classmethod
    def blank(cls, width: int, height: int) -> Canvas:
        return cls(np.full((height, width), " "), np.full((height, width), "", object))

    def __getitem__(self, area: slice | tuple[slice, slice]) -> Canvas:
        return Canvas(self.chars[area], self.inks[area])

    @property
    def width(self) -> int:
        return self.chars.shape[1]

    @property
    def height(self) -> int:
        return self.chars.shape[0]

    def write(self, x: int, y: int, text: str, ink: str = "") -> None:
        """Write as much as fits. A character that is not one cell wide would shift the row, so it shows as "?"."""
        x = max(x, 0)
        text = text[: max(self.width - x, 0)]
        self.chars[y, x : x + len(text)] = [char if cell_len(char) == 1 else "?" for char in text]
        self.inks[y, x : x + len(text)] = ink

    def is_free(self, x: int, y: int, length: int) -> bool:
        return 0 <= x <= self.width - length and bool((self.chars[y, max(x - 1, 0) : x + length + 1] == " ").all())

    def bars(self, shares: Array, inks: Array | str) -> None:
        """A bar for each column, as a share of the height. Any share above zero leaves a mark."""
        eighths = np.ceil(shares * self.height * 8).astype(int)
        self.chars[:] = _EIGHTHS[np.clip(eighths - 8 * np.arange(self.height)[::-1, None], 0, 8)]
        self.inks[:] = inks

    def rows_of(self, shares: Array, dots: int = 1) -> Array:
        """The row, counted from the top, at each share of the height."""
        return np.rint((1 - np.clip(shares, 0, 1)) * (self.height * dots - 1)).astype(int)

    def spans(self, lows: Array, highs: Array, ink: str) -> None:
        """A floating bar for each column, between two shares of the height, in half cells."""
        known = ~np.isnan(lows + highs)
        halves = np.arange(self.height * 2)[:, None]
        lit = (
            known & (halves >= self.rows_of(np.nan_to_num(highs), 2)) & (halves <= self.rows_of(np.nan_to_num(lows), 2))
        )
        self.chars[:] = np.array(list(" ▀▄█"))[lit[::2] + 2 * lit[1::2]]
        self.inks[:] = ink

    def marks(self, columns: Array, shares: Array, char: str, ink: str) -> None:
        known = ~np.isnan(shares)
        cells = self.rows_of(shares[known]), columns[known]
        self.chars[cells] = char
        self.inks[cells] = ink

    def curve(self, shares: Array, ink: str) -> None:
        """A line of braille dots through two shares of the height for each column. NaN leaves a gap."""
        known = ~np.isnan(shares)
        rows = self.rows_of(np.nan_to_num(shares), 4)
        before = np.where(np.r_[False, known[:-1]], np.roll(rows, 1), rows)
        before += np.sign(rows - before)
        dots = np.arange(self.height * 4)[:, None]
        lit = known & (dots >= np.minimum(rows, before)) & (dots <= np.maximum(rows, before))
        codes = (lit.reshape(self.height, 4, self.width, 2) * _BRAILLE_DOTS[:, None]).sum((1, 3), np.uint32)
        drawn = codes > 0
        self.chars[drawn] = (codes[drawn] + _BRAILLE_BLANK).view("U1")
        self.inks[drawn] = ink

    def rule(self, x: int, char: str, ink: str) -> None:
        """A vertical line behind what is already there."""
        free = self.chars[:, x] == " "
        self.chars[free, x] = char
        self.inks[free, x] = ink

    def lines(self) -> Iterator[list[Cell]]:
        """Each row, as runs of one ink."""
        for chars, inks in zip(self.chars.tolist(), self.inks.tolist(), strict=True):
            text = "".join(chars)
            start = 0
            runs = []
            for ink, run in groupby(inks):
                end = start + len(list(run))
                runs.append((text[start:end], ink))
                start = end
            yield runs


def ticks(low: float, high: float, most: int, least_step: float = 0.0) -> list[tuple[float, str]]:
    """Round numbers in [low, high] with their labels, which have just the digits that tell them apart."""
    most = max(most, 1)
    step = round_step(max((high - low) / most, least_step))
    digits = max(floor(log10(max(abs(low), abs(high), step))) - floor(log10(step)) + 1, 5)
    values = round_values(low, high, most, least_step)
    return [
        (value, f"{value:.{digits}g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")) for value in values
    ]
