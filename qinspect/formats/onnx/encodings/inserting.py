"""Builds the QDQ model that a float model and its quantizers stand for. The weights stay where they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from qinspect.formats.onnx.nesting import all_nodes
from qinspect.formats.onnx.protos import AXIS_OPSET, layout_attributes, names_in, producers_in, set_nodes
from qinspect.formats.onnx.rewrite import at_opset
from qinspect.formats.onnx.writer import first_opset
from qinspect.model.graph import Graph, Tensor, unique_name
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import dtype_named

_SMALL_FLOATS_OPSET = 19
"""The first opset with 8-bit float codes, and with scales in half precision."""
_SCALE_ROUNDING = 2**-22
"""AIMET scales some biases to fill int32 exactly. Their codes stay this far inside, since none was cut off."""


def why_no_pair(tensor: Tensor, quantizer: Affine) -> str | None:
    """Why no Q/DQ pair can round the tensor in this way, or None if one can."""
    if quantizer.type_name == "int32" and not tensor.is_constant:
        return "QuantizeLinear has no int32"
    if quantizer.dtype.bits > 8 and tensor.storage in ("float16", "bfloat16"):
        return f"{tensor.storage} is too coarse for their scales; give the float32 model"
    return None


def _usual_type(graph: Graph) -> str:
    """The type of the largest float constant, which is taken for that of the tensors whose type is unknown."""
    floats = (each for each in graph.tensors if each.is_constant and "float" in each.storage)
    largest = max(floats, key=lambda each: each.value_count, default=None)
    return "float32" if largest is None else largest.storage


def with_pairs(graph: Graph, quantizers: Mapping[Tensor, Affine]) -> tuple[ModelProto, dict[str, str]]:
    """The model with a Q/DQ pair on each of these tensors, and the float model's name for each edge that lost it."""
    unstated = _usual_type(graph)
    types = {tensor: tensor.storage or unstated for tensor in quantizers}
    opsets = [first_opset(quantizer.type_name, quantizer) for quantizer in quantizers.values()]
    if {*types.values()} - {"float32"} or not all(each.dtype.is_integer for each in quantizers.values()):
        opsets.append(_SMALL_FLOATS_OPSET)
    inserter = _Inserter(at_opset(graph, max([AXIS_OPSET, *opsets])))
    for tensor, quantizer in quantizers.items():
        inserter.add(tensor, quantizer, types[tensor])
    return inserter.finish(), inserter.names


class _Inserter:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._main = model.graph
        self._producers = producers_in(self._main)
        self._outputs = {output.name for output in self._main.output}
        self._taken = names_in(self._main)
        self._pairs: dict[str, list[NodeProto]] = {}
        """By the edge that they follow, the new nodes."""
        self._rounded: dict[str, str] = {}
        """By edge, the one that its readers take in its place."""
        self.names: dict[str, str] = {}

    def _fresh(self, name: str) -> str:
        return unique_name(name, self._taken)

    def _constant(self, name: str, values: Array) -> str:
        name = self._fresh(name)
        self._main.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def add(self, tensor: Tensor, quantizer: Affine, scale_type: str) -> None:
        name = source = tensor.name
        parameters = [
            self._constant(f"{name}_scale", quantizer.scale.astype(dtype_named(scale_type))),
            self._constant(f"{name}_zero_point", quantizer.zero_point.astype(dtype_named(quantizer.type_name))),
        ]
        settings = layout_attributes(quantizer)
        if name in self._outputs and name in self._producers:  # an output keeps its name, so its source gets another
            source = self._fresh(f"{name}_QuantizeLinear_Input")
            result = name
            outputs = self._producers[name].output
            outputs[list(outputs).index(name)] = source
            self.names[source] = name
        else:
            result = self._rounded[name] = self._fresh(f"{name}_DequantizeLinear_Output")
        nodes = self._pairs[source] = []
        if quantizer.type_name == "int32":  # QuantizeLinear has no such type
            codes = self._constant(f"{name}_quantized", _bias_codes(tensor, quantizer))
            self.names[codes] = name
        else:
            codes = self._fresh(f"{name}_QuantizeLinear_Output")
            nodes.append(self._node("QuantizeLinear", name, [source, *parameters], codes, settings))
        nodes.append(self._node("DequantizeLinear", name, [codes, *parameters], result, settings))

    def _node(self, op: str, name: str, inputs: list[str], output: str, settings: Mapping[str, Any]) -> NodeProto:
        return helper.make_node(op, inputs, [output], self._fresh(f"{name}_{op}"), **settings)

    def finish(self) -> ModelProto:
        """Put each pair just before its first reader, or after the node that makes its tensor."""
        nodes: list[NodeProto] = []
        for node in self._main.node:
            for inner in all_nodes([node]):
                nodes += [new for name in inner.input for new in self._pairs.pop(name, ())]
                if not self._rounded.keys().isdisjoint(inner.input):
                    inner.input[:] = [self._rounded.get(name, name) for name in inner.input]
            nodes.append(node)
            nodes += [new for name in node.output for new in self._pairs.pop(name, ())]
        set_nodes(self._main, nodes)
        self._model.ir_version = max(self._model.ir_version, 4)  # before it, every initializer had to be an input
        return self._model


def _bias_codes(tensor: Tensor, quantizer: Affine) -> Array:
    """The codes of an int32 constant. They are 0 where its parameters are invalid, which the rules then find."""
    values = tensor.reals().astype(np.float64)
    try:
        grid = quantizer.grid(tensor.shape)
        codes = np.nan_to_num(np.round(values / grid.scale) + grid.zero_point)
    except ValueError:
        codes = np.zeros(values.shape)
    largest = quantizer.dtype.qmax
    fits = np.abs(codes) <= largest * (1 + _SCALE_ROUNDING)
    inside = np.clip(codes, -largest * (1 - _SCALE_ROUNDING), largest * (1 - _SCALE_ROUNDING))
    return np.where(fits, inside, np.clip(codes, quantizer.dtype.qmin, largest)).astype(np.int32)
