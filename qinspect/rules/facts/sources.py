"""What the graph shows of where a tensor's values come from."""

from collections.abc import Iterator

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import SHAPE_OPS
from qinspect.model.walks import CASTS, KEEPS_A_MASK, MOVES_AND_CASTS, layers_between, walk_back

LIKELY_MASK = 9.9e3
"""The usual -1e4, less what rounding the zero point can take off it."""
SURE_MASK = 1e30
"""No real activation comes near this, and the masks that are made of float32's limits lie beyond it."""
_POWERS = frozenset({"SQUARE", "Pow", "Power"})
_TO_WHOLE_NUMBERS = frozenset({"ceil", "ceiling", "floor", "round"})
_FIRST_SIZE_OPERAND = {
    **dict.fromkeys(("range", "constantofshape", "fill"), 0),
    **dict.fromkeys(("expand", "broadcast", "broadcast_to", "tile", "reshape", "pad", "slice", "stridedslice"), 1),
}
"""By operator, the place from which its operands set the size of its result."""


def input_dependent(graph: Graph) -> set[Tensor]:
    """The tensors that change with the inputs' values. The rest are constants, or are made of constants and shapes."""
    varying = {tensor for tensor in graph.tensors if not tensor.is_constant and graph.producer(tensor) is None}
    for layer in graph.layers:
        if layer.op not in SHAPE_OPS and (not layer.inputs or not varying.isdisjoint(layer.inputs)):
            varying.update(layer.outputs)
    return varying


def predicted_length(graph: Graph, output: Tensor) -> Tensor | None:
    """The last tensor of computed values that are made whole numbers and set a size on the way to the output."""
    varying = input_dependent(graph)
    layers = layers_between(graph, (), [output])
    sizes: set[Tensor | None] = set()
    for layer in reversed(layers):
        if not sizes.isdisjoint(layer.outputs):
            if layer.op.lower() in _TO_WHOLE_NUMBERS:
                return layer.outputs[0]
            sizes.update(varying.intersection(layer.inputs))
        elif (first := _FIRST_SIZE_OPERAND.get(layer.op.lower())) is not None:
            sizes.update(varying.intersection(layer.inputs[first:]))
    return None


def zero_by_construction(graph: Graph) -> set[Tensor]:
    """The means of centred values, as in some layer normalizations, and their squares. They hold only noise."""
    zeros: set[Tensor] = set()
    for layer in graph.layers:
        if layer.kind == "mul":
            is_zero = not zeros.isdisjoint(layer.inputs)
        elif layer.kind in MOVES_AND_CASTS or layer.op in _POWERS:
            is_zero = layer.input(0) in zeros
        else:
            is_zero = layer.kind == "mean" and _averages_centred_values(graph, layer)
        if is_zero:
            zeros.update(layer.outputs)
    return zeros


def _before_casts(graph: Graph, tensor: Tensor | None) -> Tensor | None:
    return [None, *walk_back(graph, tensor, CASTS)][-1]


def _maker(graph: Graph, tensor: Tensor | None, kind: str) -> Layer | None:
    """The layer that computes the tensor, apart from casts, if it is of this kind."""
    source = _before_casts(graph, tensor)
    layer = source and graph.producer(source)
    return layer if layer and layer.kind == kind else None


def _averages_centred_values(graph: Graph, outer: Layer) -> bool:
    """Whether it is mean(x - mean(x)), with both means of one shape."""
    centring = _maker(graph, outer.input(0), "sub")
    inner = centring and _maker(graph, centring.input(1), "mean")
    if centring is None or inner is None or not outer.outputs:
        return False
    same_values = _before_casts(graph, inner.input(0)) is _before_casts(graph, centring.input(0))
    return same_values and inner.outputs[0].shape == outer.outputs[0].shape


def shows_a_mask(graph: Graph, tensor: Tensor) -> bool:
    """Whether a huge constant, a selection or one of the model's inputs is merged into the tensor's values."""
    sources = list(_mask_sources(graph, tensor))
    kinds = {layer.kind for layer in map(graph.producer, sources) if layer}
    adds_an_input = "add" in kinds and any(source in graph.inputs for source in sources)
    return "where" in kinds or adds_an_input or any(map(_is_huge_constant, sources))


def _mask_sources(graph: Graph, tensor: Tensor) -> Iterator[Tensor]:
    """The tensor, and those from which a huge value would reach it while still huge."""
    found = {tensor}
    waiting = [tensor]
    while waiting:
        yield (source := waiting.pop())
        layer = graph.producer(source)
        operands = layer.inputs if layer and layer.kind in KEEPS_A_MASK else ()
        new = {operand for operand in operands if operand and operand not in found}
        found |= new
        waiting += new


def _is_huge_constant(tensor: Tensor) -> bool:
    holds_numbers = tensor.grid is not None or (tensor.quantizer is None and "float" in tensor.storage)
    return tensor.is_constant and holds_numbers and bool((np.abs(tensor.reals()) >= LIKELY_MASK).any())
