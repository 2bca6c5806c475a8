"""Figures for each column or class of an output, since the large and the common ones hide the others in any total."""

from __future__ import annotations

import numpy as np

from qinspect_kernels.formulas import sqnr_db
from qinspect_kernels.number_types import Array

_FEWEST_ROWS = 16
"""With fewer, a column's spread or a class's share is mostly chance."""
_MOST_SEPARATE = 32
"""Up to so many columns, each is taken to mean something of its own. More are features, which count together."""
_CONSTANT = 1e-4
"""A column whose spread is under this share of its size is a constant, and is held against that size."""
_SILENT = 1e-6
"""A column under this share of the largest one's size holds only float32 noise."""
_SURE = np.log(0.6)
MOST_CLASSES = 1024


class ColumnSums:
    """Sums for each column, over any number of batches. They are dropped if the number of columns changes."""

    def __init__(self) -> None:
        self.sums: Array | None = None
        self._usable = True

    def add(self, sums: Array | None) -> None:
        """Add a batch's sums, which are [figures, columns]."""
        if sums is None or not self._usable:
            return
        self._usable = self.sums is None or self.sums.shape == sums.shape
        self.sums = None if not self._usable else sums if self.sums is None else self.sums + sums


def variation_sums(got: Array, expected: Array) -> Array:
    """For each column of [rows, columns]: the rows, the reference's sum and sum of squares, and the squared error."""
    error = got - expected
    squares = (np.einsum("ij,ij->j", x, x, dtype=np.float64) for x in (expected, error))
    return np.stack([np.full(got.shape[1], len(got)), expected.sum(0, np.float64), *squares])


def variation_sqnr_db(sums: Array, *, separately: bool) -> tuple[float, str] | None:
    """The error against how much the reference varies from row to row, and a phrase for where that is worst.

    At 0 dB the model is no better than always giving the mean.
    """
    rows, total, squares, error = sums
    if rows[0] < _FEWEST_ROWS:
        return None
    variation = squares - total**2 / rows
    signal = np.where(variation > _CONSTANT**2 * squares, variation, squares)
    if not separately or not 1 < len(rows) <= _MOST_SEPARATE:
        return float(sqnr_db(signal.sum(), error.sum())), "its variation from sample to sample"
    by_column = np.where(squares > _SILENT**2 * squares.max(), sqnr_db(signal, error), np.inf)
    column = int(by_column.argmin())
    return float(by_column[column]), f"the variation of its column {column}"


def recall_sums(got: Array, expected: Array) -> Array:
    """For each class of [rows, classes] log-probabilities: the reference's picks, the sure ones, and the lost ones.

    A pick is sure if either model is sure of its answer. A change of which neither is sure is a tie, and loses nothing.
    """
    picks = expected.argmax(1)
    is_sure = np.maximum(expected.max(1), got.max(1)) > _SURE
    is_lost = is_sure & (got.argmax(1) != picks)
    return np.stack([np.bincount(chosen, minlength=got.shape[1]) for chosen in (picks, picks[is_sure], picks[is_lost])])


def weakest_class(sums: Array) -> tuple[int, float] | None:
    """The class of which the model finds the smallest share, and that share.

    It is a share of the sure picks where there are enough of those, so that many ties cannot hide their loss.
    """
    picked, sure, lost = sums
    counted = np.where(sure >= _FEWEST_ROWS, sure, picked)
    shares = np.where(counted >= _FEWEST_ROWS, (counted - lost) / np.maximum(counted, 1), np.inf)
    return (int(shares.argmin()), float(shares.min())) if np.isfinite(shares).any() else None
