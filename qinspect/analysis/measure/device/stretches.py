"""Divides a model into the stretches between the tensors that a device has given."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from qinspect.analysis.measure.outputs.compared import is_real, selects
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import SHAPE_OPS, SUBGRAPH_OPS
from qinspect.model.walks import CASTS, KEEPS_GRID, PRODUCTS, computed_from

_ONLY_MOVES = KEEPS_GRID | {"pick", "pad"}
_EXACT_IN_INTEGERS = _ONLY_MOVES | PRODUCTS | {"add", "sub", "mul", "concat", "minimum", "maximum", "where", "scale"}
_APPROXIMATED_STEPS = 3
_RUN_TIME_RANGE_STEPS = 6
"""A layer that quantizes its own input as it runs does so on one device, and not on another."""
_SUBGRAPH_STEPS = 25
"""The roundings inside a subgraph cannot be flipped to see what they do, so a tenth of the range is allowed."""
_LEVELS_PER_STEP = 256
"""Devices keep multipliers and tables in 16 bits or so, which shows in a tensor of 16 bits."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """The layers that compute one tensor from the nearest ones whose values on the device are known."""

    end: Tensor
    sources: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    """In the order of computing."""
    roundings: tuple[Tensor, ...]
    """The tensors inside it that round new values. The device may have rounded those differently."""

    @cached_property
    def working_layers(self) -> tuple[Layer, ...]:
        """The layers that users know: not the quantizers, unless there is nothing else."""
        return tuple(layer for layer in self.layers if not _only_casts(layer)) or self.layers

    @cached_property
    def is_comparable(self) -> bool:
        """Whether its end can be compared.

        Indices and sorted values cannot, since one rounding changes them at will.
        """
        return is_real(self.end) and not any(map(selects, self.layers))

    @cached_property
    def is_approximated(self) -> bool:
        """Whether devices compute it with tables, fixed point or short floats, like a softmax or a float result."""
        ends_in_float = self.end.quantizer is None and not all(map(_only_casts, self.layers))
        return ends_in_float or any(
            layer.kind not in _EXACT_IN_INTEGERS and not _only_casts(layer) for layer in self.layers
        )

    @property
    def spreads_rounding(self) -> bool:
        """Whether a healthy device may differ at its end by more than `own_steps`."""
        return bool(self.roundings) or self.is_approximated

    @cached_property
    def own_steps(self) -> int:
        """By how many steps two healthy devices may differ at its end, if they agree on every tensor inside it."""
        grid = self.end.grid
        steps = 1
        if self.is_approximated:
            steps = _APPROXIMATED_STEPS
        if any(layer.dynamic for layer in self.layers):
            steps = _RUN_TIME_RANGE_STEPS
        if any(layer.op in SUBGRAPH_OPS for layer in self.layers):
            steps = _SUBGRAPH_STEPS
        return steps * (max(grid.levels // _LEVELS_PER_STEP, 1) if grid and grid.dtype.is_integer else 1)


def find_stretches(graph: Graph, known: Collection[Tensor]) -> list[Stretch]:
    """The stretch that ends at each of the known tensors, in the order of computing."""
    given = {*known, *graph.inputs}
    varying = computed_from(graph, set(graph.inputs))
    order = {layer: index for index, layer in enumerate(graph.layers)}
    stretches = []
    for end in (tensor for layer in graph.layers for tensor in layer.outputs if tensor in given):
        layers, sources = _walk_to(graph, end, given, varying)
        layers.sort(key=order.__getitem__)
        inside = (tensor for layer in layers for tensor in layer.outputs if tensor not in given)
        roundings = tuple(tensor for tensor in inside if _rounds_new_values(graph, tensor))
        stretches.append(Stretch(end, tuple(sources), tuple(layers), roundings))
    return stretches


def _walk_to(graph: Graph, end: Tensor, given: set[Tensor], varying: set[Tensor]) -> tuple[list[Layer], list[Tensor]]:
    """The layers on which the end's values depend, back to the given tensors, and those tensors."""
    layers: dict[Layer, None] = {}
    sources: dict[Tensor, None] = {}
    waiting = [end]
    while waiting:
        layer = graph.producer(waiting.pop())
        if layer is None or layer in layers or layer.op in SHAPE_OPS:
            continue
        layers[layer] = None
        for tensor in filter(None, layer.inputs):
            if tensor in given:
                sources[tensor] = None
            elif tensor in varying:
                waiting.append(tensor)
    return list(layers), list(sources)


def _only_casts(layer: Layer) -> bool:
    return layer.kind in CASTS or layer.op == "DequantizeLinear"


def _rounds_new_values(graph: Graph, tensor: Tensor) -> bool:
    if tensor.quantizer is None or tensor.scope:
        return False
    origin = graph.origin(tensor)
    if origin is None or origin.kind == "quantize" or not (origin.kind in _ONLY_MOVES or _only_casts(origin)):
        return True
    source = origin.input(0)
    return source is None or source.quantizer is None
