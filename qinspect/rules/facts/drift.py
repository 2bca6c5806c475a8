"""How accumulated error changes from each compared activation to the next."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, isnan
from typing import NamedTuple

from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import Measurements

_CLEAN_DB = 30.0
"""One 8-bit quantizer leaves about this much, so losing what lies above it is no jump."""
_RUINED_DB = -10.0
"""Below this, a figure tells only how large the wrong values are."""


class Stage(NamedTuple):
    """An activation that was compared with its twin. All figures are accumulated SQNR."""

    tensor: Tensor
    before_db: float
    """The worst of the nearest compared tensors that it is computed from. Inf if there is none."""
    after_db: float
    lasting_db: float
    """The best that the error recovers to on its way to an output, along the path where it recovers least."""

    @property
    def drop_db(self) -> float:
        return min(self.before_db, _CLEAN_DB) - max(self.after_db, _RUINED_DB)


class Drift:
    """The accumulated error of a model's activations, laid over its graph."""

    def __init__(self, graph: Graph, measurements: Measurements) -> None:
        self._graph = graph
        self._levels: dict[Tensor, float] = {}
        for tensor in graph.tensors:
            measurement = None if tensor.is_constant else measurements.of(tensor)
            if measurement is not None and measurement.accumulated is not None:
                sqnr_db = measurement.accumulated.sqnr_db
                self._levels[tensor] = -inf if isnan(sqnr_db) else sqnr_db
        sources = {graph.unrounded(tensor): tensor for tensor in self._levels}
        self._rounded = {source: tensor for source, tensor in sources.items() if source and source not in self._levels}
        """A residual branch often takes a tensor before its rounding. The rounded one then stands for it."""

    def stages(self, outputs: Mapping[Tensor, float]) -> list[Stage]:
        """The compared activations that lead to these outputs, in the order of computing. Each output has its SQNR."""
        before = self._reaching()
        lasting = self._lasting(outputs)
        return [Stage(t, before[t], self._levels[t], lasting[t]) for t in before if t in self._levels and t in lasting]

    def place_of(self, tensor: Tensor) -> list[Tensor]:
        """The tensor, the nearest compared tensors before it, and all that lies between them, constants included."""
        place = {tensor: None}
        waiting = [tensor]
        while waiting:
            layer = self._graph.producer(waiting.pop())
            for operand in filter(None, layer.inputs if layer else ()):
                is_own_source = layer is not None and layer.kind == "quantize"
                nearest = operand if is_own_source else self._rounded.get(operand, operand)
                if nearest not in place and nearest not in self._levels:
                    waiting.append(nearest)
                place[nearest] = None
        return list(place)

    def _reaching(self) -> dict[Tensor, float]:
        reaching = dict.fromkeys(self._graph.inputs, inf)
        for layer in self._graph.layers:
            operands = [tensor for tensor in layer.inputs if tensor]
            if layer.kind != "quantize":
                operands = [self._rounded.get(tensor, tensor) for tensor in operands]
            levels = (self._levels.get(tensor, reaching.get(tensor, inf)) for tensor in operands)
            reaching |= dict.fromkeys(layer.outputs, min(levels, default=inf))
        return reaching

    def _lasting(self, outputs: Mapping[Tensor, float]) -> dict[Tensor, float]:
        lasting = dict(outputs)
        for layer in reversed(self._graph.layers):
            onward = [lasting[tensor] for tensor in layer.outputs if tensor in lasting]
            for tensor in filter(None, layer.inputs if onward else ()):
                by_this_layer = max(min(onward), self._levels.get(tensor, -inf))
                lasting[tensor] = min(lasting.get(tensor, inf), by_this_layer)
        for source, rounded in self._rounded.items():
            if source in lasting:
                lasting[rounded] = max(lasting[source], self._levels[rounded])
        return lasting
