"""Moves an ONNX model's int8 activations to uint8, as onnxruntime does on x86 before it fuses quantized layers.

It does so only for codes that nothing else reads. So capturing int8 codes would leave their layers in float, and hide
what the u8 x s8 kernels do to them.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from qinspect.model.graph import Graph
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import Array

_ZERO_POINT = 2
"""Its position among the inputs of QuantizeLinear and DequantizeLinear."""


def make_unsigned(graph: Graph, model: ModelProto, keys: Collection[str]) -> list[str]:
    """Add 128 to the keys' codes that the runtime would move, in this copy of the model. Returns those keys."""
    producers = {name: node for node in model.graph.node for name in node.output}
    readers: dict[str, list[NodeProto | None]] = defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            readers[name].append(node)
    for output in model.graph.output:
        readers[output.name].append(None)
    moved = []
    for tensor in graph.tensors:
        quantizer = tensor.quantizer
        if tensor.key not in keys or tensor.storage != "int8" or not isinstance(quantizer, Affine):
            continue
        quantize = producers.get(tensor.key)
        if quantize is None or quantize.op_type != "QuantizeLinear" or quantizer.scale.size != 1:
            continue
        dequantize = readers[tensor.key][0] if len(readers[tensor.key]) == 1 else None
        # The runtime gives each reader of the real values a dequantize step of its own, and then moves none.
        if dequantize is None or len(readers[dequantize.output[0]]) != 1:
            continue
        if dequantize.output[0] not in graph.source.dequantized_edges.get(tensor.name, ()):
            continue
        if all(len(node.input) > _ZERO_POINT for node in (quantize, dequantize)):
            name = quantize.input[_ZERO_POINT] = dequantize.input[_ZERO_POINT] = f"{tensor.key}/unsigned"
            zero_point = np.asarray(int(quantizer.zero_point.item()) + 128, np.uint8)
            model.graph.initializer.append(numpy_helper.from_array(zero_point, name))
            _remove(quantize.attribute, {"output_dtype"})
            moved.append(tensor.key)
    _remove(model.graph.value_info, set(moved))
    return moved


def signed(codes: Array) -> Array:
    """The int8 codes that these moved ones stand for."""
    return np.asarray(codes ^ np.uint8(128)).view(np.int8)


def _remove(entries: Any, names: Collection[str]) -> None:
    for position in reversed(range(len(entries))):
        if entries[position].name in names:
            del entries[position]
