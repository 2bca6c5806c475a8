"""A chart as plain data, on two linear axes. A logarithmic axis holds logarithms, and its ticks say what they mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from qinspect_kernels.number_types import Array

Ink = Literal["ink", "muted", "grey", "blue", "pale", "violet", "teal", "warning", "error"]
"""A colour's name. Paper and each of the page's themes have their own shade of it."""
Shape = Literal["circle", "square", "triangle", "diamond", "cross"]
Numbers = Sequence[float] | Array

_RAMP = np.array([(84, 36, 138), (56, 96, 164), (28, 148, 140), (112, 200, 98), (246, 226, 72)])
"""From dark violet to yellow, with a lightness that rises evenly, so that it also reads in grey."""


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    """The value at the right or the top. It is less than `low` on an axis that runs downwards."""
    ticks: Sequence[tuple[float, str]]


class Steps(NamedTuple):
    """Bars that touch, such as a histogram's. There is one more edge than there are bars."""

    edges: Numbers
    tops: Numbers
    fill: Ink | None
    outline: Ink | None = None
    label: str = ""
    bottoms: Numbers | None = None
    """None stands for zeros."""


class Dots(NamedTuple):
    x: Numbers
    y: Numbers
    ink: Ink
    label: str = ""
    shape: Shape = "circle"
    is_joined: bool = False
    """A line runs through them. It breaks at a NaN."""
    is_ring: bool = False
    """They are hollow, and large enough to lie around other dots."""
    tensors: Sequence[str] = ()
    notes: Sequence[str] = ()
    """What each dot stands for in words, as `tensors` names the tensor that it leads to. Either may be empty."""


class Tiles(NamedTuple):
    """Rectangles of one size, by their centres, as in a heat map."""

    x: Numbers
    y: Numbers
    shades: Numbers
    """Each one's place on the colour ramp, from 0 to 1."""
    tensors: Sequence[str]
    notes: Sequence[str]


class Level(NamedTuple):
    """A dashed line across the chart, at a value of y."""

    y: float


class Limit(NamedTuple):
    """A dashed line at a value of x. What lies between it and `beyond` is shaded."""

    x: float
    beyond: float
    label: str = ""


Mark = Steps | Dots | Tiles | Level | Limit


class Chart(NamedTuple):
    title: str
    guide: str
    """How to read it, and what good looks like."""
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    height: float = 2.3
    """In inches."""
    key: Axis | None = None
    """What the colour ramp means, from its dark end to its light one."""


def ramp_colours(shades: Numbers) -> list[str]:
    """The colour, as `#rrggbb`, at each of these places from 0 to 1 on the ramp."""
    stops = np.linspace(0, 1, len(_RAMP))
    red, green, blue = (np.interp(shades, stops, part).astype(int) for part in _RAMP.T)
    return [f"#{colour:06x}" for colour in red << 16 | green << 8 | blue]


def fractions(values: Numbers | float, axis: Axis) -> Array:
    """Where the values lie on the axis: 0 at its start, and 1 at its end."""
    return (np.asarray(values, np.float64) - axis.low) / (axis.high - axis.low)
