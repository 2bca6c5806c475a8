"""Pairing a checkpoint's weights with the reference's, and telling whether a pair can be compared at all."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, RowReader, kind_of
from qinspect_kernels.blocks.rows import widen
from qinspect_kernels.number_types import Array

RESCALED = (
    "its channels were rescaled before quantizing, as AWQ and SmoothQuant do, "
    "so its distance from the reference is not its error"
)
UNRELATED = (
    "this projection does not correlate with the reference's. The weights were rotated or reordered, "
    "or the reference is another model"
)
_WRAPPERS = re.compile(r"^(?:(?:model|transformer|language_model)\.)+|\.weight$")
_CONV1D = re.compile(r"\.c_(attn|proj|fc)\b")
"""GPT-2 stores these as [inputs, outputs]."""
_SAMPLED_VALUES, _SAMPLED_ROWS = 1 << 14, 16
_SURVEYED_KINDS = 24
_LEAST_COSINE = 0.3
"""Even one-bit weights reach 0.6."""
_MOST_LEFT = 0.6
"""A gain for each channel explains an error if it leaves less than this share of it."""


@dataclass(frozen=True)
class FloatRows:
    """Float weights, read in the quantized weight's order of rows."""

    loads: tuple[Callable[[], Array], ...]
    """One for the whole weight, or one for each expert."""
    shape: tuple[int, ...]
    transposed: bool = False
    heads: int = 0
    """In each of this many heads, rows i of the first and the second half become rows 2i and 2i + 1."""

    def __call__(self, rows: slice) -> Array:
        if len(self.loads) == 1 and not self.transposed and not self.heads:
            return widen(self.loads[0]().reshape(-1, self.shape[-1])[rows])
        expert, row = np.divmod(np.arange(*rows.indices(prod(self.shape[:-1]))), self.shape[-2])
        if self.heads:
            size = self.shape[-2] // self.heads
            row = row // size * size + row % 2 * (size // 2) + row % size // 2
        if len(self.loads) > 1:
            return np.concatenate([widen(self.loads[e]()[row[expert == e]]) for e in np.unique(expert)])
        stored = self.loads[0]()
        stored = stored.reshape(-1, *stored.shape[-2:])
        return widen((stored.swapaxes(1, 2) if self.transposed else stored)[expert, row])


@dataclass(frozen=True)
class PairedWeight:
    """A quantized weight, with all that a worker needs to measure it."""

    name: str
    shape: tuple[int, ...]
    packed: Packed
    twins: tuple[RowReader, ...] = ()
    """The ways in which the reference might hold it."""
    gap: str | None = None
    may_be_rescaled: bool = False
    may_be_rotated: bool = False

    @property
    def rows(self) -> int:
        return prod(self.shape[:-1])

    @property
    def sample(self) -> slice:
        """A few evenly spread rows. The step is odd, so that they take all places in a head."""
        wanted = min(max(_SAMPLED_VALUES // self.shape[-1], _SAMPLED_ROWS), (1 << 24) // self.shape[-1] + 1)
        step = self.rows // wanted | 1
        return slice(step // 2, self.rows, step)

    def closest_twin(self, sampled: Array) -> tuple[RowReader, Array]:
        """The twin that is most like the sampled rows, and its own sample."""
        found = [(twin, twin(self.sample)) for twin in self.twins]
        return max(found, key=lambda pair: _cosine(pair[1], sampled)) if found[1:] else found[0]

    def objection(self, reference: Array, sampled: Array) -> str | None:
        """Why comparing would mislead."""
        if self.may_be_rescaled:
            direct, _, with_all_gains = _residuals(reference, sampled)
            if with_all_gains < _MOST_LEFT * direct:
                return RESCALED
        return UNRELATED if self.may_be_rotated and _cosine(reference, sampled) < _LEAST_COSINE else None


def paired_weights(graph: Graph, reference: Graph | None) -> list[PairedWeight]:
    weights = []
    exact = {tensor.name: tensor for tensor in reference.tensors} if reference else {}
    loose = {_WRAPPERS.sub("", name): tensor for name, tensor in exact.items()}
    for tensor in graph.quantized.values():
        packed = tensor.quantizer
        assert isinstance(packed, Packed)
        weight = PairedWeight(tensor.name, tensor.static_shape or (), packed)
        if reference is not None and packed.readable:
            same = [exact[name] for name in (tensor.name, *tensor.aliases) if name in exact]
            names = [] if same else [_WRAPPERS.sub("", name) for name in (*tensor.aliases, *packed.source_names())]
            found = same[:1] or [loose[name] for name in dict.fromkeys(names) if name in loose]
            twins = (
                *(twin for other in found for twin in _arrangements(weight, other)),
                *_experts(weight, names, loose),
            )
            weight = replace(weight, twins=twins, gap=None if twins else _unmatched(found))
        weights.append(weight)
    return _surveyed(weights)


def _unmatched(found: Sequence[Tensor]) -> str:
    if not found or found[0].static_shape is None:
        return "the reference has no such weight"
    return f"the reference's {found[0].name} has another shape, {list(found[0].static_shape)}"


def _arrangements(weight: PairedWeight, other: Tensor) -> Iterator[RowReader]:
    shape, heads = weight.shape, weight.packed.rotary_heads
    if isinstance(other.quantizer, Packed):
        if other.static_shape == shape:
            yield other.quantizer.decode
    elif other.load is not None:
        if other.static_shape == shape:
            yield FloatRows((other.load,), shape)
            if heads and len(shape) == 2 and shape[0] % (2 * heads) == 0 and other.name != weight.name:
                yield FloatRows((other.load,), shape, heads=heads)
        flipped = len(shape) > 1 and other.static_shape == (*shape[:-2], shape[-1], shape[-2])
        if flipped and (other.static_shape != shape or _CONV1D.search(other.name)):
            yield FloatRows((other.load,), shape, transposed=True)


def _experts(weight: PairedWeight, names: Sequence[str], tensors: dict[str, Tensor]) -> Iterator[RowReader]:
    """The reference may keep apart the experts that a converter stacked."""
    for name in names if len(weight.shape) == 3 else ():
        before, stacked, after = name.replace(".switch_mlp.", ".experts.").partition(".experts.")
        if stacked and f"{before}.experts.0.{after}" in tensors:
            parts = [tensors.get(f"{before}.experts.{expert}.{after}") for expert in range(weight.shape[0])]
            loads = tuple(part.load for part in parts if part and part.load and part.static_shape == weight.shape[1:])
            if len(loads) == len(parts):
                yield FloatRows(loads, weight.shape)


def _surveyed(weights: list[PairedWeight]) -> list[PairedWeight]:
    """A method changes a projection in every layer. What sets one weight apart is damage, which must show as error."""
    kinds = defaultdict(list)
    for weight in weights:
        if weight.twins:
            kinds[kind_of(weight.name)].append(weight)
    rescaled, unrelated = [], {}
    for kind, members in sorted(kinds.items(), key=lambda item: -len(item[1]))[:_SURVEYED_KINDS]:
        cosines = []
        for weight in [members[index] for index in sorted({0, len(members) // 2, len(members) - 1})]:
            sampled = weight.packed.decode(weight.sample)
            reference = weight.closest_twin(sampled)[1]
            _, with_row_gains, with_all_gains = _residuals(reference, sampled)
            rescaled.append(with_all_gains < _MOST_LEFT * with_row_gains)
            cosines.append(_cosine(reference, sampled))
        unrelated[kind] = max(cosines) < _LEAST_COSINE
    rescales, rotates = sum(rescaled) > max(len(rescaled) / 5, 1), sum(unrelated.values()) > len(unrelated) / 2
    rotated = {kind for kind, is_unrelated in unrelated.items() if is_unrelated and len(kinds[kind]) > 1}
    return [
        replace(weight, may_be_rescaled=rescales, may_be_rotated=rotates or kind_of(weight.name) in rotated)
        if rescales or rotates or rotated
        else weight
        for weight in weights
    ]


def _unit_rows(reference: Array, reals: Array) -> tuple[Array, Array]:
    """The rows that are finite and not zero, each divided by the reference's norm so that none outweighs the rest."""
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", reference, reference))[:, None]
        x, y = reference / norms, reals / norms
        sound = (np.einsum("ij,ij->i", y, y) < 1e12) & np.isfinite(norms[:, 0])
    return x[sound], y[sound]


def _cosine(reference: Array, reals: Array) -> float:
    """The median row's, which a few damaged rows do not move. 1 if nothing can be told."""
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
