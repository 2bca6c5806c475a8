"""Sums over the rows of one batch, for each kind of output. Arrays are [rows, classes] or [rows, dimensions]."""

from __future__ import annotations

import numpy as np

from qinspect_kernels.number_types import Array

Sums = dict[str, float]

_NEAR_TIE = 0.1
"""Two log-probabilities this close are a near tie: the reference finds one answer 90% as likely as the other."""
_MOST_NATS = 1e4
"""Masked logits are -Inf, or nearly. This far under the largest, they are as impossible, and safe to subtract."""
_MOST_MATCHED_ROWS = 2048


def log_softmax(logits: Array) -> Array:
    shifted = np.maximum(logits - logits.max(1, keepdims=True), -_MOST_NATS)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return shifted


def class_sums(got: Array, expected: Array) -> Sums:
    """Both hold log-probabilities. Divergence has a term for their sums, so that a wrong total counts too."""
    p = np.exp(expected)
    divergence = np.einsum("ij,ij->i", p, expected - got) + np.exp(got).sum(1) - p.sum(1)
    picks = got.argmax(1)
    is_number = ~np.isnan(divergence)
    agrees = is_number & (picks == expected.argmax(1))
    nearly = is_number & (expected.max(1) - _taken(expected, picks) < _NEAR_TIE)
    return {
        "kl": float(np.maximum(divergence, 0).sum(dtype=np.float64)),
        "agreed": int(agrees.sum()),
        "near_ties": int((nearly & ~agrees).sum()),
    }


def next_token_sums(got: Array, expected: Array, tokens: Array, successors: Array) -> Sums:
    """The log-probabilities of the tokens that come next. `successors` is -1 where none does."""
    rows = np.flatnonzero(successors >= 0)
    return {
        "predictions": len(rows),
        "next": float(got[rows, successors[rows]].sum(dtype=np.float64)),
        "expected_next": float(expected[rows, successors[rows]].sum(dtype=np.float64)),
        "expected_same": float(expected[rows, tokens[rows]].sum(dtype=np.float64)),
        "chance": -len(rows) * np.log(got.shape[1]),
    }


def label_sums(picks: Array, expected_picks: Array, labels: Array) -> Sums:
    """A negative label marks a row that has none."""
    return {
        "labelled": int((labels >= 0).sum()),
        "right": int((picks == labels).sum()),
        "expected_right": int((expected_picks == labels).sum()),
    }


def embedding_sums(got: Array, expected: Array) -> tuple[float, float]:
    """The sum of the rows' cosines, and that of the logarithms of their gains."""
    got = got.astype(np.float64)
    expected = expected.astype(np.float64)
    length = np.linalg.norm(got, axis=1)
    expected_length = np.linalg.norm(expected, axis=1)
    both_zero = (length == 0) & (expected_length == 0)
    cosines = np.einsum("ij,ij->i", got, expected) / np.maximum(length * expected_length, np.finfo(float).tiny)
    gains = np.log(length / expected_length, where=expected_length > 0, out=np.zeros(len(got)))
    return float(np.where(both_zero, 1, cosines).sum()), float(gains.sum())


def matched_rows(got: Array, expected: Array) -> tuple[Array, Array]:
    """Each row of either side, beside the nearest row of the other. A side with no rows counts as one of zeros."""
    got, expected = (x[:_MOST_MATCHED_ROWS] if len(x) else np.zeros((1, x.shape[1]), x.dtype) for x in (got, expected))
    a, b = (np.nan_to_num(x).astype(np.float64) for x in (got, expected))
    distances = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T
    return np.concatenate([got, got[distances.argmin(0)]]), np.concatenate([expected[distances.argmin(1)], expected])


def _taken(rows: Array, columns: Array) -> Array:
    return rows[np.arange(len(rows)), columns]
