"""Finds the layers that onnxruntime gives to u8 x s8 kernels, and runs a model with an offset on their outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from qinspect.engines.base import offset_key
from qinspect.engines.onnxruntime.session import imported_runtime, loaded, with_settings
from qinspect.model.graph import Graph, Layer

_WEIGHTS = {"QLinearConv": (3, 5), "QLinearMatMul": (3, 5), "QGemm": (3, 5), "MatMulInteger": (1, 3)}
"""For each operator on MLAS's integer product, the positions of the second operand and of its zero point."""
_X_ZERO_POINT = 2
_TO_FLOAT = {"MatMulIntegerToFloat": (4, 5)}
"""A fused product with a float result, and the positions of its operands' zero points."""
_MARK = re.compile(r"<layer (\d+)>")


def u8s8_layers(graph: Graph, layers: Sequence[Layer]) -> list[Layer]:
    """The layers that have uint8 inputs and int8 weights once the runtime has optimized the model for x86."""
    fused = _fused(graph, [layer for layer in layers if not layer.integer])
    return [layer for layer in layers if layer in fused or (layer.integer and _is_u8s8(layer))]


def _is_u8s8(layer: Layer) -> bool:
    """ConvInteger puts the weights first, so that its product is s8 x u8, which MLAS does not saturate."""
    x = layer.input(0)
    return x is not None and x.storage != "int8" and layer.op != "ConvInteger"


def _fused(graph: Graph, layers: Sequence[Layer]) -> set[Layer]:
    """The float layers that the optimizer turns into u8 x s8 operators. It keeps their names, which mark them."""
    if not layers:
        return set()
    model = deepcopy(graph.source.model)
    numbers = {layer.outputs[0].key: number for number, layer in enumerate(layers)}
    for node in model.graph.node:
        if node.output and node.output[0] in numbers:
            node.name = f"<layer {numbers[node.output[0]]}>"
    optimized = _optimized(graph, model).graph
    types = {initializer.name: initializer.data_type for initializer in optimized.initializer}
    fused = set()
    for node in optimized.node:
        positions = (
            (_X_ZERO_POINT, _WEIGHTS[node.op_type][1]) if node.op_type in _WEIGHTS else _TO_FLOAT.get(node.op_type)
        )
        mark = _MARK.search(node.name)
        if positions and mark and int(mark[1]) < len(layers):
            x, weights = (types.get(_input(node, position)) for position in positions)
            if x != TensorProto.INT8 and weights != TensorProto.UINT8:
                fused.add(layers[int(mark[1])])
    return fused


def _optimized(graph: Graph, model: ModelProto) -> ModelProto:
    """The model after the fusions that the runtime makes on any x86 CPU, without its large constants."""
    model, settings = with_settings(graph, model, threads=1)
    settings.graph_optimization_level = imported_runtime(graph).GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.add_session_config_entry("session.qdqisint8allowed", "0")  # the default on x86, but not on Arm
    settings.add_session_config_entry("session.disable_prepacking", "1")
    settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    with TemporaryDirectory(prefix="qinspect-") as folder:
        settings.optimized_model_filepath = str(Path(folder, "model.onnx"))
        loaded(graph, model.SerializeToString(), settings)
        return onnx.load(Path(folder, "model.onnx"), load_external_data=False)


def _input(node: NodeProto, position: int) -> str:
    return node.input[position] if position < len(node.input) else ""


def with_offsets(graph: Graph, layers: Sequence[Layer]) -> ModelProto:
    """A copy of the model that adds an input to each of these layers' outputs, and cannot saturate them itself."""
    model: ModelProto = deepcopy(graph.source.model)
    by_output = {layer.outputs[0].key: layer for layer in layers}
    nodes = []
    for node in model.graph.node:
        layer = by_output.get(node.output[0]) if node.output else None
        if layer is None:
            nodes.append(node)
            continue
        model.graph.input.append(helper.make_tensor_value_info(offset_key(layer), TensorProto.FLOAT, None))
        nodes += [*(_unsigned_weights(node) if layer.integer else ()), node, *_offset(node, layer)]
    ordered = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(ordered.node)
    return model


def _constant(name: str, value: np.generic) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def _unsigned_weights(node: NodeProto) -> list[NodeProto]:
    """Nodes that add 128 to the weights and their zero point, since no CPU saturates u8 x u8. It rewires the node."""
    stem = f"{node.output[0]}/unsigned"
    nodes = [_constant(f"{stem}/128", np.int32(128)), _constant(f"{stem}/0", np.int8(0))]
    for position in _WEIGHTS[node.op_type]:
        node.input.extend([""] * (position + 1 - len(node.input)))
        name = f"{stem}/input {position}"
        nodes += [
            helper.make_node("Cast", [node.input[position] or f"{stem}/0"], [f"{name}/wide"], to=TensorProto.INT32),
            helper.make_node("Add", [f"{name}/wide", f"{stem}/128"], [f"{name}/moved"]),
            helper.make_node("Cast", [f"{name}/moved"], [name], to=TensorProto.UINT8),
        ]
        node.input[position] = name
    return nodes


def _offset(node: NodeProto, layer: Layer) -> list[NodeProto]:
    """Nodes that add the offset to the node's result, and take over its name. It rewires the node."""
    output = layer.outputs[0]
    offset = offset_key(layer)
    exact = node.output[0] = f"{output.key}/exact"
    if output.holds_codes:  # these are uint8, as the layer's input is, and the sum must stay within that type
        return [
            _constant(f"{offset}/step", np.float32(1)),
            helper.make_node("DequantizeLinear", [exact, f"{offset}/step"], [f"{exact}/float"]),
            helper.make_node("Add", [f"{exact}/float", offset], [f"{offset}/sum"]),
            helper.make_node("QuantizeLinear", [f"{offset}/sum", f"{offset}/step"], [output.key]),
        ]
    storage = "int32" if layer.accumulates else output.storage or "float32"
    return [
        helper.make_node("Cast", [offset], [f"{offset}/cast"], to=helper.np_dtype_to_tensor_dtype(np.dtype(storage))),
        helper.make_node("Add", [exact, f"{offset}/cast"], [output.key]),
    ]
