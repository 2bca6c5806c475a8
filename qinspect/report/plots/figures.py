"""Draws Charts with matplotlib, for the PDF and PNG reports. It draws on plain Figures, without pyplot."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from qinspect.report.plots.chart import Axis, Chart, Dots, Level, Limit, Mark, Steps, Tiles, fractions, ramp_colours
from qinspect.wording import printable

INK, MUTED, RULE = "#1f2430", "#646c7c", "#e3e6ec"
SEVERITY_COLOURS = {"error": "#cf2536", "warning": "#c77700", "note": "#2563c9"}
_INKS = SEVERITY_COLOURS | {
    "ink": INK, "muted": MUTED, "grey": "#dde1e8", "blue": "#2563c9", "pale": "#a9c7f2", "violet": "#7d55cf",
    "teal": "#2a9a8b", None: "none",
}  # fmt: skip
_MARKERS = {"circle": "o", "square": "s", "triangle": "^", "diamond": "D", "cross": "X"}
_MANY_POINTS = 2000
"""More than this are drawn as pixels, since each would be an element of a vector file."""
_DIGIT_INCHES = 0.072
"""The width of a character in a tick's label."""

_STYLE: Any = {
    "text.parse_math": False,  # a tensor's name may hold dollar signs
    "text.hinting": "no_hinting",  # so that a line is as wide in PNG as in PDF
    "font.size": 8,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#98a1b2",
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
}


@contextmanager
def report_style() -> Iterator[None]:
    """Our own look, whatever the user's matplotlibrc says."""
    defaults: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NaN and Inf are our subject
        yield


def place_plot(chart: Chart, figure: Figure, x: float, y: float, width: float) -> None:
    """Draw it with its top left corner `x` and `y` inches from the figure's. Fixed margins spare a layout pass."""
    page_width, page_height = figure.get_size_inches()
    y_labels = [drawable(text) for _, text in chart.y.ticks]
    left = max(0.68, 0.33 + _DIGIT_INCHES * max(map(len, y_labels), default=0))
    right = 0.95 if chart.key else 0.3
    top = 0.44
    bottom = 0.46
    axes = figure.add_axes(
        (
            (x + left) / page_width,
            1 - (y + chart.height - bottom) / page_height,
            (width - left - right) / page_width,
            (chart.height - top - bottom) / page_height,
        )
    )
    figure.text((x + 0.08) / page_width, 1 - (y + 0.06) / page_height, chart.title, va="top", size=9, weight="bold")
    for mark in chart.marks:
        _draw(mark, axes)
    x_ticks = _spaced_ticks(chart.x, width - left - right)
    axes.set_xticks([value for value, _ in x_ticks], [text for _, text in x_ticks])
    axes.set_yticks([value for value, _ in chart.y.ticks], y_labels)
    axes.set(xlim=(chart.x.low, chart.x.high), xlabel=chart.x.label)
    axes.set(ylim=(chart.y.low, chart.y.high), ylabel=drawable(chart.y.label))
    if axes.get_legend_handles_labels()[0]:
        spacing: dict[str, Any] = {"borderaxespad": 0, "handlelength": 1.2, "columnspacing": 1}
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, **spacing)
    if chart.key:
        _draw_key(chart.key, axes)


def _spaced_ticks(axis: Axis, inches: float) -> Sequence[tuple[float, str]]:
    """Every tick, or every second or third if their labels would otherwise touch."""
    places = inches * fractions([value for value, _ in axis.ticks], axis)
    gap = min((after - before for before, after in pairwise(places)), default=inches)
    widest = max((len(text) for _, text in axis.ticks), default=0)
    return axis.ticks[:: int(_DIGIT_INCHES * (widest + 0.5) // gap) + 1]


def _draw(mark: Mark, axes: Axes) -> None:
    match mark:
        case Steps():
            floor = 0 if mark.bottoms is None else np.repeat(mark.bottoms, 2)
            inks: dict[str, Any] = {"fc": _INKS[mark.fill], "ec": _INKS[mark.outline], "lw": 0.6, "label": mark.label}
            axes.fill_between(np.repeat(mark.edges, 2)[1:-1], floor, np.repeat(mark.tops, 2), **inks)
        case Dots():
            _draw_dots(mark, axes)
        case Tiles():
            corners = np.column_stack([mark.x, mark.y])[:, None] + np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2
            is_many = len(corners) > _MANY_POINTS
            colours = ramp_colours(mark.shades)
            axes.add_collection(
                PolyCollection(corners, fc=colours, ec="white", lw=0.4 * (not is_many), rasterized=is_many)
            )
            axes.grid(False)
        case Level():
            axes.axhline(mark.y, color=MUTED, lw=0.8, ls=(0, (4, 3)))
        case Limit():
            axes.axvline(mark.x, color=_INKS["error"], lw=0.9, ls=(0, (3, 2)), label=mark.label)
            axes.axvspan(mark.x, mark.beyond, color=_INKS["error"], alpha=0.07, lw=0)


def _draw_dots(dots: Dots, axes: Axes) -> None:
    size = 6.5 if dots.is_ring else 4.5 if len(dots.x) < 60 else 2.5
    style: dict[str, Any] = {"mfc": "white" if dots.shape == "cross" else "none"} if dots.is_ring else {"mew": 0}
    style |= {"color": _INKS[dots.ink], "ms": size, "lw": 1.2, "rasterized": len(dots.x) > _MANY_POINTS}
    axes.plot(dots.x, dots.y, _MARKERS[dots.shape] + "-" * dots.is_joined, label=dots.label, **style)


def _draw_key(key: Axis, axes: Axes) -> None:
    """Draw the colour ramp at the right, with its larger values at the top."""
    shades = np.linspace(0, 1, 64)
    bar = axes.inset_axes((1.02, 0, 0.02, 1))
    edges = np.linspace(key.low, key.high, shades.size + 1)
    bar.pcolormesh([0, 1], edges, shades[:, None], cmap=ListedColormap(ramp_colours(shades)), rasterized=True)
    bar.set_yticks([value for value, _ in key.ticks], [text for _, text in key.ticks])
    bar.set(xticks=[], ylabel=key.label, ylim=sorted((key.low, key.high)), frame_on=False)
    bar.yaxis.set(ticks_position="right", label_position="right")
    bar.grid(False)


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
