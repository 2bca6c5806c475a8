"""Faults in ONNX models, QDQ or dynamic: planted with onnx, and run by onnxruntime."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, helper, numpy_helper

from benchmarks.faults import damage, sites
from benchmarks.faults.layers import Node, layer_tensors
from benchmarks.faults.sites import Fault, Site, code_sites, scale_axis_sites


def plant(source: Path, target: Path, random: np.random.Generator) -> Fault:
    model = onnx.load(source)
    fault = sites.plant(_Graph(model.graph).sites(), random)
    onnx.save(model, target)
    return fault


def run(model: Path, inputs: Path) -> list[np.ndarray]:
    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    stored = np.load(inputs)
    arrays = dict(stored) if inputs.suffix == ".npz" else {session.get_inputs()[0].name: stored}
    feeds = [dict(zip(arrays, sample, strict=True)) for sample in zip(*arrays.values(), strict=True)]
    results = [session.run(None, {name: row[None] for name, row in feed.items()}) for feed in feeds]
    return [np.concatenate(output) for output in zip(*results, strict=True)]


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.values = {name: numpy_helper.to_array(tensor) for name, tensor in self.initializers.items()}
        self.producers = {name: node for node in graph.node for name in node.output}
        dynamic = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
        self.dynamic_parameters = {name for node in dynamic for name in node.output[1:]}
        nodes = [Node(node.op_type, node.input, node.output) for node in graph.node]
        self.layers = layer_tensors(nodes, [*self.values, *self.dynamic_parameters])

    def sites(self) -> Iterator[Site]:
        for node in self.graph.node:
            if node.op_type == "QuantizeLinear":
                yield from self._activation(node)
            elif node.op_type == "DequantizeLinear":
                yield from self._dequantized_constant(node)
            elif node.op_type == "MatMulInteger" and node.input[1] in self.values:
                yield from self._codes(node.input[1], axis=1)
                yield self._stored(damage.zero_point, node.input[3])
            else:
                yield from self._float_constants(node)

    def _own(self, name: str) -> frozenset[str]:
        """The names of a constant's layer. onnxruntime's quantizer stores the weight W as W_quantized."""
        names = self.layers[name] - self.dynamic_parameters
        return frozenset(names | {each.removesuffix("_quantized") for each in names})

    def _store(self, name: str, values: np.ndarray) -> None:
        self.initializers[name].CopyFrom(numpy_helper.from_array(values, name))

    def _stored(self, how: damage.Damage, name: str) -> Site:
        return Site(how, name, self._own(name), self.values[name], partial(self._store, name))

    def _codes(self, name: str, axis: int) -> Iterator[Site]:
        return code_sites(name, self._own(name), self.values[name], partial(self._store, name), axis)

    def _dequantized_constant(self, node: NodeProto) -> Iterator[Site]:
        codes, scale, zero_point = node.input
        if codes in self.producers and self.producers[codes].op_type == "Gather":
            codes = self.producers[codes].input[0]
        if codes not in self.values:
            return
        if self.values[codes].dtype == np.int32:
            yield self._stored(damage.bias, codes)
            return
        yield self._stored(damage.scale, scale)
        yield self._stored(damage.zero_point, zero_point)
        stated = next((attribute for attribute in node.attribute if attribute.name == "axis"), None)
        yield from self._codes(codes, stated.i if stated else 0)
        if stated and self.values[scale].size > 1:

            def store_axis(axis: np.ndarray) -> None:
                stated.CopyFrom(helper.make_attribute("axis", int(axis)))

            yield from scale_axis_sites(codes, self._own(codes), self.values[codes].shape, store_axis, stated.i)

    def _float_constants(self, node: NodeProto) -> Iterator[Site]:
        for position, name in enumerate(node.input):
            if name not in self.values or self.values[name].dtype.kind != "f":
                continue
            if self.dynamic_parameters.intersection(node.input):
                yield self._stored(damage.scale, name)
            elif self.values[name].size > 1 and name in self.layers:
                is_bias = node.op_type == "Add" or position == 2
                yield self._stored(damage.bias if is_bias else damage.float_weight, name)

    def _activation(self, quantize: NodeProto) -> Iterator[Site]:
        name, scale, zero_point = quantize.input
        readers = [node for node in self.graph.node if quantize.output[0] in node.input]
        pair = [quantize, *(node for node in readers if node.op_type == "DequantizeLinear")]
        own = frozenset([name, *(node.output[0] for node in pair)])

        def site(how: damage.Damage, label: str, nodes: list[NodeProto], parameter: str) -> Site:
            store = partial(self._store_for, nodes, parameter)
            return Site(how, f"{label} of {name}", own, self.values[parameter], store)

        yield site(damage.scale, "scale", pair, scale)
        yield site(damage.zero_point, "zero point", pair, zero_point)
        yield site(damage.mismatch, "Q scale", pair[:1], scale)
        yield site(damage.mismatch, "DQ scale", pair[1:], scale)

    def _store_for(self, nodes: list[NodeProto], name: str, values: np.ndarray) -> None:
        """Give these nodes a parameter of their own, since other quantizers may share the old one."""
        self.graph.initializer.append(numpy_helper.from_array(values, f"{name}_1"))
        for node in nodes:
            node.input[list(node.input).index(name)] = f"{name}_1"
        if not any(name in node.input for node in self.graph.node):
            self.graph.initializer.remove(self.initializers[name])
