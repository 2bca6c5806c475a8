"""Cuts out of an ONNX model the nodes that compute some tensors from others."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from qinspect.formats.onnx.builder import OnnxSource
from qinspect.formats.onnx.protos import read_by
from qinspect.model.graph import Graph, Tensor, unique_name
from qinspect_kernels.unpack import dtype_named


@dataclass(frozen=True)
class Cut:
    model: ModelProto
    """The nodes and their constants. The caller declares the inputs and the outputs, with the types that it needs."""
    inputs: dict[str, Tensor]
    """By edge, the given tensors and the model's inputs that the nodes read."""
    outputs: dict[str, Tensor]
    """By edge, the wanted tensors that the nodes compute."""


def cut(graph: Graph, given: Collection[Tensor], wanted: Collection[Tensor]) -> Cut:
    """The part of the model that computes `wanted` from `given` and the model's inputs, which it does not return.

    A given tensor keeps its name for its readers. If its producer stays too, that one's output gets another name.
    """
    source: OnnxSource = graph.source
    # Tensors that read the same codes with other parameters share an edge. The codes' own tensor comes last, and wins.
    ordered = sorted([*given, *graph.inputs], key=lambda tensor: tensor.key == edge_of(graph, tensor))
    fed = {edge_of(graph, tensor): tensor for tensor in ordered}
    twins = [
        helper.make_node("Identity", [edge], [twin])
        for edge, tensor in fed.items()
        for twin in quantizer_edges(graph, tensor)
        if twin != edge
    ]
    results = {tensor: edge_of(graph, tensor) for tensor in wanted if tensor not in graph.inputs}
    model, read = part_of(source.model, twins, fed, results.values())
    made = {name for node in model.graph.node for name in node.output}
    taken = made | read
    computed = rename_outputs(model, read.intersection(fed), taken)
    outputs: dict[str, Tensor] = {}
    for tensor, edge in results.items():
        name = computed.get(edge, edge)
        if name in outputs or edge not in made:
            copy = unique_name(f"{edge}/copy", taken)
            model.graph.node.add(op_type="Identity", input=[name], output=[copy])
            name = copy
        outputs[name] = tensor
    return Cut(model, {edge: tensor for edge, tensor in fed.items() if edge in read}, outputs)


def part_of(
    whole: ModelProto, substitutes: Sequence[NodeProto], fed: Collection[str], results: Collection[str]
) -> tuple[ModelProto, set[str]]:
    """A model of the nodes and constants that compute the `results` from the `fed` edges, and the edges that it reads.

    Each of the `substitutes` computes its output in place of the whole model's node for it.
    """
    main = whole.graph
    nodes = list(main.node)
    places = {name: (position, 0) for position, node in enumerate(nodes) for name in node.output if name}
    producers = {name: nodes[position] for name, (position, _) in places.items()}
    for number, node in enumerate(substitutes, 1):
        places[node.output[0]] = places[node.output[0]][0], number
        producers[node.output[0]] = node
    kept: dict[tuple[int, int], NodeProto] = {}
    read = {edge for edge in results if edge not in producers}
    waiting = list(results)
    while waiting:
        edge = waiting.pop()
        if edge in producers and places[edge] not in kept:
            kept[places[edge]] = producers[edge]
            names = set(read_by(producers[edge]))
            read |= names
            waiting += [name for name in names if name not in fed]
    model = ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
    part = model.graph
    part.name = "part"
    part.node.extend(kept[place] for place in sorted(kept))
    part.initializer.extend(tensor for tensor in main.initializer if tensor.name in read)
    part.sparse_initializer.extend(tensor for tensor in main.sparse_initializer if tensor.values.name in read)
    stored = {tensor.name for tensor in part.initializer}
    part.input.extend(info for info in main.input if info.name in stored)  # IR version 3 lists them there too
    return model, read


def rename_outputs(model: ModelProto, fed: Collection[str], taken: set[str]) -> dict[str, str]:
    """Give the nodes that still compute a fed edge a new name to write to, and return the new names by the old."""
    names = {}
    for node in model.graph.node:
        for position, edge in enumerate(node.output):
            if edge in fed:
                node.output[position] = names[edge] = unique_name(f"{edge}/computed", taken)
    return names


def edge_of(graph: Graph, tensor: Tensor) -> str:
    """The edge that carries the tensor. Codes that are read with other parameters have no edge of their own."""
    layer = graph.producer(tensor)
    is_rereading = layer is not None and (layer.op, layer.kind) == ("DequantizeLinear", "other") and tensor.holds_codes
    return layer.name if layer is not None and is_rereading else tensor.key


def quantizer_edges(graph: Graph, tensor: Tensor) -> list[str]:
    """The outputs of all the equal QuantizeLinear nodes that make this tensor. Some tools give each reader its own."""
    edges: list[str] = graph.source.code_edges.get(tensor.name, [])
    return edges if tensor.key in edges else []


def described(name: str, storage: str, sizes: Sequence[int | None] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, data_type(storage), sizes)


def data_type(storage: str) -> int:
    """ONNX's number for the type with this NumPy name."""
    return helper.np_dtype_to_tensor_dtype(dtype_named(storage))


def unrounded_type(graph: Graph, tensor: Tensor) -> str | None:
    """The float type that the tensor's quantizer reads, if the file states it. It need not be the scale's."""
    source = graph.unrounded(tensor)
    return source.storage if source and source.quantizer is None and "float" in source.storage else None
