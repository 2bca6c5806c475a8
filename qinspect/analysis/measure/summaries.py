"""Turns the kernels' summaries into measurements."""

from __future__ import annotations

from math import isfinite
from typing import TYPE_CHECKING

from qinspect.analysis.measure.bulk import bulk_of
from qinspect.model.measurements import Accumulated, Channels, Histograms, Local, Measurement, Observed, Source

if TYPE_CHECKING:
    from qinspect_kernels.statistics import Summary


def measurement_of(summary: Summary, source: Source, channel_axis: int | None = -1) -> Measurement:
    """The measurement that holds a meter's summary. It has no `local` if the meter saw only codes."""
    local = accumulated = channels = None
    if summary.error is not None or summary.clipped is not None:
        steps = summary.rmse_steps
        local = Local(
            source=source,
            sqnr_db=summary.sqnr_db,
            clipped=summary.clipped,
            zeroed=summary.zeroed,
            levels_used=summary.levels_used,
            rmse_steps=steps if steps is not None and isfinite(steps) else None,  # an empty range has no steps
            mean_error=summary.mean_error,
            max_error=summary.max_error,
            clipping_share=summary.clipping_share,
            rectified=summary.rectified,
        )
    if summary.accumulated_sqnr_db is not None and summary.cosine is not None:
        accumulated = Accumulated(summary.accumulated_sqnr_db, summary.cosine)
    if channel_axis is not None and summary.channel_minimum is not None and summary.channel_maximum is not None:
        channels = Channels(
            axis=channel_axis,
            minimum=summary.channel_minimum,
            maximum=summary.channel_maximum,
            sqnr_db=summary.channel_sqnr_db,
            clipped=summary.channel_clipped,
        )
    observed = Observed(
        count=summary.count,
        minimum=summary.minimum,
        maximum=summary.maximum,
        rms=summary.rms,
        nan=summary.nan,
        inf=summary.inf,
        levels_used=summary.levels_used,
        non_finite_out=summary.non_finite_out,
    )
    histograms = Histograms(
        source=source,
        unit=summary.unit,
        range=summary.range,
        input=summary.input,
        output=summary.output,
        error=summary.error,
        error_unit=summary.error_unit,
        bulk=bulk_of(summary.sketch) if summary.sketch and summary.input and summary.unit == "real" else None,
    )
    return Measurement(
        local=local,
        observed=observed,
        accumulated=accumulated,
        histograms=histograms,
        channels=channels,
        sketch=summary.sketch,
    )
