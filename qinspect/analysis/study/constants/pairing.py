"""Pairs each constant with the reference's, in every arrangement that the reference might hold it in."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from qinspect.analysis.study.constants.by_name import ReferenceNames, packed_weight, with_named
from qinspect.analysis.study.constants.conversion import Conversion
from qinspect.analysis.study.constants.rows import GridRows, PlainRows
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.analysis.study.matching import is_one_filter, output_axis
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Tensor
from qinspect.model.kept_weight import KeptWeight
from qinspect.model.packed import Packed, RowReader, Undecodable
from qinspect.model.place import place_of

_FOUR_BIT_LEVELS = 16
_EIGHT_BIT_LEVELS = 256


def paired_weights(graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> dict[Tensor, PairedWeight]:
    """Every quantized constant, and every float one that has a twin, in the order of computing."""
    is_weight_only = all(tensor.role != "activation" for tensor in graph.quantized.values())
    names = ReferenceNames(reference, Conversion.between(graph, reference)) if reference else None
    used = (tensor for layer in graph.layers for tensor in layer.inputs if tensor is not None)
    weights = {}
    for tensor in dict.fromkeys((*used, *graph.tensors)):
        if isinstance(tensor.quantizer, Packed | Undecodable):
            weights[tensor] = packed_weight(tensor, names)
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
                weight = with_named(weight, tensor, partial(names.conversion.source_names, tensor.name), names)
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
    rows = partial(PlainRows, tensor.load, shape, row_axis, is_one_filter(graph, tensor))
    return PairedWeight(tensor.name, shape, rows)


def with_matched(
    weight: PairedWeight, graph: Graph, tensor: Tensor, reference: Graph | None, twin: Tensor | None
) -> PairedWeight:
    """A network's constant with the twin that was found by matching the two graphs."""
    if weight.open is None or reference is None or twin is None or twin.misfit:
        return weight
    shape = weight.shape
    if tensor.quantizer is None and is_vector(shape) and not is_one_filter(graph, tensor):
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
