"""Reads from the two graphs which steps beside a layer were folded into its weights, or added to make up for them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qinspect.analysis.study.matching import stored_constant
from qinspect.model.channel_steps import output_channels, steps_after
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import CASTS, MOVES_AND_CASTS, PRODUCTS, walk_back, walk_forward
from qinspect_kernels.number_types import Array

_EPSILONS = (1e-5, 1e-3)
"""Batch normalization's in PyTorch and in Keras. A Layer does not keep its own."""


class Folded(NamedTuple):
    """Factors that the graphs show to be in a layer's weights."""

    factors: Array
    moves_bias: bool = False
    """The step also added to the layer's result, so the bias is no longer the reference's."""


class Neighbours:
    """The layers around each weight, in a model and in its reference."""

    def __init__(self, graph: Graph, reference: Graph, pairs: Mapping[Tensor, Tensor]) -> None:
        self.graph = graph
        self._reference = reference
        self._pairs = pairs
        self._paired = {*pairs, *pairs.values()}

    def folded(self, weight: Tensor) -> Iterator[Folded]:
        """The factors of the steps that only one of the two models has, just before or after the weight's layer."""
        twin = self._pairs.get(weight)
        for layer in self._beside(self.graph, weight):
            yield from (Folded(1 / factors) for factors, _ in self._multipliers(self.graph, layer))
        for layer in self._beside(self._reference, twin):
            yield from self._multipliers(self._reference, layer)
        if (gain := self.folded_gain(weight)) is not None:
            yield Folded(gain, moves_bias=True)

    def folded_gain(self, weight: Tensor) -> Array | None:
        """What the reference multiplies each of a convolution's outputs by, in steps that the model does not have."""
        twin = self._pairs.get(weight)
        ours = _layer_of(self.graph, weight)
        theirs = _layer_of(self._reference, twin)
        channels = output_channels(theirs)
        if ours is None or theirs is None or channels is None:
            return None
        gain = steps_after(self._reference, theirs, channels).gain
        if (gain == 1).all() or (steps_after(self.graph, ours, channels).gain != 1).any():
            return None
        return gain.astype(np.float32)

    def follows_a_new_step(self, weight: Tensor) -> bool:
        """Whether the weight's layer takes its input from a product or a custom operator that the reference lacks."""
        ours = _before(self.graph, _layer_of(self.graph, weight))
        if ours is None or ours.kind not in ("dense", "other"):
            return False
        if ours.kind == "dense":
            matrix = stored_constant(self.graph, ours.input(1))
            return matrix is not None and matrix not in self._pairs
        return all(layer.op != ours.op for layer in self._reference.layers)

    def is_a_table(self, weight: Tensor) -> bool:
        """Whether rows are only looked up in it. An embedding table is too large to search for factors."""
        users = self.graph.consumers(weight)
        return bool(users) and all(layer.kind == "pick" for layer in users)

    def after_lookup(self, weight: Tensor) -> tuple[Array | None, Array | None]:
        """What only the model multiplies a table's rows and its columns by, once the rows are looked up."""
        lookup = next((layer for layer in self.graph.consumers(weight) if layer.kind == "pick"), None)
        scaling = _after(self.graph, lookup)
        if lookup is None or scaling is None or scaling.kind != "mul":
            return None, None
        by_row = next(self._looked_up_with(lookup, scaling), None)
        last = scaling if by_row is None else _after(self.graph, scaling)
        by_column = next(self._multipliers(self.graph, last), None) if last else None
        return by_row, None if by_column is None else by_column.factors

    def _looked_up_with(self, lookup: Layer, scaling: Layer) -> Iterator[Array]:
        """The vectors, of the model alone, from which `scaling` gets a factor by the indices of `lookup`."""
        for other in (self.graph.producer(tensor) for tensor in scaling.inputs if tensor is not None):
            if other is not None and other.kind == "pick" and other.input(1) is lookup.input(1):
                yield from self._own_vectors(self.graph, other.inputs[:1])

    def bias_of(self, weight: Tensor) -> Tensor | None:
        """The constant that is added to the result of the weight's layer."""
        layer = _layer_of(self.graph, weight)
        if layer is None:
            return None
        after = _after(self.graph, layer)
        addends = (layer.input(2), *(after.inputs if after and after.kind == "add" else ()))
        return next(filter(None, (stored_constant(self.graph, tensor) for tensor in addends)), None)

    def _beside(self, graph: Graph, weight: Tensor | None) -> Iterator[Layer]:
        layer = _layer_of(graph, weight)
        return filter(None, (_before_levelling(graph, layer), _after(graph, layer)))

    def _multipliers(self, graph: Graph, layer: Layer) -> Iterator[Folded]:
        """What the layer multiplies each channel by, if the other model has no such constant."""
        values = self._own_vectors(graph, layer.inputs)
        if layer.op == "BatchNormalization" and len(values) == 4:
            gamma, _, _, variance = values
            yield from (Folded(gamma / np.sqrt(variance + epsilon), moves_bias=True) for epsilon in _EPSILONS)
        elif values and layer.kind in ("mul", "scale"):
            yield Folded(values[0], moves_bias=True)
        elif layer.kind == "div":
            yield from (Folded(1 / divisors) for divisors in self._own_vectors(graph, layer.inputs[1:]))

    def _own_vectors(self, graph: Graph, inputs: Sequence[Tensor | None]) -> list[Array]:
        """The values of those inputs that are constant vectors with no twin."""
        constants = filter(None, (stored_constant(graph, tensor) for tensor in inputs))
        own = [t for t in constants if t not in self._paired and not t.misfit and is_vector(t.static_shape or ())]
        return [np.asarray(tensor.reals(), np.float32).ravel() for tensor in own]


def _layer_of(graph: Graph, weight: Tensor | None) -> Layer | None:
    """The dense layer, convolution or transposed convolution whose weights these are."""
    for tensor in walk_forward(graph, weight, MOVES_AND_CASTS):
        for layer in graph.consumers(tensor):
            if (layer.kind in PRODUCTS or layer.weight_layout) and layer.input(1) is tensor and layer.outputs:
                return layer
    return None


def _before(graph: Graph, layer: Layer | None) -> Layer | None:
    sources = list(walk_back(graph, layer.input(0), MOVES_AND_CASTS)) if layer else []
    return graph.producer(sources[-1]) if sources else None


def _before_levelling(graph: Graph, layer: Layer | None) -> Layer | None:
    """The step before the layer, past a division by a computed size that treats all channels alike."""
    step = _before(graph, layer)
    if layer is None or step is None or step.kind != "div" or stored_constant(graph, step.input(1)) is not None:
        return step
    return _before(graph, step) if _may_be_one_for_all_channels(step.input(1), layer) else step


def _may_be_one_for_all_channels(divisor: Tensor | None, layer: Layer) -> bool:
    """Whether the divisor has a single value along the layer's input channels, or no known shape.

    The factors behind a divisor of no known shape are only offered: they must still fit the weights' values.
    """
    if divisor is None or divisor.shape is None:
        return True
    axes_after = layer.axes_after_channels
    return len(divisor.shape) <= axes_after or divisor.shape[-1 - axes_after].exact == 1


def _after(graph: Graph, layer: Layer | None) -> Layer | None:
    results = list(walk_forward(graph, layer.outputs[0], CASTS)) if layer else []
    consumers = graph.consumers(results[-1]) if results else []
    return consumers[0] if len(consumers) == 1 else None
