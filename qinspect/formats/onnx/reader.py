"""Reads an ONNX file into a Graph."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from msgspec import structs
from onnx import AttributeProto, GraphProto, NodeProto

from qinspect.errors import FileError
from qinspect.formats.interface import interface_values
from qinspect.formats.limits import check_constants
from qinspect.formats.onnx import integer_operators, modelopt, packed_weights, qdq
from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import attributes, storage_name
from qinspect.formats.onnx.decoding import decoding, read_decoding
from qinspect.formats.onnx.float_operators import CODE_PASSING, meaning
from qinspect.formats.onnx.parsing import parse
from qinspect.formats.onnx.protos import fed_inputs
from qinspect.formats.onnx.shapes import with_shapes
from qinspect.formats.onnx.versions import opset_mismatches
from qinspect.formats.unread import NotRead, compiled_error, looks_quantized
from qinspect.model.graph import Graph, Tensor
from qinspect.model.metadata import Metadata
from qinspect.model.quantizers import Affine

_READERS = qdq.READERS | integer_operators.READERS | packed_weights.READERS | modelopt.READERS
_DAMAGE = (ArithmeticError, ValueError, TypeError, LookupError, AttributeError, AssertionError, StopIteration)
"""What reading a node raises when an input or an attribute is absent or makes no sense."""
_COMPILED = {"EPContext": "an execution provider", "Snpe": "Qualcomm's SNPE"}
"""onnxruntime's operators that hold a compiled network, and what it was compiled for."""


def read(path: Path) -> Graph:
    return graph_of(path, Builder(path, parse(path)))


def graph_of(path: Path, builder: Builder) -> Graph:
    """The Graph of a new builder's model, which lies at this path or was made from the one there."""
    model = builder.source.model
    try:
        inputs = _read_graph(builder, model.graph)
        outputs = tuple(builder.output(output.name) for output in model.graph.output if output.name)
    except _DAMAGE as error:
        raise FileError(path, f"the graph is damaged: {str(error) or 'a node lacks an input'}") from error
    files = tuple(dict.fromkeys(file for file, _ in builder.constants.files.values() if file != path))
    tensors = tuple(builder.tensors)
    layers = tuple(builder.layers)
    graph = Graph(path, "onnx", "onnxruntime", tensors, layers, inputs, outputs, files, source=builder.source)
    check_constants(graph)
    return replace(
        graph,
        unread=builder.unread.sentences(graph),
        metadata=_metadata(builder, graph),
        opset_mismatches=tuple(opset_mismatches(builder)),
    )


def _metadata(builder: Builder, graph: Graph) -> Metadata:
    """The inputs and outputs as the file declares them, and the opset of each domain that a node is from."""

    def declared(tensor: Tensor) -> Tensor:
        shape, storage = builder.type_of(tensor.key)
        return structs.replace(tensor, name=tensor.key, shape=shape, storage=storage)

    domains = {node.proto.domain or "ai.onnx" for node in builder.producers.values()}
    versions = {each.domain or "ai.onnx": each.version for each in builder.source.model.opset_import}
    opsets = {f"opset {domain}": str(version) for domain, version in versions.items() if domain in domains}
    return Metadata(values=opsets | interface_values([*map(declared, graph.inputs)], [*map(declared, graph.outputs)]))


def _node(proto: NodeProto) -> Node:
    node = Node(proto, proto.op_type, proto.input[:], proto.output[:])
    if not all(type(text) is str for text in (node.op, proto.name, *node.inputs, *node.outputs)):
        raise ValueError("a name is not UTF-8 text")
    return node


def _read_graph(builder: Builder, graph: GraphProto) -> tuple[Tensor, ...]:
    """Add a graph's tensors and layers, and return its inputs."""
    for tensor in graph.initializer:
        builder.constants.add_initializer(tensor)
    for sparse in graph.sparse_initializer:
        builder.unread.add(sparse.values.name, "it is a sparse initializer")
    stated = graph.value_info if builder.scope else with_shapes(builder.source.model).value_info
    builder.types.update((info.name, info) for info in (*stated, *graph.output, *graph.input))
    nodes = [_node(proto) for proto in graph.node]
    for node in nodes:
        if node.op in _COMPILED:
            raise compiled_error(builder.constants.model, _COMPILED[node.op], node.op)
        builder.constants.add_node(node.proto, node.op)
        for name in node.inputs:
            builder.consumers[name].append(node)
        for name in node.outputs:
            builder.producers[name] = node
    decodings = [found for node in nodes if node.op == "Cast" and (found := decoding(builder, node))]
    decoded = {node.outputs[0]: found for found in decodings for node in found.nodes}
    for found in decodings:
        _declare(builder, found.nodes[0].inputs[0], found.quantizer)
    for node in nodes:
        for name, quantizer in _declarations(builder, node):
            _declare(builder, name, quantizer)
    inputs = tuple(builder.new_edge(info.name) for info in fed_inputs(graph))
    for node in nodes:
        if node.op == "Constant" and node.outputs[0] in builder.constants.stored:
            continue
        if node.outputs and node.outputs[0] in decoded:
            if node is decoded[node.outputs[0]].nodes[-1]:
                read_decoding(builder, decoded[node.outputs[0]])
            continue
        try:
            _read_node(builder, node)
        except NotRead as cause:
            builder.unread.add(node.proto.name or node.outputs[0], cause, f"{node.op} was not read")
            _read_plain(builder, node)
    return inputs


def _read_node(builder: Builder, node: Node) -> None:
    """Add a node's tensors and layers. Raises NotRead, having added no layer, if it is quantized in an unknown way."""
    if node.op in _READERS:
        if not _READERS[node.op](builder, node):
            raise NotRead("its parameters are not constants")
    elif looks_quantized(node.op) or (node.proto.domain and _has_quantizing_attribute(node)):
        raise NotRead("qinspect does not know it")
    else:
        _read_plain(builder, node)


def _has_quantizing_attribute(node: Node) -> bool:
    """Whether an attribute turns quantizing on, as GroupQueryAttention's `k_quant_type` does for its cache."""
    return any("quant" in each.name and (each.i or each.s not in (b"", b"NONE")) for each in node.proto.attribute)


def _passes_codes(builder: Builder, node: Node, storage: str) -> bool:
    if node.op == "Cast":
        return storage_name(attributes(node.proto).get("to", 0)) == storage
    return node.op in CODE_PASSING and (len(node.outputs) == 1 or node.op == "Split")


def _declarations(builder: Builder, node: Node) -> list[tuple[str, Affine | None]]:
    """The parameters that a node gives to codes whose producer states none, such as an integer input."""
    if node.op != "DequantizeLinear":
        return list(integer_operators.declared_inputs(builder, node))
    maker = builder.producers.get(node.inputs[0])
    if (maker is not None and maker.op == "QuantizeLinear") or node.inputs[0] in builder.constants.stored:
        return []
    return [(node.inputs[0], qdq.linear_quantizer(builder, node))]


def _declare(builder: Builder, name: str, quantizer: Affine | None) -> None:
    """Note an edge's parameters. Those for a whole tensor also hold before any rearranging, such as a Gather."""
    if quantizer is None or builder.constants.get(name) is not None:
        return
    while name not in builder.declared:
        builder.declared[name] = quantizer
        maker = builder.producers.get(name)
        if maker is None or quantizer.scale.size > 1 or maker.op == "Cast" or maker.op not in CODE_PASSING:
            break
        name = maker.inputs[0]


def _read_plain(builder: Builder, node: Node) -> None:
    inputs = [builder.edge(name) for name in node.inputs]
    for attribute in node.proto.attribute:
        if attribute.type == AttributeProto.GRAPH:
            _read_subgraph(builder, attribute.g, f"{node.proto.name or node.op}/{attribute.name}")
    names = [name for name in node.outputs if name]
    if not any(name in builder.code_edges for name in node.inputs) and not any(n in builder.declared for n in names):
        kind, inputs, fields = meaning(builder, node, node.op, inputs)
        builder.layer(node, kind, inputs, map(builder.new_edge, names), **fields)
        return
    # The node works on codes, so it has its usual meaning only if it merely moves them.
    x = inputs[0] if inputs else None
    if (
        x is not None
        and node.op in ("Cast", "Identity")
        and _passes_codes(builder, node, x.quantizer.type_name if x.quantizer else "")
    ):
        builder.edges[names[0]] = x
        builder.code_edges.add(names[0])
    elif (quantizer := builder.per_tensor(node.input(0))) and _passes_codes(builder, node, quantizer.type_name):
        kind, inputs, fields = meaning(builder, node, node.op, inputs)
        outputs = [builder.new_edge(name, quantizer) for name in names]
        builder.layer(node, kind, inputs, outputs, integer=True, passes_codes=True, **fields)
    else:
        builder.layer(node, "other", inputs, map(builder.new_edge, names))


def _read_subgraph(builder: Builder, graph: GraphProto, name: str) -> None:
    outer = builder.scope
    builder.scope = f"{outer}/{name}" if outer else name
    for tensor in graph.initializer:
        builder.edges.pop(tensor.name, None)
    _read_graph(builder, graph)
    builder.scope = outer
