"""Turns a float16 model into a float32 one, whose layers onnxruntime's integer kernels can take over."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, numpy_helper

from qinspect.formats.onnx.constants import Constants, set_internal
from qinspect.formats.onnx.nesting import all_nodes
from qinspect.formats.onnx.protos import set_nodes
from qinspect.formats.onnx.writer import save_model
from qinspect.model.graph import Graph

_TYPE_ATTRIBUTES = ("to", "dtype")


def save_as_float32(graph: Graph, path: Path) -> None:
    """Write the model with float32 wherever it has float16, and without the casts between the two."""
    model = ModelProto()
    model.CopyFrom(graph.source.model)
    constants = Constants(graph.path)
    for each in _all_graphs(model.graph):
        _widen(each, constants)
    _drop_casts(model.graph, {tensor.key for tensor in graph.tensors if tensor.storage in ("float16", "float32")})
    save_model(model, graph.path, path)


def _all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in all_nodes(graph.node):
        yield from (each.g for each in node.attribute if each.type == AttributeProto.GRAPH)


def _widen(graph: GraphProto, constants: Constants) -> None:
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            if tensor.data_location == TensorProto.EXTERNAL:
                set_internal(tensor, constants.external(tensor).array())
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type == TensorProto.FLOAT16:
            info.type.tensor_type.elem_type = TensorProto.FLOAT


def _drop_casts(graph: GraphProto, floats: set[str]) -> None:
    """Let the readers of each cast between these edges read its input. One that gives a graph's output stays."""
    outputs = {info.name for each in _all_graphs(graph) for info in each.output}
    casts = [node for node in graph.node if node.op_type == "Cast" and floats.issuperset((*node.input, *node.output))]
    for node in casts:
        node.op_type = "Identity"
        del node.attribute[:]
    sources = {node.output[0]: node.input[0] for node in casts if node.output[0] not in outputs}

    def source_of(name: str) -> str:
        return source_of(sources[name]) if name in sources else name

    # onnxruntime's converter puts the casts after their readers, so the nodes' order cannot be relied on.
    for node in all_nodes(graph.node):
        node.input[:] = [source_of(name) for name in node.input]
    set_nodes(graph, [node for node in graph.node if sources.keys().isdisjoint(node.output)])
