"""Opens a constant's twin, and compares a few rows of the two."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qinspect.analysis.study.constants.rows import Matrix
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.packed import RowReader
from qinspect_kernels.number_types import Array

LEAST_COSINE = 0.3
"""Of a weight and its twin. Even one-bit weights reach 0.6."""
MOST_UNEXPLAINED = 0.6
"""A gain for each channel explains an error if it leaves less than this share of it."""
_SAME_ANGLES = 0.5
"""Rotated rows keep their angles. Their cosines then differ by less than this share of what chance would give."""
_SAME_ROW = 0.96
"""A cosine that rounding to 3 bits keeps, and that rows of 16 values or more hardly reach by chance."""
_TINY = 1e-30


def open_twin(weight: PairedWeight, rows: Matrix) -> RowReader:
    """A reader of the twin in the model's scaling, and in the arrangement that is most like the weight's."""
    twins = [open_one() for open_one in weight.twins]
    twin = twins[0]
    if len(twins) > 1:
        directions = rows.directions(rows.sample)
        twin = max(twins, key=lambda each: Sample(each(rows.sample), directions).cosine)
    by_row = weight.row_factors
    by_column = weight.column_factors
    if by_row is None and by_column is None:
        return twin

    def rescaled(piece: slice) -> Array:
        values = twin(piece) if by_row is None else twin(piece) * by_row[piece, None]
        return values if by_column is None else values * by_column

    return rescaled


def gains(x: Array, y: Array) -> Array:
    """The factor that brings each row of x nearest to y's."""
    return np.vecdot(x, y) / np.maximum(np.vecdot(x, x), _TINY)


@dataclass
class Sample:
    """The same few rows of a twin and of its weight."""

    floats: Array
    reals: Array

    @cached_property
    @np.errstate(all="ignore")
    def unit_rows(self) -> tuple[Array, Array]:
        """The rows that are finite and not zero, each with a length of 1 so that none outweighs the rest."""
        x, y = (matrix / np.sqrt(np.vecdot(matrix, matrix))[:, None] for matrix in (self.floats, self.reals))
        sound = (np.abs(np.vecdot(x, x) - 1) < 0.1) & (np.abs(np.vecdot(y, y) - 1) < 0.1)
        return x[sound], y[sound]

    @property
    def cosine(self) -> float:
        """The median of the rows' absolute cosines, which a few damaged rows do not move. It is 1 if no row has one."""
        cosines = np.sort(np.abs(np.vecdot(*self.unit_rows)))
        return float(cosines[len(cosines) // 2]) if len(cosines) else 1.0

    @np.errstate(all="ignore")
    def left_after(self, column_factors: Array) -> Array:
        """For each row of factors, the share of the weight that is not the twin times it, at any gain for a row."""
        x, y = self.unit_rows
        squared_cosines = np.square((x * y) @ column_factors.T) / (np.square(x) @ np.square(column_factors).T)
        return np.nan_to_num(1 - squared_cosines.sum(axis=0) / len(x), nan=1, neginf=1)

    @property
    def left_as_it_is(self) -> float:
        """The share of the weight that is not the twin, at any gain for a row."""
        return float(self.left_after(np.ones((1, self.floats.shape[1]), np.float32))[0])

    @cached_property
    @np.errstate(all="ignore")
    def has_column_gains(self) -> bool:
        """Whether a gain for each column explains much of the error.

        The gains come from half of the rows and the errors from the others, so that fitting noise earns nothing.
        """
        x, y = self.unit_rows
        columns = np.ones(x.shape[1], np.float32)
        for _ in range(3):
            columns = gains(x[::2].T * gains(x[::2] * columns, y[::2]), y[::2].T)
        others = Sample(x[1::2], y[1::2])
        return bool(others.left_after(columns[None])[0] < MOST_UNEXPLAINED * others.left_as_it_is)

    @property
    def keeps_angles(self) -> bool:
        """Whether the weight's rows lie to each other as the twin's do, which is so after a rotation of the inputs."""
        x, y = (matrix @ matrix.T - np.eye(len(matrix)) for matrix in (m[:64] for m in self.unit_rows))
        return bool(np.square(x - y).sum() < _SAME_ANGLES * (np.square(x).sum() + np.square(y).sum()))

    @property
    @np.errstate(all="ignore")
    def has_shuffled_columns(self) -> bool:
        """Whether the weight's columns are the twin's in another order. That keeps the angles too."""
        x, y = self.unit_rows
        return has_the_rows_of(x.T, y.T)


def has_the_rows_of(floats: Array, reals: Array) -> bool:
    """Whether nearly every one of the first rows of `reals` points as some row of `floats` does."""
    reals = reals[:32].astype(np.float32)
    cosines = reals @ floats.T / np.outer(np.linalg.norm(reals, axis=1), np.linalg.norm(floats, axis=1))
    return floats.shape[1] >= 16 and bool((np.nan_to_num(cosines).max(axis=1) > _SAME_ROW).mean() > 0.9)


def sample_of(weight: PairedWeight, rows: Matrix | None = None) -> Sample:
    """A few rows of the twin, and the directions of the weight's same rows. `rows` is the weight, if it is open."""
    assert weight.open is not None
    rows = rows or weight.open()
    return Sample(np.array(open_twin(weight, rows)(rows.sample)), rows.directions(rows.sample))
