"""Reads an IR, an ONNX or a TFLite file into OpenVINO, with a result for each tensor that is to be captured."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from xml.etree.ElementTree import tostring

import numpy as np

from qinspect.engines.openvino.session import OpenVinoSession, _at_float32
from qinspect.model.graph import Graph, Tensor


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
    computed = [tensor for layer in graph.layers for tensor in layer.outputs if tensor.storage and not tensor.scope]
    wanted = [*graph.outputs, *(tensor for tensor in computed if tensor.key in keys)]
    tensors = [tensor for tensor in dict.fromkeys(wanted) if tensor not in graph.inputs]
    return _READERS[graph.format](openvino, graph, tensors)


def _from_ir(openvino: Any, graph: Graph, tensors: list[Tensor]) -> TappedModel:
    has_weights = graph.files and graph.files[0].stat().st_size
    weights = np.memmap(graph.files[0], np.uint8, "c") if has_weights else np.zeros(1, np.uint8)
    owner: Any = SimpleNamespace(_graph=graph)
    text = tostring(OpenVinoSession._net(owner, graph.inputs, [tensor for tensor in tensors if not tensor.holds_codes]))
    model = openvino.Core().read_model(text, openvino.Tensor(weights, shared_memory=True))
    inputs = [parameter.get_friendly_name() for parameter in model.get_parameters()]
    outputs = [result.get_friendly_name().removeprefix("result ") for result in model.get_results()]
    return TappedModel(_at_float32(openvino, model), inputs, outputs, memory=weights)


def _from_onnx(openvino: Any, graph: Graph, tensors: list[Tensor]) -> TappedModel:
    from qinspect.engines.devices.fusion import dequantized_edge
    from qinspect.engines.onnxruntime.session import travels_as_float

    model = _converted(openvino, "onnx", graph.path)
    edges = _by_name(output for node in model.get_ops() for output in node.outputs())
    taps, dequantized = {}, {}
    for tensor in tensors:
        # OpenVINO leaves a layer in float if anything but a dequantize step reads the codes of its input.
        if (edge := dequantized_edge(graph, tensor)) in edges:
            taps[tensor.key] = edges[edge]
            dequantized[tensor.key] = tensor
        elif tensor.key in edges:
            as_stored = edges[tensor.key]
            taps[tensor.key] = openvino.opset13.convert(as_stored, "f32") if travels_as_float(tensor) else as_stored
    inputs = {tensor.key: edges[tensor.key] for tensor in graph.inputs if tensor.key in edges}
    return TappedModel(_between(openvino, inputs, taps), list(inputs), list(taps), dequantized)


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


def _converted(openvino: Any, framework: str, path: Path) -> Any:
    frontend = openvino.frontend.FrontEndManager().load_by_framework(framework)
    return frontend.convert(frontend.load(path))


def _by_name(outputs: Any) -> dict[str, Any]:
    return {
        name: output for output in outputs if output.get_node().get_type_name() != "Result" for name in output.names
    }


def _between(openvino: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    """The model that computes these outputs of nodes from these parameters' outputs, each in the given order."""
    results = [openvino.opset13.result(output) for output in outputs.values()]
    return openvino.Model(results, [output.get_node() for output in inputs.values()])


_READERS = {"openvino": _from_ir, "onnx": _from_onnx, "tflite": _from_tflite}
