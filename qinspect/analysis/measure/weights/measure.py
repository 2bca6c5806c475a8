"""Measures one weight, in a pass over its rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import structs

from qinspect.analysis.measure.summaries import measurement_of
from qinspect.analysis.measure.weights.fit import FitMeter
from qinspect.analysis.measure.weights.histograms import coarser, full_limits, sampled_limits
from qinspect.analysis.measure.weights.sketch import weight_sketch
from qinspect.analysis.measure.weights.storage import storage_of
from qinspect.analysis.study.constants.rows import GridRows, Matrix, Rows
from qinspect.analysis.study.constants.samples import open_twin
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.measurements import Channels, Measurement, Source, noise
from qinspect.model.packed import RowReader
from qinspect.model.twins import TwinFit
from qinspect_kernels.blocks.rows import ROW, describe_rows
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics import CodeMeter, Meter, PairMeter

_ALREADY_ROUNDED_STEPS = 0.02
"""Rounding leaves an RMS error of 0.29 steps. Floats with less than this were rounded before they were stored."""
_NO_FLOAT_VALUES = "weight error is unknown without float values from a --reference that has them"


@np.errstate(all="ignore")
def measure_weight(weight: PairedWeight) -> Measurement:
    """The weight's figures: against its twin where that gives its error, and otherwise from the file alone."""
    if weight.open is None:
        return Measurement(gap=weight.gap)
    rows = weight.open()
    if not isinstance(rows, Rows):
        return _float_against_twin(weight, rows)
    row_figures = np.empty(rows.count, ROW) if weight.has_storage else None
    if weight.twins:
        measurement = _against_twin(weight, rows, row_figures)
    elif isinstance(rows, GridRows):
        measurement = _on_own_grid(rows, row_figures)
    else:
        measurement = _values_alone(rows, row_figures)
    if row_figures is not None:
        measurement = _with_storage(measurement, rows, row_figures)
    return structs.replace(measurement, gap=weight.gap or measurement.gap, twin=measurement.twin or _unmeasured(weight))


def _unmeasured(weight: PairedWeight) -> TwinFit | None:
    """The record of a twin that was set aside."""
    return None if weight.twin_name is None else TwinFit(name=weight.twin_name)


def _float_against_twin(weight: PairedWeight, rows: Matrix) -> Measurement:
    if not weight.twins:
        return Measurement(twin=_unmeasured(weight), gap=weight.gap)
    twin = open_twin(weight, rows)
    fit = FitMeter(weight, rows, twin)
    for piece in rows.pieces():
        fit.update(piece, twin(piece), rows.reals(piece))
    return Measurement(twin=fit.result())


def _against_twin(weight: PairedWeight, rows: Rows, row_figures: Array | None) -> Measurement:
    twin = open_twin(weight, rows)
    limits = full_limits(rows, twin) if isinstance(rows, GridRows) else sampled_limits(rows, twin)
    fit = FitMeter(weight, rows, twin)

    def read(piece: slice) -> tuple[Array, Array]:
        floats = np.ascontiguousarray(twin(piece))
        reals = rows.reals(piece)
        fit.update(piece, floats, reals)
        return floats, reals

    measurement = _one_pass(rows, partial(PairMeter, *limits), read, "reference", row_figures)
    measurement = structs.replace(measurement, twin=fit.result())
    return _with_sketch(measurement, rows, twin) if isinstance(rows, GridRows) else coarser(measurement)


def _on_own_grid(rows: GridRows, row_figures: Array | None) -> Measurement:
    """The error of rounding the floats that the file holds or, if it holds only codes, their figures."""
    if not rows.tensor.holds_codes:
        measurement = _one_pass(rows, Meter, lambda piece: (rows.stored(piece),), "file", row_figures)
        steps = measurement.local.rmse_steps if measurement.local else None
        if steps is None or steps >= _ALREADY_ROUNDED_STEPS:
            return measurement if rows.tensor.rescales else _with_sketch(measurement, rows, rows.stored)
    measurement = _one_pass(rows, CodeMeter, lambda piece: (rows.codes(piece),), "file", row_figures)
    return structs.replace(measurement, gap=_NO_FLOAT_VALUES)


def _values_alone(rows: Rows, row_figures: Array | None) -> Measurement:
    """The figures of the decoded values. With no grid to count on, they are metered against themselves."""

    def read(piece: slice) -> tuple[Array, Array]:
        reals = rows.reals(piece)
        return reals, reals

    whole = _one_pass(rows, partial(PairMeter, *sampled_limits(rows, None)), read, "file", row_figures)
    assert whole.histograms is not None
    histograms = structs.replace(whole.histograms, input=None, error=None)
    return coarser(Measurement(observed=whole.observed, histograms=histograms))


def _one_pass(
    rows: Rows,
    new_meter: Callable[..., Meter | CodeMeter | PairMeter],
    read: Callable[[slice], tuple[Array, ...]],
    source: Source,
    row_figures: Array | None,
) -> Measurement:
    """What a meter makes of all the pieces. Also fills in `row_figures`, with a ROW for each row.

    `read` gives the arrays that the meter takes. Two arrays are the float values and the real ones.
    """
    pieces = list(rows.pieces())
    # A meter expects the same channels in every update, so each of several pieces gets its own, to be merged.
    channels_by_piece = rows.channel_axis is not None and len(pieces) > 1
    whole_axis = None if rows.channel_axis is None or channels_by_piece else 0
    meter = new_meter(grid=rows.grid(slice(None)), channel_axis=whole_axis)
    channels = []

    def add(piece: slice) -> None:
        matrices = read(piece)
        arrays = [rows.unflatten(matrix) for matrix in matrices]
        grid = rows.grid(piece)
        if channels_by_piece:
            own_meter = new_meter(grid=grid, channel_axis=0)
            own_meter.update(*arrays, grid=grid)
            channels.append(measurement_of(own_meter.summary(), source, rows.channel_axis).channels)
            meter.merge(own_meter)  # type: ignore[arg-type]
        else:
            meter.update(*arrays, grid=grid)
        if row_figures is not None:
            floats, reals = matrices if len(matrices) == 2 else (rows.reals(piece),) * 2
            describe_rows(floats, reals, row_figures[piece])

    for piece in pieces:
        add(piece)  # its floats are freed before the next are read, which keeps them in the cache
    measurement = measurement_of(meter.summary(), source, rows.channel_axis)
    if channels_by_piece:
        measurement = structs.replace(measurement, channels=_joined([part for part in channels if part]))
    return structs.replace(measurement, sketch=measurement.sketch if _has_what_if(rows) else None)


def _joined(parts: list[Channels]) -> Channels:
    """The channels of all the pieces, in order."""
    names = [name for name, value in structs.asdict(parts[0]).items() if isinstance(value, np.ndarray)]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return structs.replace(parts[0], **arrays)


def _has_what_if(rows: Rows) -> bool:
    """Whether the weight needs a sketch. What-if and repair choose no ranges for blocks."""
    quantizer = rows.tensor.quantizer if isinstance(rows, GridRows) else None
    return quantizer is not None and quantizer.granularity != "block"


def _with_sketch(measurement: Measurement, rows: GridRows, floats: RowReader) -> Measurement:
    """The measurement with a sketch that knows the channels, in place of the meter's."""
    if measurement.channels is None or not _has_what_if(rows):
        return measurement
    values = rows.as_stored(floats(slice(None)))
    return structs.replace(measurement, sketch=weight_sketch(values, measurement.channels))


def _with_storage(measurement: Measurement, rows: Rows, row_figures: Array) -> Measurement:
    local = measurement.local
    observed = measurement.observed
    assert observed is not None
    rmse = observed.rms * noise(local.sqnr_db) ** 0.5 if local and local.source == "reference" else None
    storage, levels_used = storage_of(rows, row_figures, rmse)
    if not isinstance(rows, GridRows):  # the meter had no grid on which to count levels
        local = local and structs.replace(local, levels_used=levels_used)
        observed = structs.replace(observed, levels_used=levels_used)
    return structs.replace(measurement, local=local, observed=observed, storage=storage)
