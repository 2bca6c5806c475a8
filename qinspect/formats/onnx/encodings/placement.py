"""Which of a float model's tensors an encodings file has rounded, and with which parameters.

AIMET lists exactly the tensors that it rounds. A calibration has a range for every tensor that it saw and none for the
weights, and leaves the choice to the runtime. So for those, this module chooses as the runtime does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from qinspect.formats.onnx.encodings.caches import symmetric_int8
from qinspect.formats.onnx.encodings.calibration_json import asymmetric_int8
from qinspect.formats.onnx.encodings.entries import Document, Producer
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import MOVES, sole_clamp, walk_back

PRODUCT_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_GRID_KEEPING_KINDS = MOVES | {"max_pool", "pick", "pad"}
_GRID_KEEPING_OPS = ("Compress", "Dropout", "Expand", "GatherElements", "GatherND", "ReduceMax", "ReduceMin", "TopK")
_TENSORRT_INT8_OPS = (*PRODUCT_OPS, "AveragePool", "GlobalAveragePool")
_ONNXRUNTIME_INT8_OPS = (
    *_TENSORRT_INT8_OPS,
    *("Add", "BatchNormalization", "Concat", "InstanceNormalization", "LayerNormalization", "LeakyRelu", "Mul", "Pad"),
    *("Sigmoid", "Softmax", "Where"),
)
"""The operators whose inputs and results `quantize_static` rounds, if they were calibrated."""
_LARGEST_WEIGHT_CODE = 127

ASSUMPTIONS: dict[Producer, str] = {
    "tensorrt": "TensorRT picks its int8 layers as it builds. Here they are all the convolutions, matrix products and "
    "poolings whose inputs have ranges, with a scale for each channel of their weights",
    "onnxruntime": "the file has only ranges. Here they become what quantize_static makes by default: "
    "asymmetric int8 activations, and int8 weights with one scale each",
}


@dataclass
class Placement:
    quantizers: dict[Tensor, Affine] = field(default_factory=dict)
    entries: dict[str, str] = field(default_factory=dict)
    """By tensor name, the entry that it has its parameters from. The runtime works out those of the others."""

    def add(self, tensor: Tensor, quantizer: Affine, entry: str | None) -> None:
        self.quantizers[tensor] = quantizer
        if entry is not None:
            self.entries[tensor.name] = entry


def may_be_float(tensor: Tensor) -> bool:
    return "float" in (tensor.storage or "float")


def keeps_grid(layer: Layer) -> bool:
    """Whether the layer's results lie on its first input's grid, so that producers give them no parameters."""
    return layer.kind in _GRID_KEEPING_KINDS or layer.op in _GRID_KEEPING_OPS


def place(graph: Graph, document: Document) -> Placement:
    stated = {
        tensor: entry.quantizer
        for tensor in graph.tensors
        if (entry := document.entries.get(tensor.name))
        and entry.quantizer
        and may_be_float(tensor)
        and not tensor.scope
    }
    placement = Placement()
    if document.producer == "qnn":
        for tensor, quantizer in stated.items():
            placement.add(tensor, _lined_up(graph, tensor, quantizer), tensor.name)
    elif document.producer == "tensorrt":
        for tensor in _rounded_by_tensorrt(graph):
            if tensor in stated and tensor not in graph.foldable:
                placement.add(tensor, stated[tensor], tensor.name)
    else:
        _place_as_onnxruntime(graph, stated, placement)
    _follow_moves(graph, document, placement)
    if document.producer != "qnn":
        _add_weights(graph, placement, per_channel=document.producer == "tensorrt")
    return placement


def activations(graph: Graph, tensors: tuple[Tensor | None, ...]) -> list[Tensor]:
    """Those of the tensors that hold floats which depend on the model's inputs."""
    return [each for each in tensors if each and may_be_float(each) and each not in graph.foldable]


def _rounded_by_tensorrt(graph: Graph) -> Iterator[Tensor]:
    """The outputs, what int8 layers read, and the skip input and the result of each fused convolution."""
    yield from graph.outputs
    for layer in graph.layers:
        if layer.op in _TENSORRT_INT8_OPS:
            yield from activations(graph, layer.inputs[:2])
        if layer.op in PRODUCT_OPS and layer.op != "MatMul" and layer.outputs:
            chain = fused_results(graph, layer)
            yield chain[-1]
            for fused in filter(None, map(graph.producer, chain[1:])):
                if fused.kind == "add":
                    yield from (each for each in activations(graph, fused.inputs) if each not in chain)


def fused_results(graph: Graph, product: Layer) -> list[Tensor]:
    """The product's result, and those of the normalization, addition and activation that one kernel does with it."""
    chain = [product.outputs[0]]
    while chain[-1] not in graph.outputs and (layer := _fused_reader(graph, chain[-1])) and layer.outputs:
        if layer.outputs[0] in chain:
            break
        chain.append(layer.outputs[0])
        if layer.kind in ("clamp", "mul"):
            break
    return chain


def _fused_reader(graph: Graph, tensor: Tensor) -> Layer | None:
    readers = graph.consumers(tensor)
    if [layer.kind for layer in readers] == ["sigmoid", "mul"]:  # SiLU
        return readers[1]
    if len(readers) != 1:
        return None
    layer = readers[0]
    if layer.kind == "add":  # of two convolutions that meet here, only one can take the addition in
        return layer if activations(graph, layer.inputs)[:1] == [tensor] or _is_only_product(graph, layer) else None
    return layer if layer.kind == "clamp" or layer.op == "BatchNormalization" else None


def _is_only_product(graph: Graph, addition: Layer) -> bool:
    """Whether the addition's first input is a skip connection, and not the result of another product."""
    first = addition.input(0)
    maker = None if first is None else graph.producer(first)
    return maker is None or maker.op not in (*PRODUCT_OPS, "BatchNormalization")


def _place_as_onnxruntime(graph: Graph, stated: dict[Tensor, Affine], placement: Placement) -> None:
    """Round what each calibrated operator reads and writes. A ReLU joins the layer before it."""
    wanted: list[Tensor] = []
    for layer in graph.layers:
        sides = activations(graph, (*layer.inputs, *layer.outputs))
        is_calibrated = layer.op in PRODUCT_OPS or all(side in stated for side in sides)
        if layer.op in _ONNXRUNTIME_INT8_OPS and is_calibrated:
            wanted += sides
    for tensor in wanted:
        clamp = sole_clamp(graph, tensor)
        if clamp is not None and clamp.outputs[0] in stated:
            tensor = clamp.outputs[0]
        maker = graph.producer(tensor)
        if tensor in stated and maker is not None and maker.op == "Softmax":
            placement.add(tensor, asymmetric_int8(0, 1), None)
        elif tensor in stated:
            placement.add(tensor, stated[tensor], tensor.name)


def _follow_moves(graph: Graph, document: Document, placement: Placement) -> None:
    """Give the results of layers that only move codes their input's parameters, unless the file decides otherwise."""
    for layer in graph.layers:
        source = layer.input(0)
        quantizer = placement.quantizers.get(source) if source and keeps_grid(layer) else None
        if source is None or quantizer is None or quantizer.scale.size > 1 or quantizer.dtype.bits > 16:
            continue
        for result in activations(graph, layer.outputs):
            has_its_own = result.name in document.entries and document.producer == "qnn"
            if not has_its_own and result not in placement.quantizers and not result.scope:
                placement.add(result, quantizer, placement.entries.get(source.name))


def stored_weights(graph: Graph, layer: Layer) -> Tensor | None:
    """The constant that a product's second input is, or merely rearranges."""
    return next((each for each in walk_back(graph, layer.input(1), MOVES) if each.is_constant), None)


def _add_weights(graph: Graph, placement: Placement, *, per_channel: bool) -> None:
    """Round the weights of each product whose input is rounded, symmetrically up to their largest magnitude."""
    for layer in graph.layers:
        weights = stored_weights(graph, layer) if layer.op in PRODUCT_OPS else None
        if weights is None or layer.input(0) not in placement.quantizers or not may_be_float(weights) or weights.scope:
            continue
        values = weights.reals()
        axis = _channel_axis(graph, weights) if per_channel else None
        others = tuple(each for each in range(values.ndim) if each != axis)
        largest = np.maximum(values.max(others, initial=0), -values.min(others, initial=0)).astype(np.float32)
        scale = np.where(largest > 0, largest / _LARGEST_WEIGHT_CODE, 1)
        placement.add(weights, symmetric_int8(scale, axis), None)


def _channel_axis(graph: Graph, weights: Tensor) -> int | None:
    """The axis of a constant that runs along the output channels of the product that it is the weights of."""
    rank = len(weights.shape or ())
    for layer in graph.consumers(weights) if rank > 1 else ():
        if layer.op in PRODUCT_OPS and layer.input(1) is weights:
            is_transposed = layer.op == "Gemm" and layer.settings().get("transB")
            return 0 if layer.op == "Conv" or is_transposed else 1 if layer.op == "ConvTranspose" else rank - 1
        if layer.kind == "transpose" and (axis := _channel_axis(graph, layer.outputs[0])) is not None:
            order = layer.permutation or range(rank)[::-1]
            return order[axis] if axis < len(order) else None
    return None


def unstated_axis(graph: Graph, tensor: Tensor) -> int:
    """The axis that AIMET means where a file states none: the output channels of weights, and else the first."""
    return _channel_axis(graph, tensor) or 0


def _lined_up(graph: Graph, tensor: Tensor, quantizer: Affine) -> Affine:
    """The quantizer as ONNX states it. Parameters that do not fit the tensor stay, for the rules to find."""
    if quantizer.scale.size == 1:
        return replace(
            quantizer, scale=quantizer.scale.reshape(()), zero_point=quantizer.zero_point.reshape(()), block_size=0
        )
    channels = unstated_axis(graph, tensor)
    if not quantizer.block_size:
        return quantizer if quantizer.axis is not None else replace(quantizer, axis=channels)
    shape = tensor.static_shape or ()
    axis = (0 if channels else 1) if quantizer.axis is None else quantizer.axis
    try:
        blocks = list(shape)
        blocks[axis] = -(-shape[axis] // quantizer.block_size)
        parameters = [quantizer.scale, quantizer.zero_point]
        if quantizer.axis is None:
            sizes = [size if each in (axis, channels) else 1 for each, size in enumerate(blocks)]
            parameters = [p.reshape(sizes, order="F" if channels and len(shape) == 2 else "C") for p in parameters]
        scale, zero_point = (np.broadcast_to(parameter, blocks) for parameter in parameters)
    except (ValueError, IndexError):
        return replace(quantizer, axis=axis)
    return replace(quantizer, scale=scale, zero_point=zero_point, axis=axis)
