"""Asks onnxruntime's optimizer which kernel it gives each layer, and its profiler how long each one takes."""

from __future__ import annotations

import re
from collections import defaultdict
from copy import deepcopy
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import onnx
from onnx import ModelProto, NodeProto, helper

from qinspect.engines.base import ONE_DEPLOYED_THREAD, Kernel, Step
from qinspect.engines.onnxruntime.session import OnnxSession, imported_runtime, loaded, with_settings
from qinspect.model.graph import Graph, Layer
from qinspect.model.operators import SUBGRAPH_OPS
from qinspect.model.walks import PRODUCTS, walk_back

_ZERO_POINTS = {
    "QLinearConv": (2, 5),
    "QLinearMatMul": (2, 5),
    "QGemm": (2, 5),
    "MatMulInteger": (2, 3),
    "ConvInteger": (2, 3),
    "MatMulIntegerToFloat": (4, 5),
    "DynamicQuantizeMatMul": (None, 3),
}
"""For each integer product, the positions of its operands' zero points. The last quantizes its own input, to uint8."""
_INT8_ACCURACY_LEVEL = 4
"""The `accuracy_level` at which MatMulNBits rounds its input to int8."""
MARK = re.compile(r"<node (\d+)>")


class Marked:
    """A copy of a model with its nodes named by number. A fused node keeps the name of its main part."""

    def __init__(self, graph: Graph) -> None:
        self.model: ModelProto = deepcopy(graph.source.model)
        by_output = {layer.outputs[0].key: layer for layer in graph.layers if layer.kind in PRODUCTS and layer.outputs}
        self._names = []
        self._products = []
        for number, node in enumerate(self.model.graph.node):
            output = next(iter(node.output), "")
            self._names.append(node.name or output)
            self._products.append(by_output.get(output))
            node.name = f"<node {number}>"

    def product(self, node_name: str) -> Layer | None:
        """The dense or convolution layer from which the optimizer made this node."""
        mark = MARK.search(node_name)
        return self._products[int(mark[1])] if mark and int(mark[1]) < len(self._names) else None

    def unmarked(self, node_name: str) -> str:
        """The node's name in the file's own words."""
        return MARK.sub(lambda mark: "".join(self._names[int(mark[1]) :][:1]), node_name)


def kernels(graph: Graph) -> dict[Layer, Kernel]:
    """The kernel of each dense and convolution layer, once the runtime has optimized the model for x86."""
    marked = Marked(graph)
    optimized = _optimized(graph, marked.model).graph
    types = {each.name: helper.tensor_dtype_to_np_dtype(each.data_type).name for each in optimized.initializer}
    found = {}
    for node in optimized.node:
        if _multiplies(node.op_type) and (layer := marked.product(node.name)):
            found[layer] = _kernel(node, layer, types)
    return found


def _multiplies(op: str) -> bool:
    """Whether the operator is a product. The reshapes that the optimizer puts around one are named after it too."""
    return any(word in op for word in ("MatMul", "Gemm", "Conv"))


def _kernel(node: NodeProto, layer: Layer, types: dict[str, str]) -> Kernel:
    if node.op_type == "MatMulNBits":
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        integer = settings.get("accuracy_level") == _INT8_ACCURACY_LEVEL
        return Kernel(node.op_type, ("int8" if integer else "float", f"{settings.get('bits', 4)}-bit"), integer)
    if node.op_type not in _ZERO_POINTS:
        return Kernel(node.op_type, ("float", "float"), integer=False)
    inputs = dict(enumerate(node.input))
    operands = []
    for position, tensor in zip(_ZERO_POINTS[node.op_type], layer.inputs, strict=False):
        stated = tensor.storage if tensor and tensor.holds_codes else "uint8"
        operands.append("uint8" if position is None else types.get(inputs.get(position, ""), stated))
    return Kernel(node.op_type, tuple(operands), integer=True)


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


class _Details(msgspec.Struct):
    op_name: str = ""
    node_index: str = ""


class _Event(msgspec.Struct):
    """What is needed of an entry in the profile. `dur` is in microseconds."""

    name: str
    dur: float
    args: _Details = msgspec.field(default_factory=_Details)


class ProfiledOnnxSession(OnnxSession):
    def __init__(self, graph: Graph) -> None:
        self._marked = Marked(graph)
        self._folder = TemporaryDirectory(prefix="qinspect-")
        super().__init__(graph, (), ONE_DEPLOYED_THREAD, self._marked.model, profile=Path(self._folder.name, "profile"))

    def end_profile(self) -> list[Step]:
        with self._folder:
            events = msgspec.json.decode(Path(self._session.end_profiling()).read_bytes(), type=list[_Event])
        least: dict[Any, float] = {}
        this_run: dict[Any, float] = defaultdict(float)  # a node in a loop runs many times
        for event in events:
            if event.name.endswith("_kernel_time") and event.args.op_name not in SUBGRAPH_OPS:
                name = event.name.removesuffix("_kernel_time")
                this_run[name, event.args.op_name, event.args.node_index] += event.dur
            elif event.name == "model_run":
                least |= {node: min(time, least.get(node, inf)) for node, time in this_run.items()}
                this_run.clear()
        return [
            Step(self._marked.unmarked(name), op, time / 1000, self._product(name) if _multiplies(op) else None)
            for (name, op, _), time in least.items()
        ]

    def _product(self, node_name: str) -> Layer | None:
        """The node's layer. A convolution in a blocked layout is named after its result, past what it took in."""
        stem, blocked, _ = node_name.rpartition("_nchwc")
        if not blocked:
            return self._marked.product(node_name)
        result = next((tensor for tensor in self._graph.tensors if tensor.key == stem), None)
        *_, first = None, *walk_back(self._graph, result, {"clamp", "scale", "add"})
        layer = first and self._graph.producer(first)
        return layer if layer and layer.kind in PRODUCTS else None
