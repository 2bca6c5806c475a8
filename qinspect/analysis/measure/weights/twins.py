"""Pairs each weight with the reference's, in every arrangement that the reference might hold it in."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from qinspect.analysis.measure.weights.rows import GridRows, PackedWeightRows, Rows
from qinspect.analysis.study.matching import output_axis
from qinspect.analysis.study.study import Study
from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, RowReader, Undecodable
from qinspect.model.place import place_of
from qinspect_kernels.blocks.rows import widen
from qinspect_kernels.number_types import Array

_WRAPPERS = re.compile(r"^(?:(?:model|transformer|language_model)\.)+|\.weight$")
_CONV1D = re.compile(r"\.c_(attn|proj|fc)\b")
"""GPT-2 stores these as [inputs, outputs]."""
_FOUR_BIT_LEVELS = 16
_EIGHT_BIT_LEVELS = 256

TwinOpener = Callable[[], RowReader]
"""Loads a twin, and gives a reader of its values in the weight's own rows and columns."""


@dataclass(frozen=True)
class PairedWeight:
    """A quantized weight, with all that a worker needs to measure it. Nothing is loaded until it is opened."""

    name: str
    shape: tuple[int, ...]
    open: Callable[[], Rows] | None
    """None if its values are unknown."""
    twins: tuple[TwinOpener, ...] = ()
    """The ways in which the reference might hold it."""
    gap: str | None = None
    """Why it has no values, or no twin."""
    is_packed: bool = False
    has_storage: bool = False
    """Whether it gets the figures of `Storage`."""
    may_be_rescaled: bool = False
    may_be_rotated: bool = False


def paired_weights(study: Study) -> list[PairedWeight]:
    """Every quantized constant, with its twins. Raises WrongReference."""
    graph = study.graph
    tensors = graph.quantized.values()
    packed = [tensor for tensor in tensors if isinstance(tensor.quantizer, Packed | Undecodable)]
    names = _ReferenceNames(study.reference) if packed and study.reference else None
    pairs = study.pairs if len(packed) < len(tensors) else {}
    is_weight_only = all(tensor.role != "activation" for tensor in tensors)
    return [
        *(_on_grid(graph, tensor, pairs.get(tensor), is_weight_only) for tensor in tensors if tensor.is_constant),
        *(_packed(tensor, names) for tensor in packed),
    ]


def _on_grid(graph: Graph, tensor: Tensor, twin: Tensor | None, is_weight_only: bool) -> PairedWeight:
    """A network's constant, whose twin was found by matching the two graphs."""
    shape = tensor.static_shape or ()
    if tensor.misfit:
        return PairedWeight(tensor.name, shape, None, gap="its parameters do not fit its shape")
    if tensor.grid is None or 0 in shape:
        return PairedWeight(tensor.name, shape, None, gap="it holds no values")
    axis = tensor.grid.channel_axis
    if axis is None:
        axis = output_axis(graph, tensor)
    transposings = () if twin is None else _transposings(twin.static_shape or (), shape)
    return PairedWeight(
        tensor.name,
        shape,
        partial(GridRows, tensor, axis),
        tuple(partial(_open_matched, twin, shape, axis or 0, each) for each in transposings if twin),
        has_storage=_is_compressed(graph, tensor, is_weight_only),
    )


def _is_compressed(graph: Graph, tensor: Tensor, is_weight_only: bool) -> bool:
    """Whether a network's weight is quantized as a language model's are, to save memory.

    It is if it has blocks, or if it is a transformer's projection that has at most 4 bits or takes float activations.
    """
    quantizer = tensor.quantizer
    if quantizer is None or tensor.role != "weight" or not 2 <= quantizer.levels <= _EIGHT_BIT_LEVELS:
        return False
    if quantizer.granularity == "block":
        return True
    return (is_weight_only or quantizer.levels <= _FOUR_BIT_LEVELS) and place_of(graph, tensor) is not None


def _transposings(twin_shape: tuple[int, ...], shape: tuple[int, ...]) -> tuple[bool, ...]:
    """Whether the twin must be transposed to line up with the weight. A square one may or may not."""
    if len(twin_shape) != 2 or twin_shape[1:] != shape[:1]:
        return (False,)
    return (False, True) if twin_shape[0] == twin_shape[1] else (True,)


def _open_matched(twin: Tensor, shape: tuple[int, ...], row_axis: int, transposed: bool) -> RowReader:
    values = twin.reals()
    values = np.moveaxis((values.T if transposed else values).reshape(shape or 1), row_axis, 0)
    columns = prod(values.shape[1:])
    return lambda rows: np.asarray(values[rows], np.float32).reshape(-1, columns)


@dataclass(frozen=True)
class FloatRows:
    """A float checkpoint's weight, read in the packed weight's order of rows."""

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


class _ReferenceNames:
    """A reference checkpoint's tensors by name. A checkpoint has no layers to match by."""

    def __init__(self, reference: Graph) -> None:
        self.exact = {tensor.name: tensor for tensor in reference.tensors}
        self.unwrapped = {_WRAPPERS.sub("", name): tensor for name, tensor in self.exact.items()}


def _packed(tensor: Tensor, reference: _ReferenceNames | None) -> PairedWeight:
    packed = tensor.quantizer
    shape = tensor.static_shape or ()
    if isinstance(packed, Undecodable):
        return PairedWeight(tensor.name, shape, None, gap=f"it cannot be decoded: {packed.cause}", is_packed=True)
    assert isinstance(packed, Packed)
    weight = PairedWeight(
        tensor.name, shape, partial(PackedWeightRows, packed, shape), is_packed=True, has_storage=True
    )
    if reference is None:
        return weight
    same = [reference.exact[name] for name in (tensor.name, *tensor.aliases) if name in reference.exact]
    names = [] if same else [_WRAPPERS.sub("", name) for name in (*tensor.aliases, *packed.source_names())]
    found = same[:1] or [reference.unwrapped[name] for name in dict.fromkeys(names) if name in reference.unwrapped]
    readers = [reader for other in found for reader in _arrangements(weight, packed.rotary_heads, other)]
    readers += _experts(weight, names, reference.unwrapped)
    twins = tuple(partial(_already_open, reader) for reader in readers)
    return replace(weight, twins=twins, gap=None if twins else _why_unmatched(found))


def _already_open(reader: RowReader) -> RowReader:
    """The reader itself, as a function that pickles. A checkpoint's rows are read straight from the file."""
    return reader


def _why_unmatched(found: Sequence[Tensor]) -> str:
    if not found or found[0].static_shape is None:
        return "the reference has no such weight"
    return f"the reference's {found[0].name} has another shape, {list(found[0].static_shape)}"


def _arrangements(weight: PairedWeight, heads: int, other: Tensor) -> Iterator[RowReader]:
    """A reader of the other tensor for each order of rows that its shape allows."""
    shape = weight.shape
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
    """A reader of the reference's separate experts, where a converter stacked them into this weight."""
    for name in names if len(weight.shape) == 3 else ():
        before, stacked, after = name.replace(".switch_mlp.", ".experts.").partition(".experts.")
        if stacked and f"{before}.experts.0.{after}" in tensors:
            parts = [tensors.get(f"{before}.experts.{expert}.{after}") for expert in range(weight.shape[0])]
            loads = tuple(part.load for part in parts if part and part.load and part.static_shape == weight.shape[1:])
            if len(loads) == len(parts):
                yield FloatRows(loads, weight.shape)
