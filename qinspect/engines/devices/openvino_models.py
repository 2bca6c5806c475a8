"""Reads an IR, an ONNX or a TFLite file into OpenVINO, with a result for each tensor that is to be captured."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree.ElementTree import tostring

import numpy as np

from qinspect.engines.base import computed_tensors
from qinspect.engines.openvino.session import at_float32, mapped_weights, port_keys, tapped_net
from qinspect.errors import FileError
from qinspect.model.encoded import EncodedGraph
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine


@dataclass(frozen=True)
class TappedModel:
    model: Any
    inputs: list[str]
    """The key of each parameter."""
    outputs: list[str]
    """The key of each result."""
    dequantized: Mapping[str, Tensor] = field(default_factory=dict)
    """The tensors whose results are real values, where codes are wanted."""
    memory: Any = None
    """What the model's weights lie in, which must live as long as it does."""


def tapped_model(openvino: Any, graph: Graph, keys: Collection[str]) -> TappedModel:
    """The model with the graph's outputs, and those of the keys that OpenVINO has. Raises what OpenVINO raises."""
    wanted = [*graph.outputs, *computed_tensors(graph, keys)]
    tensors = [tensor for tensor in dict.fromkeys(wanted) if tensor not in graph.inputs]
    return _READERS[graph.format](openvino, graph, tensors)


def _from_ir(openvino: Any, graph: Graph, tensors: list[Tensor]) -> TappedModel:
    weights = mapped_weights(graph)
    net = tapped_net(graph, graph.inputs, [tensor for tensor in tensors if not tensor.holds_codes])
    model = openvino.Core().read_model(tostring(net), openvino.Tensor(weights, shared_memory=True))
    inputs, outputs = port_keys(model)
    return TappedModel(at_float32(openvino, model), inputs, outputs, memory=weights)


def _from_onnx(openvino: Any, graph: Graph, tensors: list[Tensor]) -> TappedModel:
    from qinspect.engines.onnxruntime.session import travels_as_float

    model = _converted(openvino, "onnx", _in_memory(graph) if isinstance(graph, EncodedGraph) else graph.path)
    edges = _by_name(output for node in model.get_ops() for output in node.outputs())
    taps, dequantized = {}, {}
    for tensor in tensors:
        # OpenVINO leaves a layer in float if anything but a dequantize step reads the codes of its input.
        if (edge := _dequantized_edge(graph, tensor)) in edges:
            taps[tensor.key] = edges[edge]
            dequantized[tensor.key] = tensor
        elif tensor.key in edges:
            as_stored = edges[tensor.key]
            taps[tensor.key] = openvino.opset13.convert(as_stored, "f32") if travels_as_float(tensor) else as_stored
    inputs = {tensor.key: edges[tensor.key] for tensor in graph.inputs if tensor.key in edges}
    return TappedModel(_between(openvino, inputs, taps), list(inputs), list(taps), dequantized)


def _in_memory(graph: Graph) -> BytesIO:
    """The QDQ model that encodings stand for. It has no file, so it must hold all of its weights itself."""
    from onnx.checker import MAXIMUM_PROTOBUF

    from qinspect.formats.onnx.constants import Constants, set_internal
    from qinspect.formats.onnx.nesting import external_tensors

    model = deepcopy(graph.source.model)
    constants = Constants(graph.path)
    extents = [(tensor, constants.external(tensor)) for tensor in external_tensors(model.graph)]
    if model.ByteSize() + sum(extent.nbytes for _, extent in extents) > MAXIMUM_PROTOBUF:
        raise FileError(graph.path, "OpenVINO takes a model over 2 GB only from a file; export the QDQ model")
    for tensor, extent in extents:
        set_internal(tensor, extent.array())
    return BytesIO(model.SerializeToString())


def _dequantized_edge(graph: Graph, tensor: Tensor) -> str | None:
    """The edge with the real values of a quantize layer's 8-bit codes, if the codes can be had back from them."""
    quantizer = tensor.quantizer
    if tensor.storage not in ("int8", "uint8") or graph.unrounded(tensor) is None or tensor.grid is None:
        return None
    if not isinstance(quantizer, Affine) or not (np.isfinite(quantizer.scale) & (quantizer.scale > 0)).all():
        return None
    return next(iter(graph.source.dequantized_edges.get(tensor.name, ())), None)


def _from_tflite(openvino: Any, graph: Graph, tensors: list[Tensor]) -> TappedModel:
    """OpenVINO keeps the names of a TFLite model's inputs and outputs only, so it gets a copy with more outputs."""
    from qinspect.formats.tflite.cutting import Whole

    part = Whole(graph).cut((), tensors)
    for index, entry in enumerate(part.model.subgraphs[0].tensors):
        entry.name = f"tensor {index}"  # their own names may repeat
    folder = TemporaryDirectory(prefix="qinspect-", ignore_cleanup_errors=True)
    copy = Path(folder.name, "model.tflite")
    copy.write_bytes(part.packed())
    model = _converted(openvino, "tflite", copy)
    ends = _by_name([*model.inputs, *(result.input_value(0) for result in model.get_results())])
    inputs = {tensor.key: ends[f"tensor {index}"] for tensor, index in part.inputs.items()}
    taps = {tensor.key: ends[f"tensor {index}"] for tensor, index in part.outputs.items()}
    return TappedModel(_between(openvino, inputs, taps), list(inputs), list(taps), memory=folder)


def _converted(openvino: Any, framework: str, source: Path | BytesIO) -> Any:
    frontend = openvino.frontend.FrontEndManager().load_by_framework(framework)
    return frontend.convert(frontend.load(source))


def _by_name(outputs: Any) -> dict[str, Any]:
    return {
        name: output for output in outputs if output.get_node().get_type_name() != "Result" for name in output.names
    }


def _between(openvino: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    """The model that computes these outputs of nodes from these parameters' outputs, each in the given order."""
    results = [openvino.opset13.result(output) for output in outputs.values()]
    return openvino.Model(results, [output.get_node() for output in inputs.values()])


_READERS = {"openvino": _from_ir, "onnx": _from_onnx, "tflite": _from_tflite}
