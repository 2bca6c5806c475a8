"""Turns a float16 model into a float32 one, whose layers onnxruntime's integer kernels can take over."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, numpy_helper

from qinspect.formats.onnx.constants import Constants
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
            is_external = tensor.data_location == TensorProto.EXTERNAL
            values = constants.external(tensor).array() if is_external else numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type == TensorProto.FLOAT16:
            info.type.tensor_type.elem_type = TensorProto.FLOAT


def _drop_casts(graph: GraphProto, floats: Collection[str]) -> None:
    """Let the readers of each cast between these edges read its input. One that gives a graph's output stays."""
    outputs = {info.name for each in _all_graphs(graph) for info in each.output}
    sources: dict[str, str] = {}
    kept = []
    for node in graph.node:
        for reader in all_nodes([node]):
            reader.input[:] = [sources.get(name, name) for name in reader.input]
        if node.op_type == "Cast" and node.input[0] in floats and node.output[0] in floats:
            if node.output[0] not in outputs:
                sources[node.output[0]] = node.input[0]
                continue
            node.op_type = "Identity"
            del node.attribute[:]
        kept.append(node)
    set_nodes(graph, kept)
