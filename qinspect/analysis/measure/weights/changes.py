"""Says what happened to a constant's far rows, where their values show it."""

from collections.abc import Iterator

import numpy as np

from qinspect.analysis.study.constants.rows import GridRows, Matrix
from qinspect.analysis.study.constants.samples import LEAST_COSINE, Sample, gains, has_the_rows_of
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.packed import RowReader
from qinspect.model.twins import Change
from qinspect_kernels.number_types import Array

_FEWEST_VALUES = 4
"""A factor or an offset can be fitted to fewer values than this by chance."""
_MOST_LEFT = 0.66
"""A change explains an error if it leaves at most this share of it, and no more than rounding may."""
_SAME_COSINE = 0.9
_MOST_ROWS_READ = 256
_MOST_VALUES_READ = 1 << 24
_FLOAT_NOISE = 1e-5
"""The squared relative error of bfloat16."""


def change_of(
    weight: PairedWeight, rows: Matrix, twin: RowReader, far: Array, rounding: float
) -> tuple[Change | None, float | None]:
    """The change and its amount. `far` lists rows, and `rounding` is a value's squared error from rounding."""
    if rows.columns == 1:
        x, y = (read(slice(None))[far].astype(np.float64) for read in (twin, rows.reals))
    else:
        far = far[:: far.size // _MOST_ROWS_READ + 1]
        pieces = [slice(row, row + 1) for row in far]
        x, y = (np.concatenate([read(piece) for piece in pieces]).astype(np.float64) for read in (twin, rows.reals))
    if not np.isfinite(y).all():
        return "not finite", None
    if not y.any():
        return "zeroed", None
    if x.size < _FEWEST_VALUES or not np.isfinite(x).all():
        return None, None
    if y.min() == y.max() and x.min() != x.max():
        return "constant", float(y.flat[0])
    return _arithmetic(x, y, rounding) or (_rearranged(weight, rows, twin, far, Sample(x, y), rounding), None)


def _arithmetic(x: Array, y: Array, rounding: float) -> tuple[Change, float | None] | None:
    """The factor or the offset that takes the twin's rows to the model's, if one does."""
    error = np.square(y - x).mean()

    def explains(fitted: Array, gain: Array | float = 1.0) -> bool:
        expected = min(rounding, x.var() / 4) * np.mean(np.square(gain))
        allowed = 3 * expected + _FLOAT_NOISE * np.square(y).mean()
        return bool(np.square(y - fitted).mean() <= min(allowed, _MOST_LEFT * min(error, np.square(y).mean())))

    gain = float(gains(x.reshape(1, -1), y.reshape(1, -1))[0])
    if explains(gain * x, gain):
        return ("sign flipped", None) if abs(gain + 1) < 0.05 else ("scaled", gain)
    offset = float((y - x).mean())
    if explains(x + offset):
        return "shifted", offset
    if x.shape[1] >= _FEWEST_VALUES:
        by_row = gains(x, y)[:, None]
        if explains(by_row * x, by_row):
            return "scaled", None
        if explains(x + (y - x).mean(axis=1, keepdims=True)):
            return "shifted", None
    return None


def _rearranged(
    weight: PairedWeight, rows: Matrix, twin: RowReader, far: Array, sample: Sample, rounding: float
) -> Change | None:
    """The order in which the model holds the twin's values, or "unrelated"."""
    if sample.cosine >= _SAME_COSINE and rows.columns > 1:
        return None
    if rows.count * rows.columns <= _MOST_VALUES_READ:
        floats = twin(slice(None))
        if rows.columns >= _FEWEST_VALUES:
            for change, arranged in _orders(weight, rows, floats):
                if Sample(arranged[far], sample.reals).cosine > _SAME_COSINE:
                    return change
            if has_the_rows_of(floats, sample.reals):
                return "rows shuffled"
        gaps = np.sort(floats, axis=None) - np.sort(rows.reals(slice(None)), axis=None)
        if np.square(gaps).max() <= 12 * rounding + _FLOAT_NOISE * floats.var() < floats.var() / 100:
            return "shuffled"
    whole = Sample(*((matrix - matrix.mean()).reshape(1, -1) for matrix in (sample.floats, sample.reals)))
    return "unrelated" if sample.floats.size > 32 and whole.cosine < LEAST_COSINE else None


def _orders(weight: PairedWeight, rows: Matrix, floats: Array) -> Iterator[tuple[Change, Array]]:
    """The twin as each known mistake would have arranged it."""
    heads = weight.rotary_heads
    if heads and rows.count % (2 * heads) == 0:
        yield "not interleaved", floats.reshape(heads, -1, 2, rows.columns).swapaxes(1, 2).reshape(floats.shape)
        yield "interleaved", floats.reshape(heads, 2, -1, rows.columns).swapaxes(1, 2).reshape(floats.shape)
    yield "transposed", floats.T.reshape(floats.shape)
    if isinstance(rows, GridRows):
        yield "transposed", floats.reshape(floats.shape[::-1]).T
