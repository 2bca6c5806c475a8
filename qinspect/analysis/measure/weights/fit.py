"""Finds the rows of a constant that are further from its twin's than its own rounding explains."""

from math import inf, log2, log10

import numpy as np

from qinspect.analysis.measure.weights.changes import change_of
from qinspect.analysis.study.constants.rows import GridRows, Matrix, PackedWeightRows
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.packed import RowReader
from qinspect.model.twins import Mismatch, TwinFit
from qinspect_kernels.number_types import Array

_CLOSE = 0.01
"""A row whose squared error is under this share of its own square, which is 20 dB, is never far."""
_MARGIN = 3
"""Rounding to the nearest level leaves 1/12 of a squared step. AdaRound and GPTQ leave up to about 3 times that."""
_TREND_SHARE = 1 / 3
"""A gain or an offset that makes up this share of a row's error is no such method's work, and gets half the margin."""
_FEWEST_FOR_A_TREND = 128
_SMALL_ROW = 0.01
"""An error under this share of an average row's square is harmless, however small its own row is."""
_SMALLEST_ERROR = 1e-8
"""A squared error that stays harmless where the whole twin is tiny, as an epsilon is."""
_INPUT_MEAN = 0.4
"""The mean of a unit normal after a ReLU. Such inputs add up an offset in a row, however small it is in each value."""
_MASK = -1e4
"""A twin's value under this is a mask. Models soften masks on purpose, so that they fit their number type."""
_MOST_ROWS_NAMED = 64
_KEPT_VALUES = 1 << 18


class FitMeter:
    """Takes a constant and its twin a run of rows at a time, in order."""

    def __init__(self, weight: PairedWeight, rows: Matrix, twin: RowReader) -> None:
        self._weight = weight
        self._rows = rows
        self._twin = twin
        self._signal = np.zeros(rows.count)
        self._noise = np.zeros(rows.count)
        self._rounding = np.zeros(rows.count)
        """The squared error that the quantizer explains. It is worked out only for rows that are not close."""
        self._far_harm = np.zeros(rows.count)
        """The harm of the rows that the quantizer does not explain."""

    def update(self, piece: slice, floats: Array, reals: Array) -> None:
        signal = np.vecdot(floats, floats)
        if self._weight.is_packed:  # the three products need no copy, and are exact enough at 8 bits
            noise = np.abs(signal - 2 * np.vecdot(floats, reals) + np.vecdot(reals, reals))
            harm = noise
        else:
            errors = reals - floats
            noise = _squares(errors)
            harm = _harm(errors, noise)
        self._signal[piece] = signal
        self._noise[piece] = noise
        suspects = np.flatnonzero(~(harm <= self._surely_close() * signal) | ~np.isfinite(signal))
        if not suspects.size:
            return
        places = piece.start + suspects
        floats, reals = _without_masks(floats, reals)
        x = floats[suspects].astype(np.float64)
        errors = reals[suspects] - x
        self._signal[places] = signal = _squares(x)
        self._noise[places] = noise = _squares(errors)
        rounding, inside = _quantized_as_the_model(self._rows, piece, suspects, floats)
        self._rounding[places] = rounding + _squares(inside - x)
        harm = np.nan_to_num(_harm(errors, noise), nan=inf, posinf=inf)
        is_explained = (harm <= _CLOSE * signal) | _is_rounding(inside, reals[suspects] - inside, rounding)
        self._far_harm[places] = np.where(is_explained, 0, harm)

    def _surely_close(self) -> float:
        """A share of a row's square that its quantizer explains, without looking at the row."""
        if not isinstance(self._rows, PackedWeightRows):
            return _CLOSE
        return max(_CLOSE, 2.0 ** (2 - 2 * log2(max(self._rows.levels, 4))))

    def result(self) -> TwinFit:
        signal = np.nan_to_num(self._signal, posinf=0)
        noise = np.nan_to_num(self._noise, nan=inf, posinf=inf)
        harmless = max(_SMALL_ROW * signal.mean(), _SMALLEST_ERROR * self._rows.columns)
        far = np.flatnonzero(self._far_harm > harmless)
        weight = self._weight
        return TwinFit(
            name=weight.twin_name or "",
            rows=self._rows.count,
            sqnr_db=_decibels(signal.sum(), noise.sum()),
            row_norm=float(np.sqrt(signal.mean())),
            rescaled=weight.row_factors is not None or weight.column_factors is not None,
            mismatch=self._mismatch(far, signal[far], noise[far]) if far.size else None,
        )

    def _mismatch(self, far: Array, signal: Array, noise: Array) -> Mismatch:
        rounding = self._rounding[far].sum()
        values = far.size * self._rows.columns
        kept = far[:: values // _KEPT_VALUES + 1]
        change, amount = change_of(self._weight, self._rows, self._twin, kept, rounding / values)
        return Mismatch(
            count=far.size,
            rows=tuple(far[np.argsort(-noise, kind="stable")[:_MOST_ROWS_NAMED]].tolist()),
            sqnr_db=_decibels(signal.sum(), noise.sum()),
            rounding_sqnr_db=_decibels(signal.sum(), rounding),
            rmse=float(np.sqrt(noise.sum() / values)),
            change=change,
            amount=amount,
        )


def _squares(matrix: Array) -> Array:
    return np.vecdot(matrix, matrix)


def _harm(errors: Array, noise: Array) -> Array:
    """Each row's squared error or, if that is more, what the sum of its errors does to the layer's result."""
    return np.maximum(noise, _INPUT_MEAN**2 * np.square(np.einsum("ij->i", errors)))


def _decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return inf
    return 10 * log10(signal / noise) if signal / noise > 0 else -inf


def _without_masks(floats: Array, reals: Array) -> tuple[Array, Array]:
    """Both with 0 where the twin has a mask and the model a negative value, or where the twin is not finite."""
    skipped = ((floats <= _MASK) & (reals < 0)) | ~np.isfinite(floats)
    return (np.where(skipped, 0, floats), np.where(skipped, 0, reals)) if skipped.any() else (floats, reals)


def _is_rounding(values: Array, errors: Array, rounding: Array) -> Array:
    """Whether each row's errors can come from rounding, of which `rounding` is the usual squared error."""
    error = _squares(errors)
    if errors.shape[1] < _FEWEST_FOR_A_TREND:
        return error <= _MARGIN * rounding
    trend = np.square(np.vecdot(values, errors)) / _squares(values) + np.square(errors.sum(axis=1)) / errors.shape[1]
    return error <= np.where(trend > _TREND_SHARE * error, _MARGIN / 2, _MARGIN) * rounding


def _quantized_as_the_model(rows: Matrix, piece: slice, chosen: Array, floats: Array) -> tuple[Array, Array]:
    """For some of a piece's rows of the twin: the squared error that rounding leaves, and the values after clipping."""
    x = floats[chosen].astype(np.float64)
    if isinstance(rows, GridRows):
        low, high, step = (part[chosen] for part in _grid_of_each_value(rows, piece, floats))
        x = np.clip(x, np.fmin(low, high), np.fmax(low, high))
    elif isinstance(rows, PackedWeightRows):
        step = _packed_steps(rows, piece, x, floats)
    else:
        return np.zeros(len(x)), x
    rounding = np.nan_to_num(np.square(step, dtype=np.float64) / 12, posinf=0)
    return np.broadcast_to(rounding, x.shape).sum(axis=1), x


def _grid_of_each_value(rows: GridRows, piece: slice, floats: Array) -> tuple[Array, Array, Array]:
    """The lowest level, the highest and the step between levels, each as [rows, columns] or [rows, 1]."""
    grid = rows.grid(piece)
    shape = rows.unflatten(floats).shape

    def spread(parameter: Array) -> Array:
        if grid.block is not None and parameter.ndim:
            axis, size = grid.block
            parameter = parameter.take(np.arange(shape[axis]) // size, axis)
        if parameter.shape[1:] == (1,) * (len(shape) - 1) or not parameter.ndim:
            return np.broadcast_to(parameter.reshape(-1, 1), (len(floats), 1))
        return np.broadcast_to(parameter, shape).reshape(floats.shape)

    low, high = (np.asarray(end, np.float64) for end in grid.output_range)
    step = np.abs(high - low) / max(grid.levels - 1, 1)
    if grid.levels <= 256:  # a step far wider than the twin needs is no excuse, but a sign of a damaged scale
        step = np.minimum(step, 4 * np.abs(floats).max())
    return spread(low), spread(high), spread(step)


def _packed_steps(rows: PackedWeightRows, piece: slice, x: Array, floats: Array) -> Array:
    """The step of a symmetric quantizer with the weight's levels and blocks, fitted to the twin's rows `x`."""
    blocks = rows.scales(slice(piece.start, piece.start + 1)).shape[-1]
    size = -(-rows.columns // blocks)
    factors = rows.column_factors.clip(np.finfo(np.float32).tiny)
    peaks = np.maximum.reduceat(np.abs(x) / factors, np.arange(0, rows.columns, size), axis=1)
    if rows.granularity == "tensor":
        peaks = np.maximum(peaks, (np.abs(floats) / factors.astype(np.float64)).max())
    return (2 * peaks / max(rows.levels - 1, 2)).repeat(size, axis=1)[:, : rows.columns] * factors
