"""A changed copy of the net or of a subgraph. It shares every untouched element with the original."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from xml.etree.ElementTree import Element, SubElement

from qinspect.formats.openvino.document import Node
from qinspect.formats.openvino.element_types import ElementType

Link = tuple[str, str]
"""The ids of a layer and of one of its output ports."""

_OPSETS = {"FakeConvert": "opset13", "Gather": "opset8"}
"""The layers that are not added as in opset1. A Gather takes negative indices since opset8."""


def changed(element: Element, children: Iterable[Element] | None = None, /, **attributes: str) -> Element:
    """A shallow copy, with other children or attributes."""
    copy = Element(element.tag, element.attrib | attributes)
    copy.text = element.text
    copy.tail = element.tail
    copy.extend(list(element if children is None else children))
    return copy


def output_port(port_id: str, element: ElementType, shape: Sequence[int]) -> Element:
    port = Element("port", id=port_id, precision=element.precision)
    for size in shape:
        SubElement(port, "dim").text = str(size)
    return port


def _source(edge: Element) -> Link:
    return edge.attrib["from-layer"], edge.attrib["from-port"]


class IrCopy:
    def __init__(self, body: Element, nodes: Sequence[Node]) -> None:
        self.body = body
        self.nodes = nodes
        self.layers = {layer.attrib["id"]: layer for layer in body.iterfind("layers/layer")}
        self._edges: dict[str, list[Element]] = {}
        """By the layer that they lead to."""
        for edge in body.iterfind("edges/edge"):
            self._edges.setdefault(edge.attrib["to-layer"], []).append(edge)
        self._free_ids = (str(number) for number in count(len(nodes)) if str(number) not in self.layers)

    def add(
        self,
        op: str,
        name: str,
        data: Mapping[str, str],
        inputs: Sequence[Link],
        output: Element | None = None,
        layer_id: str | None = None,
    ) -> Link:
        """Add a layer, or replace the one with this id."""
        layer_id = layer_id or next(self._free_ids)
        version = _OPSETS.get(op, "opset1")
        layer = self.layers[layer_id] = Element("layer", id=layer_id, name=name, type=op, version=version)
        if data:
            SubElement(layer, "data", dict(data))
        if inputs:
            SubElement(layer, "input").extend([Element("port", id=str(index)) for index in range(len(inputs))])
        self._edges[layer_id] = [
            Element("edge", {"from-layer": source, "from-port": port, "to-layer": layer_id, "to-port": str(index)})
            for index, (source, port) in enumerate(inputs)
        ]
        if output is None:
            return layer_id, ""
        SubElement(layer, "output").append(output)
        return layer_id, output.attrib["id"]

    def remove(self, layer_id: str) -> None:
        del self.layers[layer_id]
        self._edges.pop(layer_id, None)

    def inputs(self, layer_id: str) -> list[Link]:
        edges = sorted(self._edges.get(layer_id, ()), key=lambda edge: int(edge.attrib["to-port"]))
        return [_source(edge) for edge in edges]

    def redirect(self, layer_id: str, successors: Mapping[Link, Link]) -> None:
        """Make the layer read each of these outputs' successor instead."""
        edges = self._edges.get(layer_id, [])
        for index, edge in enumerate(edges):
            if link := successors.get(_source(edge)):
                edges[index] = changed(edge, **{"from-layer": link[0], "from-port": link[1]})

    def element(self) -> Element:
        groups = {"layers": self.layers.values(), "edges": [edge for edges in self._edges.values() for edge in edges]}
        return changed(self.body, [changed(child, groups.pop(child.tag, None)) for child in self.body])
