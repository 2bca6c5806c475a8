"""Writes a part of an ONNX model as a model of its own.

Runtimes look for whole pairs of QuantizeLinear and DequantizeLinear around a layer before they fuse it. So both ends
keep their pairs, and such a model takes and gives real values:

    input -> Q -> DQ -> layer -> Q -> DQ -> output
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

from google.protobuf.message import Message
from onnx import IR_VERSION_2019_1_22, ModelProto, NodeProto, ValueInfoProto, numpy_helper

from qinspect.formats.excerpt import Excerpt, refuse_too_large
from qinspect.formats.onnx.constants import Constants, attributes, set_internal, storage_name
from qinspect.formats.onnx.cutting import described, edge_of, part_of, quantizer_edges, rename_outputs, unrounded_type
from qinspect.formats.onnx.nesting import external_tensors
from qinspect.formats.onnx.protos import producers_in
from qinspect.model.graph import Graph, Tensor, unique_name
from qinspect.model.quantizers import Affine, Fixed
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import dtype_named

_NOTES = ("doc_string", "metadata_props")
"""The fields in which exporters leave stack traces, with the user's paths."""


def write_cut(graph: Graph, excerpt: Excerpt, path: Path) -> None:
    whole: ModelProto = graph.source.model
    producers = producers_in(whole.graph)
    taken = {*producers, *(each.name for each in (*whole.graph.input, *whole.graph.initializer))}
    substitutes = []
    inputs = []
    for tensor in excerpt.inputs:
        name = edge_of(graph, tensor)
        storage = _stored_type(excerpt, tensor)
        if edges := _rounded_edges(graph, tensor):
            name = unique_name(f"{tensor.name}/unrounded", taken)
            storage = unrounded_type(graph, tensor) or _scale_type(tensor)
            substitutes += [_reading(producers[edge], name) for edge in edges]
        inputs.append(described(name, storage, excerpt.values[tensor].shape))
    output = _output(graph, excerpt, producers)
    fed = {*(each.name for each in inputs), *(tensor.key for tensor in excerpt.constants)}
    model, read = part_of(whole, substitutes, fed, [output.name])
    _add_constants(model, {tensor.key: excerpt.values[tensor] for tensor in excerpt.constants})
    rename_outputs(model, fed & read, taken)
    if excerpt.output.holds_codes and output.name == edge_of(graph, excerpt.output):
        output = _add_last_node(model, output.name, excerpt, taken)
    model.graph.input.extend(inputs)
    model.graph.output.append(output)
    for tensor in (*excerpt.inputs, excerpt.output):
        _keep_branch(graph, model, tensor, excerpt.values[tensor].shape, taken)
    _take_in_external_data(graph, model)
    _clear_notes(model)
    path.write_bytes(model.SerializeToString())


def _stored_type(excerpt: Excerpt, tensor: Tensor) -> str:
    return tensor.storage or excerpt.values[tensor].dtype.name


def _rounded_edges(graph: Graph, tensor: Tensor) -> list[str]:
    """The outputs of the nodes that round onto the tensor's fixed grid: QuantizeLinear's, or one of QONNX's."""
    if graph.unrounded(tensor) is None or not isinstance(tensor.quantizer, Fixed):
        return []
    return quantizer_edges(graph, tensor) or [tensor.key]


def _scale_type(tensor: Tensor) -> str:
    return tensor.quantizer.scale.dtype.name if isinstance(tensor.quantizer, Affine) else "float32"


def _reading(node: NodeProto, x: str) -> NodeProto:
    copy = deepcopy(node)
    copy.input[0] = x
    return copy


def _output(graph: Graph, excerpt: Excerpt, producers: Mapping[str, NodeProto]) -> ValueInfoProto:
    """The result of the DequantizeLinear that pairs with the output's quantizer, or else the output itself."""
    tensor = excerpt.output
    sizes = excerpt.values[tensor].shape
    dequantized = [edge for edge in graph.source.dequantized_edges.get(tensor.name, ()) if edge in producers]
    if not (dequantized and isinstance(tensor.quantizer, Fixed)):
        return described(edge_of(graph, tensor), _stored_type(excerpt, tensor), sizes)
    return _dequantized(producers[dequantized[0]], tensor, sizes)


def _dequantized(node: NodeProto, tensor: Tensor, sizes: Sequence[int]) -> ValueInfoProto:
    stated = storage_name(attributes(node).get("output_dtype", 0))
    return described(node.output[0], stated or _scale_type(tensor), sizes)


def _keep_branch(graph: Graph, model: ModelProto, tensor: Tensor, sizes: Sequence[int], taken: set[str]) -> None:
    """Add an output in place of an int8 tensor's other readers, if the whole model has any.

    On x86, onnxruntime fuses the layers beside an int8 QuantizeLinear only if that has a single reader.
    """
    if tensor.storage != "int8" or len(quantizer_edges(graph, tensor)) != 1 or len(graph.consumers(tensor)) < 2:
        return
    edges = graph.source.dequantized_edges.get(tensor.name, ())
    if dequantizer := next((node for node in model.graph.node if set(node.output).intersection(edges)), None):
        branch = deepcopy(dequantizer)
        branch.name = branch.output[0] = unique_name(f"{tensor.name}/branch", taken)
        model.graph.node.append(branch)
        model.graph.output.append(_dequantized(branch, tensor, sizes))


def _add_last_node(model: ModelProto, codes: str, excerpt: Excerpt, taken: set[str]) -> ValueInfoProto:
    """Dequantize codes that the whole model never does, or else copy them, and describe the result.

    Otherwise the part may not say what its codes mean, and its output would go by the name of their float source.
    """
    tensor = excerpt.output
    quantizer = tensor.quantizer
    sizes = excerpt.values[tensor].shape
    scale, zero_point, result = (unique_name(f"{tensor.name}/{each}", taken) for each in ("scale", "zero", "result"))
    if not isinstance(quantizer, Affine) or quantizer.granularity != "tensor":
        model.graph.node.add(op_type="Identity", input=[codes], output=[result])
        return described(result, tensor.storage, sizes)
    stored_zero = quantizer.zero_point.astype(dtype_named(tensor.storage))
    _add_constants(model, {scale: quantizer.scale.reshape(()), zero_point: stored_zero.reshape(())})
    model.graph.node.add(op_type="DequantizeLinear", input=[codes, scale, zero_point], output=[result])
    return described(result, _scale_type(tensor), sizes)


def _add_constants(model: ModelProto, constants: Mapping[str, Array]) -> None:
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
        if model.ir_version < IR_VERSION_2019_1_22:  # until then, every initializer was an input too
            model.graph.input.append(described(name, values.dtype.name, values.shape))


def _take_in_external_data(graph: Graph, model: ModelProto) -> None:
    constants = Constants(graph.path)
    extents = [(tensor, constants.external(tensor)) for tensor in external_tensors(model.graph)]
    refuse_too_large(graph, sum(extent.nbytes for _, extent in extents))
    for tensor, extent in extents:
        set_internal(tensor, extent.array())


def _clear_notes(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in _NOTES:
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                _clear_notes(inner)
