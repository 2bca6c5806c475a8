"""How much each weight's error costs in KL, from one backward pass through the reference.

For small changes, KL is half of a quadratic form in the Fisher information. So if the logits' gradient is noise with
the covariance diag(p) - p p', as that of a label drawn from the prediction p is, then a change in a weight costs half
the expected square of (its gradient . the change).

Gradients are summed over a chunk's tokens before they are squared. Attention carries one error to many tokens, so
squaring each token's gradient would miss most of what the values' projections cost.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch

from qinspect.analysis.measure.language.chunks import Chunks
from qinspect.analysis.measure.language.running import Tick
from qinspect.engines.language.network import Network
from qinspect.engines.language.weights import Matrix, OnGradient, Part, Watcher, linear
from qinspect.model.place import place_in_name
from qinspect_kernels.number_types import Array


@dataclass(frozen=True)
class Sensitivity:
    """What the text shows of one of the reference's matrices, in the arrangement that its file has."""

    name: str
    fisher: Array
    """The Fisher information's diagonal for a scored token, as [rows, columns]. Stacked experts' rows count on.

    An error e in the weight costs a KL of about sum(fisher * e**2) / 2.
    """
    mean_square_input: Array | None
    """llama.cpp's importance matrix, as [experts or 1, inputs]. None for a table that is only looked up."""


def each_sensitivity(
    reference: Network, chunks: Chunks, receive: Callable[[Sensitivity], object], tick: Tick = lambda: None
) -> None:
    """Call `receive` for each matrix that the text reaches, from the last block to the first and then the rest.

    The chunks run together, and each block's input is kept: 4 bytes for each block, token and channel.
    """
    sums: dict[str, _FisherSums] = {}

    def watch(matrix: Matrix, x: torch.Tensor, result: torch.Tensor) -> OnGradient:
        def add(gradient: torch.Tensor) -> None:
            for part, share in matrix.by_part(gradient):
                if part.tensor.name not in sums:
                    sums[part.tensor.name] = _FisherSums(part, matrix.inputs_along_rows)
                sums[part.tensor.name].add(part, _by_chunk(x, chunks), _by_chunk(share, chunks))

        return add

    def hand_over(names: list[str]) -> None:
        for name in names:
            receive(sums.pop(name).result(name, chunks.scored_count))
        tick()

    _backward(reference, chunks, watch, lambda: hand_over(list(filter(place_in_name, sums))), _noise_source())
    hand_over(list(sums))


class _FisherSums:
    def __init__(self, part: Part, inputs_along_rows: bool) -> None:
        rows = len(Part.whole(part.tensor).rows)
        experts = rows // len(part.rows)
        self._inputs_along_rows = inputs_along_rows
        self._fisher = torch.zeros(rows, part.columns)
        self._squares = torch.zeros(experts, rows if inputs_along_rows else part.columns)
        self._counts = torch.zeros(experts, dtype=torch.long)

    def add(self, part: Part, x: torch.Tensor, gradient: torch.Tensor) -> None:
        """Add an input and its result's gradient, both as [chunks, tokens, channels]."""
        fisher = self._fisher[part.rows.start : part.rows.stop]
        expert = part.rows.start // len(part.rows)
        for inputs, gradients in zip(x, gradient, strict=True):
            if not inputs.is_floating_point():
                rows, places = inputs.flatten().unique(return_inverse=True)
                fisher[rows] += torch.zeros(len(rows), part.columns).index_add_(0, places, gradients).square_()
                continue
            left, right = (inputs, gradients) if self._inputs_along_rows else (gradients, inputs)
            fisher += linear(left.T, right.T).square_()
            self._squares[expert] += inputs.square().sum(0)
            self._counts[expert] += len(inputs)

    def result(self, name: str, scored_tokens: int) -> Sensitivity:
        means = (self._squares / self._counts.clamp(min=1)[:, None]).numpy() if self._counts.any() else None
        return Sensitivity(name, self._fisher.div_(scored_tokens).numpy(), means)


def estimate_kl(
    model: Network, reference: Network, chunks: Chunks, names: Collection[str], tick: Tick = lambda: None
) -> dict[str, float]:
    """For each of these weights of the model, the KL that the reference would have with that weight alone.

    The errors of different rows are taken as independent, as on the Fisher diagonal, but not those within one row.
    That takes no longer, and it counts for methods such as GPTQ, which make a row's errors cancel.
    """
    sums: defaultdict[str, float] = defaultdict(float)

    def watch(twin: Matrix, x: torch.Tensor, expected: torch.Tensor) -> OnGradient | None:
        matrix = model.matrices.get(twin.key)
        if matrix is None or not any(part.tensor.name in names for part in matrix.parts):
            return None
        change = matrix(x)
        if change.shape != expected.shape:
            return None
        change -= expected

        def add(gradient: torch.Tensor) -> None:
            for part, effects in matrix.by_part(change.mul_(gradient)):
                sums[part.tensor.name] += float(_by_chunk(effects, group).sum(1).double().square().sum())

        return add

    source = _noise_source()
    for group in chunks.groups(reference):
        _backward(reference, group, watch, tick, source)
    return {name: total / 2 / chunks.scored_count for name, total in sums.items() if name in names}


def _by_chunk(x: torch.Tensor, chunks: Chunks) -> torch.Tensor:
    """A layer's values as [chunks, tokens, channels]. An expert's tokens count as one chunk, which is only noisier."""
    rows = x.flatten(0, -2) if x.is_floating_point() else x.reshape(-1, 1)
    return rows.unflatten(0, chunks.tokens.shape) if len(rows) == chunks.tokens.numel() else rows[None]


def _noise_source() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _backward(network: Network, chunks: Chunks, watcher: Watcher, tick: Tick, source: torch.Generator) -> None:
    """One pass forward and back, with the head taken a chunk at a time."""
    with network.watched(watcher, tick):
        hidden = network.hidden(chunks.tokens)
        gradient = torch.zeros_like(hidden)
        for chunk in range(len(chunks)):
            scored = hidden[chunk, chunks.scored].detach().requires_grad_()
            logits = network.logits(scored)
            logits.backward(_label_noise(logits.detach(), source))
            assert scored.grad is not None
            gradient[chunk, chunks.scored] = scored.grad
        hidden.backward(gradient)


def _label_noise(logits: torch.Tensor, source: torch.Generator) -> torch.Tensor:
    """A gradient for each row with the covariance that a drawn label's has.

    Every token takes part, with a random sign and the root of its probability, so one draw varies far less than a
    label does.
    """
    probabilities = logits.softmax(1)
    signs = torch.empty_like(logits).bernoulli_(0.5, generator=source).mul_(2).sub_(1)
    noise = signs.mul_(probabilities.sqrt())
    return noise.addcmul_(probabilities, noise.sum(1, keepdim=True), value=-1)
