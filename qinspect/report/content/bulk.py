"""The close-up of a tensor whose range is set by a sentinel or by outliers, for every face that plots it."""

from __future__ import annotations

from msgspec import structs

from qinspect.model.inspection import TensorResult
from qinspect.model.measurements import Histograms
from qinspect.report.content.axes import extent
from qinspect.wording import counted, percent, span
from qinspect_kernels.histogram import Histogram

BULK_TITLE = "Close-up"


def bulk_histograms(tensor: TensorResult) -> Histograms | None:
    """The input and the output where most real values lie, with no range. None if the whole axis shows them well."""
    whole = tensor.histograms
    if whole is None or whole.bulk is None:
        return None
    close = whole.bulk.histogram
    output = whole.output and _levels_reached(whole.output, *extent(close))
    return structs.replace(whole, range=None, input=close, output=output, error=None, bulk=None)


def _levels_reached(output: Histogram, low: float, high: float) -> Histogram | None:
    """The used bins of the output from the one nearest to `low` to the one nearest to `high`."""
    used = output.counts.nonzero()[0]
    if not used.size:
        return None
    centres = output.edges[used] / 2 + output.edges[used + 1] / 2
    first, last = (used[abs(centres - end).argmin()] for end in (low, high))
    return Histogram(output.edges[first : last + 2], output.counts[first : last + 1])


def bulk_sentence(tensor: TensorResult) -> str:
    """Where most of the real values lie, and how many levels they get. Empty for a tensor with no close-up."""
    close = bulk_histograms(tensor)
    if close is None or close.input is None or tensor.histograms is None or tensor.histograms.bulk is None:
        return ""
    bulk = tensor.histograms.bulk
    where = span(*extent(close.input))
    if bulk.sentinels:
        text = f"{percent(bulk.sentinels)} of the values are sentinels that set the range. Most others lie in {where}"
    else:
        text = f"Outliers stretch the axis: {percent(bulk.share)} of the values lie in {where}"
    output = close.output
    if output is None or (output.edges[1:] != output.edges[:-1])[output.counts > 0].any():  # bins of several levels
        return f"{text}."
    levels = int((output.counts > 0).sum())
    fate = "all become one number" if levels == 1 else f"get {counted(levels, 'level')} of {tensor.levels:,}"
    return f"{text}, and {fate}."
