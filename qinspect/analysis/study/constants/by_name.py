"""Pairs a checkpoint's tensors with the reference's by their names, since a checkpoint has no layers to match."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from qinspect.analysis.study.constants.conversion import Conversion
from qinspect.analysis.study.constants.rows import PackedWeightRows
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, RowReader, Undecodable
from qinspect_kernels.blocks.rows import widen
from qinspect_kernels.number_types import Array

_WRAPPERS = re.compile(r"^(?:(?:model|transformer|language_model)\.)+|\.weight$")
_CONV1D = re.compile(r"\.c_(attn|proj|fc)\b")
"""GPT-2 stores these as [inputs, outputs]."""


@dataclass(frozen=True)
class FloatRows:
    """A float checkpoint's weight, read in the packed weight's order of rows."""

    loads: tuple[Callable[[], Array], ...]
    """One for the whole weight, or one for each expert."""
    shape: tuple[int, ...]
    transposed: bool = False
    heads: int = 0
    """In each of this many heads, rows i of the first and the second half become rows 2i and 2i + 1."""
    offset: float = 0.0
    """What the converter adds to every value."""

    def __call__(self, rows: slice) -> Array:
        return self._stored(rows) + self.offset if self.offset else self._stored(rows)

    def _stored(self, rows: slice) -> Array:
        if len(self.loads) == 1 and not self.transposed and not self.heads:
            return widen(self.loads[0]().reshape(-1, self.shape[-1])[rows])
        expert, row = np.divmod(np.arange(*rows.indices(prod(self.shape[:-1]))), self.shape[-2])
        if self.heads:
            size = self.shape[-2] // self.heads
            row = row // size * size + row % 2 * (size // 2) + row % size // 2
        if len(self.loads) > 1:
            return np.concatenate([widen(self.loads[e]()[row[expert == e]]) for e in np.unique(expert)])
        stored = self.loads[0]()
        stored = stored.reshape(-1, *(stored.shape[-2:] if self.transposed else self.shape[-2:]))
        return widen((stored.swapaxes(1, 2) if self.transposed else stored)[expert, row])


class ReferenceNames:
    """A reference checkpoint's tensors by name."""

    def __init__(self, reference: Graph, conversion: Conversion) -> None:
        self.conversion = conversion
        self.exact = {tensor.name: tensor for tensor in reference.tensors}
        self.unwrapped = {_WRAPPERS.sub("", name): tensor for name, tensor in self.exact.items()}


def packed_weight(tensor: Tensor, reference: ReferenceNames | None) -> PairedWeight:
    """A checkpoint's quantized weight, with its twin if there is a reference."""
    packed = tensor.quantizer
    shape = tensor.static_shape or ()
    if isinstance(packed, Undecodable):
        return PairedWeight(tensor.name, shape, None, gap=f"it cannot be decoded: {packed.cause}", is_packed=True)
    assert isinstance(packed, Packed)
    rows = partial(PackedWeightRows, packed, shape)
    weight = PairedWeight(tensor.name, shape, rows, is_packed=True, has_storage=True, rotary_heads=packed.rotary_heads)
    weight = replace(weight, is_transposed=packed.is_transposed)
    return weight if reference is None else with_named(weight, tensor, packed.source_names, reference)


def with_named(
    weight: PairedWeight, tensor: Tensor, source_names: Callable[[], Sequence[str]], reference: ReferenceNames
) -> PairedWeight:
    """A checkpoint's tensor with the twin that has its name, or a name from which the converter makes its own."""
    same = [reference.exact[name] for name in (tensor.name, *tensor.aliases) if name in reference.exact]
    names = [] if same else [_WRAPPERS.sub("", name) for name in (tensor.name, *tensor.aliases, *source_names())]
    found = same[:1] or [reference.unwrapped[name] for name in dict.fromkeys(names) if name in reference.unwrapped]
    readers = [(other.name, each) for other in found for each in _arrangements(weight, other, reference.conversion)]
    readers += _experts(weight, names, reference.unwrapped)
    if not readers:
        return replace(weight, gap=_why_unmatched(found))
    twins = tuple(partial(_already_open, reader) for _, reader in readers)
    return replace(weight, twins=twins, twin_name=readers[0][0])


def _already_open(reader: RowReader) -> RowReader:
    """The reader itself, as a function that pickles. A checkpoint's rows are read straight from the file."""
    return reader


def _why_unmatched(found: Sequence[Tensor]) -> str:
    if not found or found[0].static_shape is None:
        return "the reference has no such weight"
    return f"the reference's {found[0].name} has another shape, {list(found[0].static_shape)}"


def _arrangements(weight: PairedWeight, other: Tensor, conversion: Conversion) -> Iterator[RowReader]:
    """A reader of the other tensor for each order of rows that its shape and the converter allow."""
    shape = weight.shape
    is_plain_vector = not weight.is_packed and is_vector(shape)
    if isinstance(other.quantizer, Packed):
        if other.static_shape == shape and not is_plain_vector:
            yield other.quantizer.decode
    elif other.load is not None:
        if other.static_shape == shape and not weight.is_transposed:
            matrix = (prod(shape), 1) if is_plain_vector else shape
            for heads in conversion.interleavings(weight.name):
                if not heads or (len(matrix) == 2 and matrix[0] % (2 * heads) == 0):
                    yield FloatRows((other.load,), matrix, heads=heads, offset=conversion.offset(weight.name))
        flipped = not is_plain_vector and len(shape) > 1 and other.static_shape == (*shape[:-2], shape[-1], shape[-2])
        if flipped and (other.static_shape != shape or weight.is_transposed or _CONV1D.search(other.name)):
            yield FloatRows((other.load,), shape, transposed=True)


def _experts(weight: PairedWeight, names: Sequence[str], tensors: dict[str, Tensor]) -> Iterator[tuple[str, RowReader]]:
    """A name and a reader for the reference's separate experts, where a converter stacked them into this weight."""
    for name in names if len(weight.shape) == 3 else ():
        before, stacked, after = name.replace(".switch_mlp.", ".experts.").partition(".experts.")
        if stacked and f"{before}.experts.0.{after}" in tensors:
            parts = [tensors.get(f"{before}.experts.{expert}.{after}") for expert in range(weight.shape[0])]
            loads = tuple(part.load for part in parts if part and part.load and part.static_shape == weight.shape[1:])
            if len(loads) == len(parts):
                yield name, FloatRows(loads, weight.shape)
