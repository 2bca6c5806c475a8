"""Charts of how far a device's tensors are from what the model computes."""

from __future__ import annotations

import numpy as np

from qinspect.model.device import DeviceDifference
from qinspect.model.inspection import Inspection
from qinspect.report.content.device import DeviceRow, bin_labels, device_rows
from qinspect.report.content.guide import GUIDE
from qinspect.report.plots.chart import Axis, Chart, Dots, Ink, Mark, Numbers, Shape, Steps, Tiles
from qinspect.report.plots.scales import count_axis, count_heights, index_axis
from qinspect.wording import counted, percent
from qinspect_kernels.number_types import Array

_RAREST_EXPONENT = -5
"""A bin that holds less than this power of ten of a tensor's values gets the faintest colour."""
_KINDS: tuple[tuple[str, tuple[str, ...], Ink, Shape], ...] = (
    ("within rounding", ("exact", "rounding"), "blue", "circle"),
    ("not its own fault", ("inherited", "cpu"), "warning", "square"),
    ("wrong", ("wrong",), "error", "diamond"),
)


def device_plots(inspection: Inspection) -> list[Chart]:
    rows = device_rows(inspection)
    if not any(row.found.max_steps for row in rows):
        return []
    positions = index_axis("compared tensor, in the order of computing", 0, len(rows) - 1)
    return [_along_the_model(rows, positions), _histograms(rows, positions)]


def difference_plots(found: DeviceDifference | None) -> list[Chart]:
    """The histogram of one tensor's differences, if it has any."""
    if found is None or not found.max_steps:
        return []
    heights = count_heights(found.histogram.counts)
    x = _bin_axis("device − model, in steps", bin_labels(found.histogram), 2)
    bars = Steps(np.arange(heights.size + 1) - 0.5, heights, "violet")
    return [Chart("Difference on the device", GUIDE["device_steps"], x, count_axis(heights), [bars])]


def _heights(steps: Numbers) -> Array:
    return np.log2(1 + np.asarray(steps, np.float64))


def _along_the_model(rows: list[DeviceRow], positions: Axis) -> Chart:
    allowed = [row.found.allowed_steps for row in rows]
    marks: list[Mark] = [Steps(np.arange(len(rows) + 1) - 0.5, _heights(allowed), "grey", label="rounding explains")]
    for label, verdicts, ink, shape in _KINDS:
        if places := [index for index, row in enumerate(rows) if row.found.verdict in verdicts]:
            steps = [rows[index].found.max_steps for index in places]
            names = [rows[index].name for index in places]
            notes = [f"{label}: up to {counted(each, 'step')}" for each in steps]
            marks.append(Dots(places, _heights(steps), ink, label, shape, tensors=names, notes=notes))
    top = 1.5 * max(*allowed, *(row.found.max_steps for row in rows))
    ticks = [(float(_heights([tick])[0]), str(tick)) for tick in (0, *(4**power for power in range(9))) if tick <= top]
    y = Axis("largest difference, steps", -0.3, float(_heights([top])[0]), ticks)
    return Chart("Steps of difference along the model", GUIDE["device"], positions, y, marks)


def _histograms(rows: list[DeviceRow], positions: Axis) -> Chart:
    """Each column is one tensor's histogram. They are all centred on 0, and have the same bins as far as they reach."""
    widest = max((row.found.histogram for row in rows), key=lambda histogram: histogram.counts.size)
    labels = bin_labels(widest)
    histograms = [row.found.histogram.counts for row in rows]
    counts = np.array([np.pad(each, (len(labels) - each.size) // 2) for each in histograms])
    columns, bins = np.nonzero(counts)
    shares = counts[columns, bins] / counts.sum(1)[columns]
    notes = [f"{percent(share)} of its values, at {labels[at]}" for share, at in zip(shares, bins, strict=True)]
    shades = np.minimum(np.log10(shares) / _RAREST_EXPONENT, 1)
    tiles = Tiles(columns, bins, shades, [rows[column].name for column in columns], notes)
    key = Axis("share of the values", 0, _RAREST_EXPONENT, [(0, "100%"), (-2, "1%"), (-4, "0.01%")])
    y = _bin_axis("device − model, steps", labels, 3)
    return Chart("Each tensor's differences", GUIDE["device_map"], positions, y, [tiles], 2.6, key)


def _bin_axis(label: str, labels: list[str], ticks_each_side: int) -> Axis:
    middle = len(labels) // 2
    sides = range(-ticks_each_side, ticks_each_side + 1)
    places = sorted({middle + round(middle * side / ticks_each_side) for side in sides})
    return Axis(label, -0.5, len(labels) - 0.5, [(place, labels[place]) for place in places])
