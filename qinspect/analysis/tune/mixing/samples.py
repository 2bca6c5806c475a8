"""A few rows of each weight, on which a type's cost in KL is found. All of the Fisher diagonal would not fit."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from qinspect.analysis.measure.language.chunks import Chunks
from qinspect.analysis.measure.language.sensitivity import Sensitivity, each_sensitivity
from qinspect.engines.language.network import Network
from qinspect.engines.language.weights import Part
from qinspect.errors import cannot_run
from qinspect.model.graph import Tensor
from qinspect.model.mix import Spacing
from qinspect_kernels.number_types import Array

_SAMPLED_VALUES = 1 << 15
_FEWEST_ROWS = 8
_MOST_ROWS = 64
_LEAST_IMPORTANCE = 1e-6
"""Of the mean. A column that this text never uses must still be rounded sensibly."""


@dataclass(frozen=True)
class FisherSample:
    rows: Array
    fisher: Array
    """Each value's Fisher information, times the number of rows that its row stands for."""
    experts: Array
    """Each row's expert, or 0."""
    importance: Array
    """The whole weight's entry in an importance matrix, as [experts or 1, columns]."""

    def kl(self, rounded: Array) -> float:
        """About what the whole weight costs, if these rows become `rounded`."""
        return self._kl(np.square(rounded - self.rows, dtype=np.float64))

    def estimated_kl(self, spacing: Spacing) -> float:
        """About the same, from the type's steps alone. Errors spread evenly over a step s have a variance of s²/12."""
        groups = self.rows.reshape(len(self.rows), -1, spacing.group or self.rows.shape[1]).astype(np.float64)
        spans = np.ptp(groups, axis=2) if spacing.has_minimum else 2 * np.abs(groups).max(2)
        steps = spans / (spacing.levels - spacing.has_minimum)
        return self._kl(np.repeat(np.square(steps) / 12, groups.shape[2], axis=1))

    def _kl(self, squared_errors: Array) -> float:
        return float((self.fisher * squared_errors).sum() / 2)


def draw_samples(
    reference: Network, chunks: Chunks, names: Collection[str], on_progress: Callable[[int, int], object]
) -> dict[str, FisherSample]:
    """A sample of each of these weights that the text reaches, from one backward pass."""
    tensors = {tensor.name: tensor for tensor in reference.graph.tensors}
    samples = {}

    def receive(found: Sensitivity) -> None:
        if not np.isfinite(found.fisher.sum(dtype=np.float64)):
            raise cannot_run(reference.graph.path, "the reference itself gives NaN or Inf on this text")
        if found.name in names:
            samples[found.name] = _sample(tensors[found.name], found)

    each_sensitivity(reference, chunks, receive, lambda: on_progress(len(samples), len(names)))
    return samples


def _sample(tensor: Tensor, found: Sensitivity) -> FisherSample:
    """Rows are drawn at even steps through their likely cost, so that the few that matter most are never missed."""
    part = Part.whole(tensor)
    fisher = found.fisher
    energies = np.concatenate([piece.square().mean(1).numpy() for _, piece in part.pieces()])
    costs = fisher.sum(1, dtype=np.float64) * energies + np.finfo(np.float32).tiny
    shares = costs / costs.sum()
    count = min(max(_SAMPLED_VALUES // part.columns, _FEWEST_ROWS), _MOST_ROWS)
    drawn = np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)
    height = (tensor.static_shape or ())[-2]
    return FisherSample(
        rows=np.concatenate([part.read(row, row + 1).numpy() for row in drawn.tolist()]),
        fisher=(fisher[drawn] / (shares[drawn, None] * count)).astype(np.float32),
        experts=drawn // height,
        importance=_importance(found),
    )


def _importance(found: Sensitivity) -> Array:
    """Each column's mean squared input, as llama-imatrix gives it, over the mean of those.

    A table that is only looked up has no input, and gets its columns' Fisher information. An expert that no token
    reached gets ones.
    """
    sums = found.fisher.sum(0, keepdims=True) if found.mean_square_input is None else found.mean_square_input
    means = sums.mean(1, keepdims=True)
    return np.maximum(np.divide(sums, means, out=np.ones_like(sums), where=means > 0), _LEAST_IMPORTANCE)
