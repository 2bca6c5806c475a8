"""A Chart as the page's script takes it: with whole numbers for places, so that it needs to know nothing of values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from qinspect.report.plots.chart import (
    Axis,
    Chart,
    Dots,
    Level,
    Limit,
    Mark,
    Numbers,
    Steps,
    Tiles,
    fractions,
    ramp_colours,
)
from qinspect.wording import printable

_WIDTH, _HEIGHT = 2000, 400
"""The places across a chart and up it. There are about two for each pixel of the largest chart."""


def chart_data(chart: Chart, cards: Mapping[str, int]) -> dict[str, Any]:
    """The chart in types that JSON has. `cards` gives the number of each tensor's card."""
    return {
        "title": chart.title,
        "guide": printable(chart.guide),
        "inches": chart.height,
        "x": _axis(chart.x, _WIDTH),
        "y": _axis(chart.y, _HEIGHT),
        "marks": [_mark(mark, chart, cards) for mark in chart.marks],
        "key": chart.key and _key(chart.key),
    }


def _places(values: Numbers, axis: Axis, size: int) -> list[int]:
    """Where the values lie on the axis, from 0 to `size`. A NaN gives -1, which is not drawn."""
    places = np.rint(size * fractions(values, axis))
    return np.fmax(places.clip(0, size), -1).astype(int).tolist()


def _axis(axis: Axis, size: int) -> dict[str, Any]:
    ticks = [(round(size * (value - axis.low) / (axis.high - axis.low)), printable(text)) for value, text in axis.ticks]
    return {"label": printable(axis.label), "size": size, "ticks": ticks}


def _key(key: Axis) -> dict[str, Any]:
    """The colour key with its values rising to the right, and with places in per cent."""
    rising = key._replace(low=min(key.low, key.high), high=max(key.low, key.high))
    return _axis(rising, 100) | {"colours": ramp_colours(fractions(np.linspace(rising.low, rising.high, 5), key))}


def _mark(mark: Mark, chart: Chart, cards: Mapping[str, int]) -> dict[str, Any]:
    def across(values: Numbers) -> list[int]:
        return _places(values, chart.x, _WIDTH)

    def up(values: Numbers) -> list[int]:
        return _places(values, chart.y, _HEIGHT)

    def points(mark: Dots | Tiles) -> dict[str, Any]:
        return {
            "x": across(mark.x),
            "y": up(mark.y),
            "cards": [cards[name] for name in mark.tensors],
            "notes": mark.notes,
        }

    match mark:
        case Steps(edges, tops, fill, outline, label, bottoms):
            sides = {"x": across(edges), "tops": up(tops), "bottoms": None if bottoms is None else up(bottoms)}
            return {"kind": "steps", "fill": fill, "outline": outline, "label": label, **sides}
        case Dots(ink=ink, label=label, shape=shape):
            look = {"ink": ink, "shape": shape, "isJoined": mark.is_joined, "isRing": mark.is_ring}
            return {"kind": "dots", "label": label, **look, **points(mark)}
        case Tiles(shades=shades):
            size = {
                "width": _WIDTH / abs(chart.x.high - chart.x.low),
                "height": _HEIGHT / abs(chart.y.high - chart.y.low),
            }
            return {"kind": "tiles", "colours": ramp_colours(shades), **size, **points(mark)}
        case Level(y):
            return {"kind": "level", "y": up([y])}
        case Limit(x, beyond, label):
            return {"kind": "limit", "label": label, "x": across([x, beyond])}
