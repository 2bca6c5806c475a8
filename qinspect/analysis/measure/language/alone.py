"""Measures the KL of single weights whose error is too large for the backward pass to estimate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from qinspect.analysis.measure.language.chunks import Chunks
from qinspect.analysis.measure.language.running import Tick
from qinspect.engines.language.network import Network
from qinspect.engines.language.weights import Matrix
from qinspect.model import judge

_MOST_MEASURED = 4
"""Each costs a pass."""


def measure_largest(
    model: Network, reference: Network, chunks: Chunks, estimates: Mapping[str, float], tick: Tick = lambda: None
) -> dict[str, float]:
    """The KL that the reference has with one of the model's weights alone, for the largest few estimates.

    Only those that would by themselves make the output worse are measured. An estimate is of second order, so at that
    size it can be several times too high, as where attention saturates, or too low.
    """
    large = [name for name, kl in estimates.items() if judge.KL.worse < kl < math.inf]
    losses = dict.fromkeys(sorted(large, key=estimates.__getitem__, reverse=True)[:_MOST_MEASURED], 0.0)
    for group in chunks.groups(reference) if losses else ():
        expected = reference.hidden(group.tokens, lambda *_: tick())[:, group.scored]
        for name in losses:
            with _borrowing(reference, model, name):
                hidden = reference.hidden(group.tokens, lambda *_: tick())[:, group.scored]
            for ours, theirs in zip(hidden, expected, strict=True):
                with _borrowing(reference, model, name):
                    got = reference.logits(ours).log_softmax(1)
                wanted = reference.logits(theirs).log_softmax(1)
                losses[name] += float((wanted.exp() * (wanted - got)).sum()) / chunks.scored_count
    return losses


@contextmanager
def _borrowing(reference: Network, model: Network, name: str) -> Iterator[None]:
    """Within this, the reference computes with the model's weight of that name."""
    with ExitStack() as stack:
        for key, matrix in model.matrices.items():
            if key in reference.matrices and any(part.tensor.name == name for part in matrix.parts):
                reference.matrices[key].alter = partial(_with_weight, matrix, name)
                stack.callback(setattr, reference.matrices[key], "alter", None)
        yield


def _with_weight(matrix: Matrix, name: str, x: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """The reference's result, with the columns that this weight gives taken from the model's matrix."""
    result = matrix(x)
    if result.shape != expected.shape:  # a head whose vocabulary is padded otherwise
        return expected
    if len(matrix.parts) == 1:
        return result
    is_taken = torch.cat([torch.full((len(part.rows),), part.tensor.name == name) for part in matrix.parts])
    return torch.where(is_taken, result, expected)
