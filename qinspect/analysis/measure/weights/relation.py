"""How a weight relates to its twin: which arrangement is the right one, and whether the distance from it is error.

Some methods rescale or rotate the weights before rounding them. `with_suspected_methods` looks for that over the whole
model, and `relation_of` then decides for each weight. Nothing else chooses or changes a twin.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from qinspect.analysis.measure.weights.rows import Rows
from qinspect.analysis.measure.weights.twins import PairedWeight
from qinspect.model.packed import RowReader, kind_of
from qinspect_kernels.number_types import Array

RESCALED = (
    "its channels were rescaled before quantizing, as AWQ and SmoothQuant do, "
    "so its distance from the reference is not its error"
)
UNRELATED = (
    "this projection does not correlate with the reference's. The weights were rotated or reordered, "
    "or the reference is another model"
)
_SURVEYED_KINDS = 24
_LEAST_COSINE = 0.3
"""Even one-bit weights reach 0.6."""
_MOST_UNEXPLAINED = 0.6
"""A gain for each channel explains an error if it leaves less than this share of it."""


@dataclass(frozen=True)
class Relation:
    """What a weight is measured against."""

    twin: RowReader | None
    """The float values that were rounded, in the weight's own rows and columns."""
    gap: str | None = None
    """Why there is no twin."""


def relation_of(weight: PairedWeight, rows: Rows) -> Relation:
    """The weight's twin, or the reason why its distance from the reference would mislead."""
    if not weight.twins:
        return Relation(None, weight.gap)
    twin = _closest_twin(weight, rows)
    if weight.may_be_rescaled or weight.may_be_rotated:
        floats = twin(rows.sample)
        reals = rows.reals(rows.sample)
        if weight.may_be_rescaled:
            direct, _, with_all_gains = _residuals(floats, reals)
            if with_all_gains < _MOST_UNEXPLAINED * direct:
                return Relation(None, RESCALED)
        if weight.may_be_rotated and _cosine(floats, reals) < _LEAST_COSINE:
            return Relation(None, UNRELATED)
    return Relation(twin)


def _closest_twin(weight: PairedWeight, rows: Rows) -> RowReader:
    """The arrangement of the reference's values that is most like the weight's sampled rows."""
    if len(weight.twins) == 1:
        return weight.twins[0]()
    reals = rows.reals(rows.sample)
    twins = (open_twin() for open_twin in weight.twins)
    return max(twins, key=lambda twin: _cosine(twin(rows.sample), reals))


def with_suspected_methods(weights: list[PairedWeight]) -> list[PairedWeight]:
    """The weights, marked where a checkpoint seems to have been rescaled or rotated before rounding.

    Such a method changes a projection in every block, so the first, middle and last of each kind are sampled. A lone
    weight that differs from its twin is damaged. It gets no mark, so that the difference shows as error.
    """
    kinds = defaultdict(list)
    for weight in weights:
        if weight.twins and weight.is_packed:
            kinds[kind_of(weight.name)].append(weight)
    rescaled = []
    unrelated = {}
    for kind, members in sorted(kinds.items(), key=lambda item: -len(item[1]))[:_SURVEYED_KINDS]:
        cosines = []
        for index in sorted({0, len(members) // 2, len(members) - 1}):
            floats, reals = _sampled_pair(members[index])
            _, with_row_gains, with_all_gains = _residuals(floats, reals)
            rescaled.append(with_all_gains < _MOST_UNEXPLAINED * with_row_gains)
            cosines.append(_cosine(floats, reals))
        unrelated[kind] = max(cosines) < _LEAST_COSINE
    rescales = sum(rescaled) > max(len(rescaled) / 5, 1)
    rotates = sum(unrelated.values()) > len(unrelated) / 2
    rotated = {kind for kind, is_unrelated in unrelated.items() if is_unrelated and len(kinds[kind]) > 1}
    if not (rescales or rotates or rotated):
        return weights
    return [
        replace(weight, may_be_rescaled=rescales, may_be_rotated=rotates or kind_of(weight.name) in rotated)
        for weight in weights
    ]


def _sampled_pair(weight: PairedWeight) -> tuple[Array, Array]:
    """The same few rows of the twin and of the weight."""
    assert weight.open is not None
    rows = weight.open()
    return _closest_twin(weight, rows)(rows.sample), rows.reals(rows.sample)


def _unit_rows(reference: Array, reals: Array) -> tuple[Array, Array]:
    """The rows that are finite and not zero, each divided by the reference's norm so that none outweighs the rest."""
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", reference, reference))[:, None]
        x, y = reference / norms, reals / norms
        sound = (np.einsum("ij,ij->i", y, y) < 1e12) & np.isfinite(norms[:, 0])
    return x[sound], y[sound]


def _cosine(reference: Array, reals: Array) -> float:
    """The median of the rows' absolute cosines, which a few damaged rows do not move. It is 1 if no row has one."""
    x, y = _unit_rows(reference, reals)
    norms = np.sqrt(np.einsum("ij,ij->i", y, y))
    cosines = np.sort(np.abs(np.einsum("ij,ij->i", x, y))[norms > 0] / norms[norms > 0])
    return float(cosines[len(cosines) // 2]) if len(cosines) else 1.0


def _residuals(reference: Array, reals: Array) -> tuple[float, float, float]:
    """The squared error as it is, after a gain for each row, and after one for each column too.

    The columns' gains come from half of the rows and the errors from the others, so that fitting noise earns nothing.
    """
    x, y = _unit_rows(reference, reals)

    def gains(x: Array, y: Array, kept: str) -> Array:
        return np.einsum(f"ij,ij->{kept}", x, y) / np.maximum(np.einsum(f"ij,ij->{kept}", x, x), 1e-30)

    def with_row_gains(x: Array, y: Array) -> Array:
        return x * gains(x, y, "i")[:, None]

    with np.errstate(all="ignore"):
        columns = np.ones(x.shape[1], np.float32)
        for _ in range(2):
            columns = gains(x[::2] * gains(x[::2] * columns, y[::2], "i")[:, None], y[::2], "j")
        x, y = x[1::2], y[1::2]
        direct, by_row, by_both = (
            np.square(y - fit).sum() for fit in (x, with_row_gains(x, y), with_row_gains(x * columns, y))
        )
    return float(direct), float(by_row), float(by_both)
