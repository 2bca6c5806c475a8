"""How far a weight's histograms reach, and how many bins they keep."""

import numpy as np
from msgspec import structs

from qinspect.analysis.study.constants.rows import GridRows, Rows
from qinspect.model.measurements import Measurement
from qinspect.model.packed import RowReader
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics.pairs import SAMPLE_MARGIN, largest_finite, limits_around, pair_limits

_COARSE_BINS = 128
_SAMPLED_ERRORS = 4096


def sampled_limits(rows: Rows, twin: RowReader | None) -> tuple[float, float]:
    """The limits of the values' and the errors' even bins, from a few rows, so that a checkpoint is read only once."""
    reals = rows.reals(rows.sample)
    floats = reals if twin is None else twin(rows.sample)
    return pair_limits(_bulk_limit(floats), _bulk_limit(reals - floats))


def full_limits(rows: GridRows, twin: RowReader) -> tuple[float, float]:
    """The limits of the values' and the errors' even bins. The first takes in every value, so that clipping shows."""
    at_rows, at_columns, reals = rows.spread_values(_SAMPLED_ERRORS)
    largest_value = 0.0
    largest_error = 0.0
    for piece in rows.pieces():
        floats = twin(piece)
        inside = (piece.start <= at_rows) & (at_rows < piece.stop)
        errors = reals[inside] - floats[at_rows[inside] - piece.start, at_columns[inside]]
        largest_value = max(largest_value, largest_finite(floats))
        largest_error = max(largest_error, largest_finite(errors))
    return limits_around(largest_value, largest_error)


def _bulk_limit(values: Array) -> float:
    """A magnitude beyond 99.9% of the values, which a lone outlier does not move."""
    sizes = np.abs(values.ravel()[:: values.size // 8192 | 1])
    sizes = sizes[sizes < np.inf]
    rank = sizes.size - 1 - sizes.size // 1000
    return SAMPLE_MARGIN * float(np.partition(sizes, rank)[rank] or sizes.max()) if sizes.size else 0.0


def coarser(measurement: Measurement) -> Measurement:
    """The measurement with fewer bins in its histograms, since a checkpoint has thousands of weights."""
    old = measurement.histograms
    assert old is not None
    new = structs.replace(old, input=_joined(old.input), output=_joined(old.output), error=_joined(old.error))
    return structs.replace(measurement, histograms=new)


def _joined(histogram: Histogram | None) -> Histogram | None:
    """The histogram with neighbouring bins joined. The wide bins at the ends and those of no width stay apart."""
    if histogram is None:
        return None
    edges = histogram.edges
    counts = histogram.counts
    starts = np.zeros(len(edges), bool)
    starts[1 :: -(-len(counts) // _COARSE_BINS)] = True
    starts[[0, -2, -1]] = True
    exact = np.flatnonzero(edges[1:] == edges[:-1])
    starts[exact] = True
    starts[exact + 1] = True
    return Histogram(edges[starts], np.add.reduceat(counts, np.flatnonzero(starts[:-1])))
