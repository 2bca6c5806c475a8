"""What the HTML, PDF and PNG reports' plots have in common. Plots draw on plain Figures, without pyplot."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.ticker import FuncFormatter, MaxNLocator

from qinspect.wording import printable

INK, MUTED, RULE = "#1f2430", "#646c7c", "#e3e6ec"
BLUE, PALE_BLUE, VIOLET, TEAL, GREY = "#2563c9", "#a9c7f2", "#6d3fc4", "#0f8a7a", "#98a1b2"
SEVERITY_COLOURS = {"error": "#cf2536", "warning": "#c77700", "note": BLUE}
MANY_POINTS = 2000
"""More than this are drawn as pixels, since each would be an element of a vector file."""

_STYLE: Any = {
    "text.parse_math": False,  # a tensor's name may hold dollar signs
    "text.hinting": "no_hinting",  # so that a line is as wide in PNG as in PDF
    "font.size": 8,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "qinspect",
}


class Plot(NamedTuple):
    title: str
    guide: str
    """What good looks like."""
    draw: Callable[[Axes], None]
    height: float = 2.3
    """In inches, like the margins."""
    left: float = 0.68
    right: float = 0.3
    top: float = 0.44


@contextmanager
def report_style() -> Iterator[None]:
    """Our own look, whatever the user's matplotlibrc says."""
    defaults: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NaN and Inf are our subject
        yield


def place_plot(plot: Plot, figure: Figure, x: float, y: float, width: float) -> None:
    """Draw it with its top left corner `x` and `y` inches from the figure's. Fixed margins spare a layout pass."""
    page_width, page_height = figure.get_size_inches()
    bottom = 0.46
    axes = figure.add_axes(
        (
            (x + plot.left) / page_width,
            1 - (y + plot.height - bottom) / page_height,
            (width - plot.left - plot.right) / page_width,
            (plot.height - plot.top - bottom) / page_height,
        )
    )
    for axis, bins in zip(
        (axes.xaxis, axes.yaxis), (10, 7) if width > 5 else (4, 5) if width > 3 else (3, 4), strict=True
    ):
        axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10] if bins > 4 else [1, 2, 3, 4, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, position: short_number(value)))
    figure.text((x + 0.08) / page_width, 1 - (y + 0.06) / page_height, plot.title, va="top", size=9, weight="bold")
    plot.draw(axes)


def short_number(value: float) -> str:
    """The shorter of 0.0002 and 2e-4, unless the plain one is short enough."""
    plain, (digits, _, power) = f"{value:.4g}", f"{value:.3e}".partition("e")
    scientific = f"{float(digits):g}e{int(power)}"
    return plain if "e" not in plain and len(plain.lstrip("-")) <= max(5, len(scientific)) else scientific


def add_legend(axes: Axes) -> None:
    """Draw the legend in one row between the title and the data."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, borderaxespad=0, handlelength=1.2, columnspacing=1)


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, position: f"{value:.0f}"))


def drawable(text: str) -> str:
    """The text made printable, with the characters that matplotlib's fonts lack spelled out too."""
    text = printable(text)
    if text.isascii():
        return text
    return "".join(char if ord(char) in _glyphs() else char.encode("unicode_escape").decode() for char in text)


@cache
def _glyphs() -> set[int]:
    sans, mono = (get_font(findfont(family)).get_charmap() for family in ("DejaVu Sans", "DejaVu Sans Mono"))
    return sans.keys() & mono.keys()
