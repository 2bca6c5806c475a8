"""Cuts out of an ONNX model the nodes that compute some tensors from others."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto

from qinspect.formats.onnx.builder import OnnxSource
from qinspect.formats.onnx.nesting import all_nodes
from qinspect.model.graph import Graph, Tensor, unique_name


@dataclass(frozen=True)
class Cut:
    model: ModelProto
    """The nodes and their constants. The caller declares the inputs and the outputs, with the types that it needs."""
    inputs: dict[str, Tensor]
    """By edge, the given tensors and the model's inputs that the nodes read."""
    outputs: dict[str, Tensor]
    """By edge, the wanted tensors that the nodes compute."""


def cut(graph: Graph, given: Collection[Tensor], wanted: Collection[Tensor]) -> Cut:
    """The part of the model that computes `wanted` from `given` and the model's inputs.

    A given tensor keeps its name for its readers. If its producer stays too, that one's output gets another name.
    """
    source: OnnxSource = graph.source
    main = source.model.graph
    positions = {name: position for position, node in enumerate(main.node) for name in node.output if name}
    # Tensors that only read the same codes with other parameters share an edge, which the codes' own tensor feeds.
    fed = {_edge(graph, tensor): tensor for tensor in sorted(given, key=lambda each: each.key == _edge(graph, each))}
    fed |= {tensor.key: tensor for tensor in graph.inputs if tensor.key not in fed}
    twins = {twin: edge for edge, tensor in fed.items() for twin in _twin_edges(source, tensor) if twin != edge}
    results = {tensor: _edge(graph, tensor) for tensor in wanted if tensor not in graph.inputs}

    kept: set[int] = set()
    read = {edge for edge in results.values() if edge not in positions}
    waiting = list(results.values())
    while waiting:
        position = positions.get(waiting.pop())
        if position is not None and position not in kept:
            kept.add(position)
            names = {twins.get(name, name) for name in _read_by(main.node[position])}
            read |= names
            waiting += names - fed.keys()

    model = ModelProto(ir_version=source.model.ir_version, opset_import=source.model.opset_import)
    model.graph.name = "cut"
    model.graph.node.extend(main.node[position] for position in sorted(kept))
    _copy_constants(main, model.graph, read)
    for node in all_nodes(model.graph.node):
        node.input[:] = [twins.get(name, name) for name in node.input]
    taken = read | positions.keys()
    computed = {edge: unique_name(f"{edge}/computed", taken) for edge in fed if edge in read and edge in positions}
    for node in model.graph.node:
        node.output[:] = [computed.get(name, name) for name in node.output]
    outputs: dict[str, Tensor] = {}
    for tensor, edge in results.items():
        name = computed.get(edge, edge)
        if name in outputs or not (edge in positions or tensor.is_constant):
            copy = unique_name(f"{edge}/copy", taken)
            model.graph.node.add(op_type="Identity", input=[name], output=[copy])
            name = copy
        outputs[name] = tensor
    return Cut(model, {edge: tensor for edge, tensor in fed.items() if edge in read}, outputs)


def _edge(graph: Graph, tensor: Tensor) -> str:
    """The edge that carries the tensor. Codes that are read with other parameters have no edge of their own."""
    layer = graph.producer(tensor)
    if layer and (layer.op, layer.kind) == ("DequantizeLinear", "other") and tensor.key != layer.name:
        return layer.name if tensor.quantizer is not None else tensor.key
    return tensor.key


def _twin_edges(source: OnnxSource, tensor: Tensor) -> list[str]:
    """The outputs of all the equal QuantizeLinear nodes that make this tensor. Some tools give each reader its own."""
    edges = source.code_edges.get(tensor.name, [])
    return edges if tensor.key in edges else []


def _read_by(node: NodeProto) -> Iterator[str]:
    """The names that the node reads, and that its subgraphs read or return."""
    for each in all_nodes([node]):
        yield from each.input
        yield from (output.name for attribute in each.attribute for output in attribute.g.output)


def _copy_constants(main: GraphProto, part: GraphProto, names: Collection[str]) -> None:
    part.initializer.extend(tensor for tensor in main.initializer if tensor.name in names)
    part.sparse_initializer.extend(tensor for tensor in main.sparse_initializer if tensor.values.name in names)
    stored = {tensor.name for tensor in part.initializer}
    part.input.extend(info for info in main.input if info.name in stored)  # IR version 3 lists them there too
