"""Asks onnxruntime's optimizer which kernel it gives each layer."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import ModelProto, NodeProto, helper

from qinspect.engines.base import Kernel
from qinspect.engines.onnxruntime.marks import Marked, multiplies
from qinspect.engines.onnxruntime.session import imported_runtime, loaded, with_settings
from qinspect.model.graph import Graph, Layer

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


def kernels(graph: Graph) -> dict[Layer, Kernel]:
    """The kernel of each dense and convolution layer, once the runtime has optimized the model for x86."""
    marked = Marked(graph)
    optimized = _optimized(graph, marked.model).graph
    types = {each.name: helper.tensor_dtype_to_np_dtype(each.data_type).name for each in optimized.initializer}
    found = {}
    for node in optimized.node:
        if multiplies(node.op_type) and (layer := marked.product(node.name)):
            found[layer] = _kernel(node, layer, types)
    return found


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
