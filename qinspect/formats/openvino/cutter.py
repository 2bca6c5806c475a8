"""Cuts out of an IR the layers that compute some tensors from others, and writes them as an IR of their own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from qinspect.errors import FileError
from qinspect.formats.excerpt import Excerpt
from qinspect.formats.openvino.copy import IrCopy, Link, changed, output_port
from qinspect.formats.openvino.element_types import ELEMENT_TYPES, VERSION_STAMP, ElementType
from qinspect.formats.openvino.reader import IrSource
from qinspect.formats.openvino.saving import with_weights, write_xml
from qinspect.model.graph import Graph, Tensor
from qinspect_kernels.number_types import Array


class IrPart:
    """A copy of the net that is given new inputs and results, and then drops all that those results do not need."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._source: IrSource = graph.source
        self._draft = IrCopy(self._source.net, self._source.bodies[self._source.net])
        self._successors: dict[Link, Link] = {}
        self._results: list[str] = []
        self.constants: dict[Element, bytes] = {}
        """By a new Const's <data>, its bytes."""

    def feed(self, tensor: Tensor, name: str, sizes: Sequence[object], *, rounded: bool = False) -> None:
        """Have the tensor's readers take a new input. With `rounded`, the tensor's own quantizer takes it instead."""
        parameter = self._add_source("Parameter", tensor, name, sizes)
        if rounded:
            quantizer, _ = self._source.link(tensor)
            self._draft.redirect(quantizer, {self._draft.inputs(quantizer)[0]: parameter})
        else:
            self._successors[self._source.link(tensor)] = parameter

    def hold(self, tensor: Tensor, values: Array) -> None:
        """Have the tensor's readers take a new constant."""
        stored = self.element_type(tensor).pack(values)
        link = self._add_source("Const", tensor, tensor.name, values.shape, {"size": str(len(stored))})
        self._successors[self._source.link(tensor)] = link
        self.constants[self._draft.layers[link[0]][0]] = stored

    def give(self, tensor: Tensor, name: str) -> None:
        """Add a result, which is what the tensor's own producer computes."""
        link = self._source.link(tensor)
        result, _ = self._draft.add(
            "Result", name, {}, [self._successors[link] if tensor in self._graph.inputs else link]
        )
        self._results.append(result)

    def rename(self, tensor: Tensor, name: str) -> None:
        """Give another name to the layer that computes the tensor."""
        layer_id, _ = self._source.link(tensor)
        self._draft.layers[layer_id] = changed(self._draft.layers[layer_id], name=name)

    def net(self) -> Element:
        kept = set(self._results)
        waiting = [source for result in self._results for source, _ in self._draft.inputs(result)]
        while waiting:
            layer_id = waiting.pop()
            if layer_id not in kept:
                kept.add(layer_id)
                self._draft.redirect(layer_id, self._successors)
                waiting += [source for source, _ in self._draft.inputs(layer_id)]
        kept |= self._assignments(kept)
        for layer_id in self._draft.layers.keys() - kept:
            self._draft.remove(layer_id)
        return self._draft.element()

    def _assignments(self, kept: Collection[str]) -> set[str]:
        """The ids of the Assign layers that the kept ReadValue layers need, each now writing back what was read.

        The new state would matter only to a later run, and computing it could take the rest of the model.
        """
        nodes = self._draft.nodes
        reads = {node.data.get("variable_id"): node for node in nodes if node.type == "ReadValue" and node.id in kept}
        ids = set()
        for node in nodes:
            if node.type == "Assign" and (read := reads.get(node.data.get("variable_id"))):
                state = read.id, read.output_ports[0].attrib["id"]
                self._draft.redirect(node.id, dict.fromkeys(self._draft.inputs(node.id), state))
                ids.add(node.id)
        return ids

    def element_type(self, tensor: Tensor) -> ElementType:
        node, port_id = self._source.ports[tensor.key]
        port = next(port for port in node.output_ports if port.get("id") == port_id)
        spelling = node.data["element_type"] if node.type == "Parameter" else port.get("precision", "")
        if spelling not in ELEMENT_TYPES:
            raise FileError(self._graph.path, f"it cannot be cut at {tensor.name!r}, whose type it does not state")
        return ELEMENT_TYPES[spelling]

    def _add_source(
        self, op: str, tensor: Tensor, name: str, sizes: Sequence[object], more: Mapping[str, str] | None = None
    ) -> Link:
        element = self.element_type(tensor)
        port = output_port("0", element, [size if isinstance(size, int) else -1 for size in sizes])
        port.set("names", name.replace(",", "\\,"))
        data = {"element_type": element.name, "shape": ",".join(map(str, sizes)), **(more or {})}
        return self._draft.add(op, name, data, [], port)


def write_cut(graph: Graph, excerpt: Excerpt, path: Path) -> None:
    """Write the excerpt as an IR.

    Each quantized input keeps its FakeQuantize, without which OpenVINO would compute the layer in float.
    """
    part = IrPart(graph)
    for tensor in excerpt.inputs:
        rounded = tensor.quantizer is not None
        name = f"{tensor.name}/unrounded" if rounded else tensor.name
        part.feed(tensor, name, excerpt.values[tensor].shape, rounded=rounded)
    for tensor in excerpt.constants:
        part.hold(tensor, excerpt.values[tensor])
    part.give(excerpt.output, f"{excerpt.output.name}/result")
    net = with_weights(part.net(), graph.source.weights.stored, part.constants, path.with_suffix(".bin"))
    net = _without_notes(deepcopy(net))
    _fix_sizes(graph, net, excerpt)
    write_xml(net, path)


def _without_notes(net: Element) -> Element:
    """The net without its converter's settings, which hold paths. The release stays, as it tells how u3 is packed."""
    bare = Element("net", name="part", version=net.attrib["version"])
    bare.extend(child for child in net if child.tag in ("layers", "edges"))
    SubElement(bare, "rt_info").extend(net.findall(VERSION_STAMP))
    return bare


def _fix_sizes(graph: Graph, net: Element, excerpt: Excerpt) -> None:
    """State the sizes on the layers' output ports. OpenVINO works them out anew, but other readers do not."""
    layers = {layer.attrib["id"]: layer for layer in net.iterfind("layers/layer")}
    for tensor, values in excerpt.values.items():
        node, port_id = graph.source.ports[tensor.key]
        ports = layers[node.id].iterfind("output/port") if node.id in layers else ()
        for port in (port for port in ports if port.get("id") == port_id):
            for dim, size in zip(port.iterfind("dim"), values.shape, strict=False):
                dim.text = str(size)
