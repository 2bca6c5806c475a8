"""A copy of a QDQ model in which a quantized tensor's nodes can be replaced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper, version_converter

from qinspect.errors import FileError
from qinspect.formats.onnx.builder import OnnxSource
from qinspect.formats.onnx.nesting import all_nodes
from qinspect.formats.onnx.protos import STANDARD_DOMAINS, producers_in, set_nodes
from qinspect.model.graph import Graph, Tensor, unique_name
from qinspect.model.quantizers import Limits
from qinspect.model.walks import rereadings
from qinspect_kernels.number_types import Array

_CLIP_INPUTS_OPSET = 11
_PASS_CODES_ON = ("DequantizeLinear", "Cast", "Identity")
_PRUNABLE = ("Constant", "ConstantOfShape", "Cast", "Identity", "QuantizeLinear")


def _before_casts(producers: Mapping[str, NodeProto], name: str) -> str:
    """The edge that this one is a Cast or a copy of, or else itself.

    PyTorch exports put a Cast between QuantizeLinear and DequantizeLinear.
    """
    for _ in range(4):
        if name in producers and producers[name].op_type in ("Cast", "Identity"):
            name = producers[name].input[0]
    return name


def _dequantized_edges(graph: Graph, *, with_rereadings: bool) -> dict[str, list[str]]:
    """By tensor name, the results of its DequantizeLinear nodes, if wanted also of those with other parameters."""
    edges: dict[str, list[str]] = dict(graph.source.dequantized_edges)
    for written, read in rereadings(graph) if with_rereadings else ():
        edges[written.name] = [*edges.get(written.name, ()), *edges.get(read.name, ())]
    return edges


def rewritable(graph: Graph, *, with_rereadings: bool = False) -> set[str]:
    """The tensors whose codes only DequantizeLinear nodes of the main graph read, by default with their parameters."""
    source: OnnxSource = graph.source
    main = source.model.graph
    dequantizers = {node.output[0]: node for node in main.node if node.op_type == "DequantizeLinear"}
    producers = producers_in(main)
    read_as_codes = {name for node in all_nodes(main.node) if node.op_type not in _PASS_CODES_ON for name in node.input}
    read_as_codes = {
        _before_casts(producers, name) for name in (*read_as_codes, *(output.name for output in main.output))
    }
    edges = _dequantized_edges(graph, with_rereadings=with_rereadings)
    names = set()
    for name, tensor in graph.quantized.items():
        results = edges.get(name)
        codes = set(source.code_edges.get(name, ()))
        if results and all(result in dequantizers for result in results) and codes.isdisjoint(read_as_codes):
            read = {_before_casts(producers, dequantizers[result].input[0]) for result in results}
            if read == codes or (tensor.is_constant and tensor.holds_codes):
                names.add(name)
    return names


class Rewrite:
    def __init__(self, graph: Graph, opset: int = _CLIP_INPUTS_OPSET, *, with_rereadings: bool = False) -> None:
        self._edges = _dequantized_edges(graph, with_rereadings=with_rereadings)
        self.model = at_opset(graph, max(opset, _CLIP_INPUTS_OPSET))
        main = self.model.graph
        self._producers = producers_in(main)
        self._readers = _readers(main)
        self._names = {*self._producers, *(item.name for item in (*main.initializer, *main.input))}
        self._replacements: dict[str, list[NodeProto]] = {}
        """By a DequantizeLinear's output, the nodes that take its place."""
        self._insertions: dict[str, list[NodeProto]] = {}
        """By a new edge, the nodes that make it. They go just before its one reader."""
        self._wishes: dict[str, str] = {}
        """By new initializer, the name that it takes if that becomes free."""

    def dequantizers(self, tensor: Tensor) -> list[NodeProto]:
        return [self._producers[name] for name in self._edges[tensor.name]]

    def quantizer(self, dequantizer: NodeProto) -> NodeProto | None:
        node = self._producers.get(_before_casts(self._producers, dequantizer.input[0]))
        return node if node is not None and node.op_type == "QuantizeLinear" else None

    def fresh(self, name: str) -> str:
        return unique_name(name, self._names)

    def constant(self, name: str, values: Array) -> str:
        fresh = self.fresh(name)
        self._wishes[fresh] = name
        self.model.graph.initializer.append(numpy_helper.from_array(values, fresh))
        return fresh

    def clamped(self, x: str, result: str, clamp: Limits | None, dtype: Any) -> NodeProto:
        if clamp is None:
            return helper.make_node("Identity", [x], [result])
        if clamp == (0, np.inf):
            return helper.make_node("Relu", [x], [result])
        bounds = [
            self.constant(f"{x}_{end}", np.array(bound, dtype))
            for end, bound in zip(("min", "max"), clamp, strict=True)
        ]
        return helper.make_node("Clip", [x, *bounds], [result])

    def clamped_in_place(self, x: str, clamp: Limits, dtype: Any) -> NodeProto:
        """A node that clamps `x`.

        Its result takes over the name `x`, by which users know the tensor, unless other nodes read that too.
        """
        producer = self._producers.get(x)
        if producer is None or self._readers[x] > 1 or producer.op_type == "DequantizeLinear":
            return self.clamped(x, self.fresh(f"{x}_clamped"), clamp, dtype)
        raw = producer.output[list(producer.output).index(x)] = self.fresh(f"{x}_unclamped")
        return self.clamped(raw, x, clamp, dtype)

    def replace(self, dequantizer: NodeProto, nodes: list[NodeProto]) -> None:
        self._replacements[dequantizer.output[0]] = nodes

    def insert_pair(self, result: str, x: str, parameters: list[str], settings: Mapping[str, Any]) -> None:
        """Have the node that makes `result` read `x` through a Q/DQ pair with these parameters."""
        reader = self._producers[result]
        codes = self.fresh(f"{x}_codes")
        rounded = self.fresh(f"{x}_rounded")
        reader.input[:] = [rounded if name == x else name for name in reader.input]
        self._insertions[rounded] = [
            helper.make_node("QuantizeLinear", [x, *parameters], [codes], f"{codes}_QuantizeLinear", **settings),
            helper.make_node(
                "DequantizeLinear", [codes, *parameters], [rounded], f"{codes}_DequantizeLinear", **settings
            ),
        ]

    def finish(self) -> ModelProto:
        """Put the new nodes in place, and drop what only the old ones used."""
        main = self.model.graph
        before = self._readers
        nodes: list[NodeProto] = []
        for node in main.node:
            nodes += [new for name in node.input for new in self._insertions.get(name, ())]
            nodes += self._replacements.get(node.output[0] if node.output else "", [node])
        readers = _readers(GraphProto(node=nodes, output=main.output))
        kept = []
        for node in reversed(nodes):
            if node.op_type in _PRUNABLE and before[node.output[0]] and not readers[node.output[0]]:
                readers.subtract(node.input)
            else:
                kept.append(node)
        unused = {name for name in before if not readers[name]}
        for items in (main.initializer, main.value_info):
            for index in reversed([index for index, item in enumerate(items) if item.name in unused]):
                if items is main.initializer:  # old exporters list initializers among the inputs too
                    for listed in [info for info in main.input if info.name == items[index].name]:
                        main.input.remove(listed)
                del items[index]
        set_nodes(main, reversed(kept))
        self._take_free_names(unused - {info.name for info in main.input})
        return self.model

    def _take_free_names(self, free: set[str]) -> None:
        takers = {wish: fresh for fresh, wish in self._wishes.items() if wish in free}  # one for each name
        renamed = {fresh: wish for wish, fresh in takers.items()}
        for initializer in self.model.graph.initializer:
            if initializer.name in renamed:
                initializer.name = renamed[initializer.name]
        for node in all_nodes(self.model.graph.node):
            if not renamed.keys().isdisjoint(node.input):
                node.input[:] = [renamed.get(name, name) for name in node.input]


def _readers(graph: GraphProto) -> Counter[str]:
    return Counter(
        [*(name for node in all_nodes(graph.node) for name in node.input), *(output.name for output in graph.output)]
    )


def at_opset(graph: Graph, opset: int) -> ModelProto:
    """A copy of the model, converted if its opset is older."""
    model: ModelProto = graph.source.model
    if all(entry.version >= opset for entry in model.opset_import if entry.domain in STANDARD_DOMAINS):
        copy = ModelProto()
        copy.CopyFrom(model)
        return copy
    try:
        converted = version_converter.convert_version(model, opset)
    except (RuntimeError, ValueError, version_converter.ConvertError) as error:
        cause = str(error).strip().splitlines()[-1].rpartition(": ")[2]
        raise FileError(
            graph.path,
            f"the change needs opset {opset}, and onnx cannot convert the model ({cause}); export it at that opset",
        ) from error
    converted.ir_version = max(model.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))
    return converted
