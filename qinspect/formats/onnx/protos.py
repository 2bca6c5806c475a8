"""Small steps on ONNX's protobuf messages, which its reader and its writers share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from qinspect.formats.onnx.nesting import all_nodes
from qinspect.model.quantizers import Affine

STANDARD_DOMAINS = ("", "ai.onnx")
AXIS_OPSET = 13
"""The first in which QuantizeLinear takes a scale for each channel."""


def opset_of(model: ModelProto) -> int:
    """The version of the standard operators that the model imports, or 1 if it imports none."""
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that a caller must give. Old exporters list the initializers among them too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in stored]


def producers_in(graph: GraphProto) -> dict[str, NodeProto]:
    """The node that makes each of the graph's own edges."""
    return {name: node for node in graph.node for name in node.output}


def names_in(graph: GraphProto) -> set[str]:
    """The names of the graph's nodes and edges, at any depth, and of its own inputs and initializers."""
    names = {name for node in all_nodes(graph.node) for name in (node.name, *node.input, *node.output)}
    return names | {each.name for each in (*graph.input, *graph.initializer)}


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Put these nodes in place of the graph's. They may be among those."""
    copy = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copy.node)


def layout_attributes(quantizer: Affine) -> dict[str, Any]:
    """The `axis` and `block_size` that a Q/DQ pair with these parameters needs."""
    attributes: dict[str, Any] = {"axis": quantizer.axis} if quantizer.scale.ndim else {}
    return attributes | ({"block_size": quantizer.block_size} if quantizer.block_size else {})


def read_by(node: NodeProto) -> Iterator[str]:
    """The names that the node reads, and that its subgraphs read or return."""
    for each in all_nodes([node]):
        yield from each.input
        yield from (output.name for attribute in each.attribute for output in attribute.g.output)
