"""Runs a part of an IR on OpenVINO's CPU plugin."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from xml.etree.ElementTree import Element

from qinspect.engines.base import RunOptions, needed_values
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.formats.openvino.cutter import IrPart
from qinspect.model.graph import Graph, Tensor, Values

_GIVEN = "given "
"""Starts the name of an input. The layer that computes the same tensor may be named by its key too."""


class OpenVinoCutSession(OpenVinoSession):
    def __init__(self, graph: Graph, given: Collection[Tensor], wanted: Collection[Tensor], threads: int) -> None:
        self._given = dict.fromkeys([*graph.inputs, *given])
        self._wanted = wanted
        super().__init__(graph, (), RunOptions(threads))
        self._fed = [tensor.key for tensor in graph.inputs if tensor in wanted]
        self._inputs = [name.removeprefix(_GIVEN) for name in self._inputs]
        self.needs = frozenset({*self._inputs, *self._fed})

    def run(self, feed: Values) -> Values:
        return super().run(needed_values(self._graph, self.needs, feed))

    def _net(self, named: Iterable[Tensor], tapped: Iterable[Tensor]) -> Element:
        part = IrPart(self._graph)
        for tensor in named:
            part.rename(tensor, tensor.key)
        for tensor in self._given:
            part.feed(tensor, _GIVEN + tensor.key, [size.exact or size for size in tensor.shape or ()])
        for tensor in self._wanted:
            part.give(tensor, f"result {tensor.key}")
        return part.net()
