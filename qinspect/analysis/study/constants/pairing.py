"""Pairs each constant with the reference's, in every arrangement that the reference might hold it in."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from qinspect.analysis.study.constants.conversion import Conversion
from qinspect.analysis.study.constants.rows import GridRows, Matrix, PackedWeightRows, PlainRows
from qinspect.analysis.study.matching import output_axis
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Tensor
from qinspect.model.kept_weight import KeptWeight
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
    """A constant, with all that a worker needs to measure it. Nothing is loaded until it is opened."""

    name: str
    shape: tuple[int, ...]
    open: Callable[[], Matrix] | None
    """None if its values are unknown."""
    twins: tuple[TwinOpener, ...] = ()
    """The ways in which the reference might hold it."""
    twin_name: str | None = None
    gap: str | None = None
    """Why it has no values, or no twin to be compared with."""
    is_packed: bool = False
    has_storage: bool = False
    """Whether it gets the figures of `Storage`."""
    rotary_heads: int = 0
    is_transposed: bool = False
    """A float twin has the last two dimensions the other way round, even if they are equal."""
    row_factors: Array | None = None
    column_factors: Array | None = None
    """With `row_factors`, what takes the twin to the model's scaling."""

    def set_aside(self, reason: str) -> "PairedWeight":
        """The same constant, not to be compared with its twin."""
        return replace(self, twins=(), gap=reason)


def paired_weights(graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> dict[Tensor, PairedWeight]:
    """Every quantized constant, and every float one that has a twin, in the order of computing."""
    is_weight_only = all(tensor.role != "activation" for tensor in graph.quantized.values())
    names = _ReferenceNames(reference, Conversion.between(graph, reference)) if reference else None
    used = (tensor for layer in graph.layers for tensor in layer.inputs if tensor is not None)
    weights = {}
    for tensor in dict.fromkeys((*used, *graph.tensors)):
        if isinstance(tensor.quantizer, Packed | Undecodable):
            weights[tensor] = _packed(tensor, names)
        elif tensor.is_constant and tensor.quantizer is not None:
            weight = _on_grid(graph, tensor, is_weight_only)
            if isinstance(tensor, KeptWeight) and tensor not in pairs:
                weights[tensor] = with_matched(weight, graph, tensor, graph, tensor.original)
            else:
                weights[tensor] = with_matched(weight, graph, tensor, reference, pairs.get(tensor))
        elif names is not None and _holds_floats(tensor):
            weight = plain_weight(graph, tensor)
            if graph.layers:
                weight = with_matched(weight, graph, tensor, reference, pairs.get(tensor))
            else:
                weight = _with_named(weight, tensor, partial(names.conversion.source_names, tensor.name), names)
            if weight.twin_name is not None:
                weights[tensor] = weight
    return weights


def _holds_floats(tensor: Tensor) -> bool:
    shape = tensor.static_shape
    return tensor.is_constant and "float" in tensor.storage and shape is not None and 0 not in shape


def _row_axis(graph: Graph, tensor: Tensor) -> int | None:
    """The axis of a network's constant whose entries count as channels."""
    axis = tensor.grid.channel_axis if tensor.grid else None
    return output_axis(graph, tensor) if axis is None else axis


def _on_grid(graph: Graph, tensor: Tensor, is_weight_only: bool) -> PairedWeight:
    shape = tensor.static_shape or ()
    if tensor.misfit:
        return PairedWeight(tensor.name, shape, None, gap="its parameters do not fit its shape")
    if tensor.grid is None or 0 in shape:
        return PairedWeight(tensor.name, shape, None, gap="it holds no values")
    rows = partial(GridRows, tensor, _row_axis(graph, tensor))
    return PairedWeight(tensor.name, shape, rows, has_storage=_is_compressed(graph, tensor, is_weight_only))


def plain_weight(graph: Graph, tensor: Tensor) -> PairedWeight:
    assert tensor.load is not None
    shape = tensor.static_shape or ()
    row_axis = (_row_axis(graph, tensor) or 0) if graph.layers else None
    return PairedWeight(tensor.name, shape, partial(PlainRows, tensor.load, shape, row_axis))


def with_matched(
    weight: PairedWeight, graph: Graph, tensor: Tensor, reference: Graph | None, twin: Tensor | None
) -> PairedWeight:
    """A network's constant with the twin that was found by matching the two graphs."""
    if weight.open is None or reference is None or twin is None or twin.misfit:
        return weight
    shape = weight.shape
    if tensor.quantizer is None and is_vector(shape):
        return replace(weight, twins=(partial(_open_matched, twin, (prod(shape),), 0, False),), twin_name=twin.name)
    axes = output_axis(graph, tensor), output_axis(reference, twin)
    transposings = _transposings(shape, twin.static_shape or (), *axes)
    twins = tuple(partial(_open_matched, twin, shape, _row_axis(graph, tensor) or 0, each) for each in transposings)
    return replace(weight, twins=twins, twin_name=twin.name)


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


def _transposings(
    shape: tuple[int, ...], twin_shape: tuple[int, ...], outputs: int | None, twin_outputs: int | None
) -> tuple[bool, ...]:
    """Whether the twin must be transposed to line up with the weight, given the axis of each one's outputs.

    A square twin may or may not, unless both layers say how they read their weights.
    """
    if len(twin_shape) != 2 or twin_shape[1:] != shape[:1]:
        return (False,)
    if twin_shape[0] != twin_shape[1]:
        return (True,)
    if len(shape) != 2 or outputs is None or twin_outputs is None:
        return (False, True)
    return (outputs != twin_outputs,)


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


class _ReferenceNames:
    """A reference checkpoint's tensors by name. A checkpoint has no layers to match by."""

    def __init__(self, reference: Graph, conversion: Conversion) -> None:
        self.conversion = conversion
        self.exact = {tensor.name: tensor for tensor in reference.tensors}
        self.unwrapped = {_WRAPPERS.sub("", name): tensor for name, tensor in self.exact.items()}


def _packed(tensor: Tensor, reference: _ReferenceNames | None) -> PairedWeight:
    packed = tensor.quantizer
    shape = tensor.static_shape or ()
    if isinstance(packed, Undecodable):
        return PairedWeight(tensor.name, shape, None, gap=f"it cannot be decoded: {packed.cause}", is_packed=True)
    assert isinstance(packed, Packed)
    rows = partial(PackedWeightRows, packed, shape)
    weight = PairedWeight(tensor.name, shape, rows, is_packed=True, has_storage=True, rotary_heads=packed.rotary_heads)
    weight = replace(weight, is_transposed=packed.is_transposed)
    return weight if reference is None else _with_named(weight, tensor, packed.source_names, reference)


def _with_named(
    weight: PairedWeight, tensor: Tensor, source_names: Callable[[], Sequence[str]], reference: _ReferenceNames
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
