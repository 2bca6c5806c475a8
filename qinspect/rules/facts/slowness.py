"""Why a runtime computes a quantized layer in float or on a slow kernel, as far as the graph shows it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine, FakeRange
from qinspect.model.speed import BUILT_IN, LayerSpeed
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES, first_quantized, is_hybrid_weight, walk_back, walk_forward

_BYTE_TYPES = ("int8", "uint8")
_KEEP_CODES = MOVES | {"max_pool"}
"""The layers whose result is as quantized as their input."""
_OPENVINO_LEVELS = (15, 16, 255, 256)
"""The levels of a FakeQuantize that the CPU plugin's low-precision transformations turn into 8-bit codes."""
_DEPTHWISE_COST = 20
"""ConvInteger and LiteRT's hybrid kernel take about so many times as long for a depthwise layer's multiply-add."""


class Cause(NamedTuple):
    reason: str
    remedy: str
    cost: int = 1
    """How many ordinary multiply-adds each of the layer's counts as, in deciding whether it matters."""
    needs_new_export: bool = False


class Operands(NamedTuple):
    """The quantized tensors around a dense or convolution layer."""

    x: Tensor
    weights: Tensor
    result: Tensor | None


def operands(graph: Graph, layer: Layer) -> Operands | None:
    """The layer's quantized input, weights and result. None if an operand is float, as in a weight-only model."""
    x, weights = (first_quantized(walk_back(graph, layer.input(position), _KEEP_CODES)) for position in (0, 1))
    if x is None or weights is None:
        return None
    return Operands(x, weights, first_quantized(walk_forward(graph, layer.outputs[0], CASTS_AND_CLAMPS)))


def hybrid_operands(graph: Graph, layer: Layer) -> Operands | None:
    """The float input and the quantized weights of a layer that has no other quantizer."""
    x, weights = layer.input(0), layer.input(1)
    return Operands(x, weights, None) if x and weights and is_hybrid_weight(graph, weights) else None


def why_in_float(graph: Graph, layer: Layer, around: Operands) -> Cause:
    """What keeps the runtime from fusing this layer with its quantizers."""
    if not layer.fusable:
        return Cause(
            "the file states a float layer between quantizers, and the runtime runs each layer as it is stated",
            "convert with integer operators only (supported_ops = [TFLITE_BUILTINS_INT8])",
        )
    known = _in_openvino(around) if graph.format == "openvino" else _in_onnxruntime(graph, layer, around)
    return known or Cause(
        "the runtime's optimizer does not fuse it with its quantizers, and the graph shows no known cause",
        "quantize with the runtime's own tool, or leave these layers in float, which spares their quantizers",
    )


def _in_onnxruntime(graph: Graph, layer: Layer, around: Operands) -> Cause | None:
    sides = {"input": around.x, "second operand": around.weights, "result": around.result}
    typed = {side: (t, t.quantizer) for side, t in sides.items() if t and isinstance(t.quantizer, Affine)}
    for side, (_, quantizer) in typed.items():
        if quantizer.type_name not in _BYTE_TYPES:
            return Cause(
                f"its {side} is {quantizer.type_name}, and onnxruntime's integer kernels take only int8 and uint8",
                "use 8 bits on every side of these layers, or remove their quantizers, which only cost time",
            )
    for side, (tensor, quantizer) in typed.items():
        if not tensor.is_constant and quantizer.granularity != "tensor":
            return Cause(
                f"its {side} has more than one scale, and onnxruntime's integer kernels take one for an activation",
                "give each activation one scale, and balance its channels against the weights (SmoothQuant)",
            )
    if layer.kind == "conv" and around.result is None:
        return Cause(
            "its result is not quantized, and onnxruntime's integer convolution gives only codes",
            "quantize each convolution's result, before anything else reads it",
        )
    # Where the result is quantized, the optimizer quantizes a float bias itself.
    if around.result is None and (bias := layer.input(2)) is not None and bias.quantizer is None:
        return Cause(
            f"its bias and its result are float, and onnxruntime's integer {layer.op} takes an int32 bias",
            "quantize the bias to int32, with the input's scale times the weights'",
        )
    for side, (tensor, quantizer) in typed.items():
        if not tensor.is_constant and quantizer.type_name == "int8" and _readers(graph, tensor) > 1:
            return Cause(
                f"its int8 {side} has {_readers(graph, tensor)} readers, and on x86 onnxruntime turns int8 into the "
                "uint8 that its kernels take only if there is one",
                "quantize activations to uint8 (activation_type=QuantType.QUInt8)",
            )
    return None


def _readers(graph: Graph, tensor: Tensor) -> int:
    return sum(layer.inputs.count(tensor) for layer in graph.consumers(tensor)) + (tensor in graph.outputs)


def _in_openvino(around: Operands) -> Cause | None:
    for side, tensor in ("input", around.x), ("second operand", around.weights):
        quantizer = tensor.quantizer
        if not isinstance(quantizer, FakeRange):
            continue
        if quantizer.levels not in _OPENVINO_LEVELS:
            return Cause(
                f"its {side} has {quantizer.levels:,} levels, for which OpenVINO has no integer kernel",
                "use 256 levels for activations and 255 for weights",
            )
        half_step = (quantizer.output_high - quantizer.output_low) / (quantizer.levels - 1) / 2
        if np.any((quantizer.output_low > half_step) | (quantizer.output_high < -half_step)):
            return Cause(
                f"the range of its {side}, {tensor.name}, leaves out 0, so none of its codes can be the zero point",
                "widen each range to include 0",
            )
    return None


def why_slow(layer: Layer, measured: LayerSpeed) -> Cause | None:
    """Why this layer's integer kernel is slower than a float one, if it is known to be."""
    weights = layer.input(1)
    is_depthwise = layer.groups > 1 and weights is not None and (weights.static_shape or ())[1:2] == (1,)
    if measured.kernel == "ConvInteger" and (is_depthwise or "int8" in measured.operands):
        return Cause(
            "onnxruntime's ConvInteger is as fast as float only with uint8 weights, and never for a depthwise layer",
            "quantize convolutions statically (quantize_static), or leave them out of op_types_to_quantize",
            _DEPTHWISE_COST if is_depthwise else 1,
        )
    is_onnxruntime = measured.kernel.startswith(("QLinear", "QGemm", "MatMulInteger"))
    if is_onnxruntime and measured.operands[0] == "int8" and not is_depthwise:  # that is fast for int8 too
        return Cause(
            "its input is int8, and on most x86 CPUs onnxruntime's fast kernels take only uint8",
            "quantize activations to uint8 (activation_type=QuantType.QUInt8); int8 suits Arm",
        )
    if measured.kernel == f"{BUILT_IN} DEPTHWISE_CONV_2D" and tuple(measured.operands) == ("float", "int8"):
        return Cause(
            "XNNPACK takes no depthwise layer with a float input and int8 weights, and LiteRT's own kernel is slow",
            "quantize the activations too, or keep these weights in float, as `qinspect fix --max-latency 1` does",
            _DEPTHWISE_COST,
            needs_new_export=True,
        )
    if measured.kernel.startswith(BUILT_IN) and measured.operands[0] == "int16":
        return Cause(
            "its input is int16, which XNNPACK leaves to LiteRT's slower kernels",
            "use int8 activations, or name the accelerator that the model is meant for with --target",
        )
    return None
