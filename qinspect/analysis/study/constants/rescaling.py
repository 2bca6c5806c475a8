"""Undoes the rescalings of channels for which the model makes up.

SmoothQuant, AWQ and equalization multiply a weight's inputs by some factors, and divide whatever makes those inputs by
the same. A weight with damaged scales looks rescaled too. So factors are never taken from a weight alone. They come
from a step that only one of the graphs has, or they are the inverse of those in another constant.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from qinspect.analysis.study.constants.neighbours import Neighbours
from qinspect.analysis.study.constants.rows import Matrix
from qinspect.analysis.study.constants.samples import MOST_UNEXPLAINED, Sample, gains, open_twin, sample_of
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.analysis.study.matching import is_one_filter
from qinspect.model.constants import is_vector, sort_of
from qinspect.model.graph import Tensor
from qinspect_kernels.number_types import Array

FOLDED = "a normalization was folded into it, so its distance from the reference is not its error"
_NEAREST = 48
"""How many constants on either side may make up for a weight. A transformer's block has about a dozen."""
_LEAST_SPREAD = 0.03
"""Factors whose logarithms spread less than this change a weight by under 30 dB, and could be rounding."""
_ROUNDINGS = 3
"""How many times the rows' gains must exceed the error that rounding leaves in them, to count as factors."""


@dataclass(frozen=True)
class _Offer:
    """Factors by which some channels of the model exceed the reference's, if a later weight takes them out again."""

    position: int
    factors: Array
    makers: tuple[tuple[Tensor, Array], ...]
    """The constants whose rows put them in, each with its share."""


@np.errstate(all="ignore")
def with_factors(weights: Mapping[Tensor, PairedWeight], neighbours: Neighbours) -> dict[Tensor, PairedWeight]:
    """The weights, with the factors that take each twin to the model's scaling."""
    search = _Search(weights, neighbours)
    search.run()
    return search.weights


class _Search:
    """Goes through the constants in order. Each may take factors out of its inputs, and offer those of its rows."""

    def __init__(self, weights: Mapping[Tensor, PairedWeight], neighbours: Neighbours) -> None:
        self.weights = dict(weights)
        self._neighbours = neighbours
        self._positions = {tensor: position for position, tensor in enumerate(weights)}
        self._offers: dict[Tensor, list[_Offer]] = {}
        self._taken: list[_Offer] = []

    def run(self) -> None:
        compared = [tensor for tensor, weight in self.weights.items() if weight.twins]
        vectors = [tensor for tensor in compared if self._is_vector(tensor)]
        matrices = [tensor for tensor in compared if not self._is_vector(tensor)]
        for tensor in matrices:
            self._follow_lookup(tensor)
        matrices = [tensor for tensor in matrices if not self._neighbours.is_a_table(tensor)]
        for tensor in vectors:
            self._offer_vector(tensor)
        # A checkpoint lists its tensors by name, so a weight may come before the one that it makes up for.
        packed = [tensor for tensor in matrices if self.weights[tensor].is_packed]
        if packed and not self._offers:
            return  # every method for checkpoints changes some norm, and sampling thousands of weights takes time
        for tensor in (*matrices, *packed):
            self._visit(tensor)
        for tensor in vectors if self._taken else ():
            self._follow(tensor)

    def _is_vector(self, tensor: Tensor) -> bool:
        return is_vector(self.weights[tensor].shape) and not is_one_filter(self._neighbours.graph, tensor)

    def _open(self, tensor: Tensor) -> Matrix:
        opener = self.weights[tensor].open
        assert opener is not None
        return opener()

    def _vector(self, tensor: Tensor) -> tuple[Array, Array]:
        rows = self._open(tensor)
        return open_twin(self.weights[tensor], rows)(slice(None)).ravel(), rows.reals(slice(None)).ravel()

    def _follow_lookup(self, tensor: Tensor) -> None:
        """Give a table the inverse of the factors by which its rows are multiplied later."""
        by_row, by_column = self._neighbours.after_lookup(tensor)
        shape = self.weights[tensor].shape
        if by_row is None and by_column is None:
            return
        rows = self._open(tensor)
        if (rows.count, rows.columns) != shape:
            return
        if by_row is not None and by_row.size == rows.count:
            self._set(tensor, row_factors=1 / by_row)
        if by_column is not None:  # it may belong to the next layer, so it must explain the table
            self._take_from_columns(tensor, rows, sample_of(self.weights[tensor], rows), [1 / by_column], [])

    def _offer_vector(self, tensor: Tensor) -> None:
        """Offer the factors of a normalization's weight. A bias only follows the factors of other constants."""
        if sort_of(self._neighbours.graph, tensor) == "bias":
            return
        floats, reals = self._vector(tensor)
        factors = np.where(floats == reals, 1, reals / floats)
        if _spread(factors) > _LEAST_SPREAD:
            self._offers[tensor] = [_Offer(self._positions[tensor], factors, ((tensor, factors),))]

    def _near(self, tensor: Tensor, offers: Iterable[_Offer]) -> list[_Offer]:
        return [offer for offer in offers if abs(offer.position - self._positions[tensor]) <= _NEAREST]

    def _visit(self, tensor: Tensor) -> None:
        rows = self._open(tensor)
        sample = sample_of(self.weights[tensor], rows)
        offers = self._near(tensor, (o for maker, made in self._offers.items() if maker is not tensor for o in made))
        folded = list(self._neighbours.folded(tensor))
        if self.weights[tensor].column_factors is None:
            self._take_from_columns(tensor, rows, sample, [each.factors for each in folded], offers)
        if self.weights[tensor].row_factors is not None or not self._has_row_gains(tensor, rows, sample):
            self._offers.pop(tensor, None)
            return
        found = self._row_gains(tensor, rows)
        exact = [(each.factors, each.moves_bias) for each in folded if each.factors.size in (1, rows.count)]
        nearest = min(exact, key=lambda each: _distance(found, each[0]), default=None)
        if nearest is not None and _distance(found, nearest[0]) < _distance(found, np.ones(1)) / 2:
            self._set(tensor, row_factors=np.broadcast_to(nearest[0], rows.count))
            bias = self._neighbours.bias_of(tensor)
            if nearest[1] and bias in self.weights:
                self.weights[bias] = self.weights[bias].set_aside(FOLDED)
            return
        position = self._positions[tensor]
        self._offers[tensor] = [_Offer(position, found, ((tensor, found),))]
        if rows.count not in rows.row_shape or rows.count < 16:  # a depthwise filter passes its input's factors on
            before = [offer for offer in offers if offer.factors.size == rows.count and offer.position < position]
            for offer in sorted(before, key=lambda offer: offer.position)[-2:]:
                self._offers[tensor].append(_Offer(position, offer.factors * found, (*offer.makers, (tensor, found))))

    def _take_from_columns(
        self, tensor: Tensor, rows: Matrix, sample: Sample, folded: list[Array], offers: list[_Offer]
    ) -> None:
        """Give the weight the column factors that explain it best, if any explain much."""
        sources = [(factors, None) for factors in folded] + [(1 / offer.factors, offer) for offer in offers]
        choices = [(spread, offer) for factors, offer in sources for spread in _over_columns(factors, rows.row_shape)]
        if not choices:
            return
        left = sample.left_after(np.stack([factors for factors, _ in choices]))
        factors, offer = choices[int(left.argmin())]
        if left.min() < (MOST_UNEXPLAINED if offer else 1) * sample.left_as_it_is:
            self._set(tensor, column_factors=factors)
            if offer is not None:
                self._taken.append(offer)
                for maker, share in offer.makers:
                    self._set(maker, row_factors=share)

    def _has_row_gains(self, tensor: Tensor, rows: Matrix, sample: Sample) -> bool:
        """Whether the sampled rows are longer or shorter than the twin's by more than their rounding explains."""
        by_column = self.weights[tensor].column_factors
        floats = sample.floats if by_column is None else sample.floats * by_column
        reals = rows.reals(rows.sample)
        found = gains(floats, reals)
        rounding = np.square(reals - floats * found[:, None]).sum(axis=1) / np.square(reals).sum(axis=1)
        changed = np.abs(found - 1) > _LEAST_SPREAD + _ROUNDINGS * np.sqrt(rounding / rows.columns) + rounding
        return bool(changed.mean() > 0.1)

    def _row_gains(self, tensor: Tensor, rows: Matrix) -> Array:
        """Each row's gain over the twin's, or 1 where it has none."""
        twin = open_twin(self.weights[tensor], rows)
        found = np.concatenate([gains(twin(piece), rows.reals(piece)) for piece in rows.pieces()])
        return np.where(np.isfinite(found) & (found != 0), found, np.float32(1))

    def _follow(self, tensor: Tensor) -> None:
        """Give a bias the factors of the channels that it is added to."""
        weight = self.weights[tensor]
        if weight.row_factors is not None or not weight.twins:
            return
        floats, reals = self._vector(tensor)
        choices = [offer.factors for offer in self._near(tensor, self._taken) if offer.factors.size == floats.size]
        left = [np.median(np.abs(reals - floats * factors)) for factors in choices]
        if left and min(left) < np.median(np.abs(reals - floats)):
            self._set(tensor, row_factors=choices[int(np.argmin(left))])

    def _set(self, tensor: Tensor, row_factors: Array | None = None, column_factors: Array | None = None) -> None:
        weight = self.weights[tensor]
        if column_factors is not None:
            weight = replace(weight, column_factors=column_factors)
        if row_factors is not None:
            count = self._open(tensor).count
            if count == row_factors.size:
                weight = replace(weight, row_factors=row_factors)
            else:  # a vector that is stored as one row
                weight = replace(weight, column_factors=row_factors)
        self.weights[tensor] = weight


def _spread(factors: Array) -> float:
    """The standard deviation of the factors' logarithms. NaN unless all are finite and none is zero."""
    return float(np.log(np.abs(factors)).std())


def _distance(found: Array, factors: Array) -> float:
    """The median of the relative differences."""
    return float(np.median(np.nan_to_num(np.abs(found - factors) / (np.abs(found) + np.abs(factors)), nan=1)))


def _over_columns(factors: Array, row_shape: tuple[int, ...]) -> Iterator[Array]:
    """A factor for each column, in each way that factors for a layer's inputs fit the shape of a row."""
    if factors.size == 1 or not np.isfinite(factors).all():
        return
    if factors.size == prod(row_shape):
        yield factors.astype(np.float32)
        return
    for axis, size in enumerate(row_shape):
        if size == factors.size:
            along = factors.reshape(-1, *(1,) * (len(row_shape) - axis - 1))
            yield np.broadcast_to(along, row_shape).ravel().astype(np.float32)
