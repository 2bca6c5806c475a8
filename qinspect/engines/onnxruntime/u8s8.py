"""Finds the layers that onnxruntime gives to u8 x s8 kernels, and runs a model with an offset on their outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from qinspect.engines.base import Kernel, offset_key
from qinspect.model.graph import Graph, Layer

_WEIGHTS = {
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "DynamicQuantizeMatMul": (1, 3),
    "QAttention": (1, 7),
}
"""For each operator on MLAS's integer product, the positions of the second operand and of its zero point."""


def u8s8_layers(layers: Sequence[Layer], kernels: Mapping[Layer, Kernel]) -> list[Layer]:
    """The layers that have uint8 inputs and int8 weights once the runtime has optimized the model for x86."""
    fused = {layer for layer, kernel in kernels.items() if kernel.operands == ("uint8", "int8")}
    return [layer for layer in layers if (_is_u8s8(layer) if layer.integer else layer in fused)]


def _is_u8s8(layer: Layer) -> bool:
    """Whether an integer layer's input is unsigned.

    ConvInteger puts the weights first, so that its product is s8 x u8, which MLAS does not saturate.
    """
    x = layer.input(0)
    return x is not None and x.storage != "int8" and layer.op != "ConvInteger"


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
    _replace_nodes(model, nodes)
    return model


def avoid_saturation(graph: Graph, model: ModelProto) -> None:
    """Turn each u8 x s8 operator in this part of the graph's model into a u8 x u8 one with the same results."""
    signed = {tensor.key for tensor in graph.tensors if tensor.storage == "int8"}
    signed |= {tensor.name for tensor in model.graph.initializer if tensor.data_type == TensorProto.INT8}
    nodes = []
    for node in model.graph.node:
        weights = [name for position, name in enumerate(node.input) if position in _WEIGHTS.get(node.op_type, ())]
        if signed.intersection(weights) and node.input[0] not in signed:
            nodes += _unsigned_weights(node)
        nodes.append(node)
    _replace_nodes(model, nodes)


def _replace_nodes(model: ModelProto, nodes: Sequence[NodeProto]) -> None:
    ordered = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(ordered.node)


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
