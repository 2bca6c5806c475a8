"""Chooses where to capture tensors, so that a device keeps its integer kernels."""

from collections.abc import Collection

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine, Dynamic, Fixed
from qinspect_kernels import formulas
from qinspect_kernels.number_types import Array

_MOST_RECOVERED_BITS = 16
"""A float32 value tells which code it came from, if there are no more bits than this."""
_WHOLE_BYTES = ("int8", "uint8", "int16", "uint16")


def capturable(graph: Graph, keys: Collection[str]) -> set[str]:
    """The keys, without those of the float results that a layer on quantized inputs hands to a quantizer.

    A device fuses such a layer with its bias, its clamp and the quantizer. To return a value from in between, it would
    compute the layer in float. The same goes for the codes of a dynamic quantizer, and for a raw accumulator.
    """
    fused: set[Tensor] = set()
    for layer in graph.layers:
        if layer.kind == "quantize" and _has_fixed_quantizer(layer.outputs[0]):
            fused.update(_fused_results(graph, layer))
        fused.update(each for each in layer.outputs if isinstance(each.quantizer, Dynamic) or layer.accumulates)
    return set(keys) - {tensor.key for tensor in fused}


def dequantized_edge(graph: Graph, tensor: Tensor) -> str | None:
    """The ONNX edge that has the real values of a quantize layer's codes, if `as_codes` can get those back from it."""
    if graph.unrounded(tensor) is None or not isinstance(tensor.quantizer, Affine) or tensor.grid is None:
        return None
    scale = tensor.quantizer.scale
    if tensor.quantizer.dtype.bits > _MOST_RECOVERED_BITS or scale.dtype != np.float32 or not (scale > 0).all():
        return None
    return next(iter(graph.source.dequantized_edges.get(tensor.name, ())), None)


def as_codes(tensor: Tensor, reals: Array) -> Array:
    """The codes that these values stand for, in the type that onnxruntime's session gives them in."""
    assert tensor.grid is not None
    codes = formulas.codes_of(reals, tensor.grid)
    return np.asarray(codes, tensor.storage if tensor.storage in _WHOLE_BYTES else np.float32)


def _has_fixed_quantizer(tensor: Tensor | None) -> bool:
    return tensor is not None and not tensor.is_constant and isinstance(tensor.quantizer, Fixed)


def _fused_results(graph: Graph, quantize: Layer) -> list[Tensor]:
    """The float tensors between a quantize layer and the layer on quantized inputs that it would be fused with."""
    results = []
    tensor = quantize.input(0)
    while tensor is not None and tensor.quantizer is None and (layer := graph.producer(tensor)):
        results.append(tensor)
        if any(map(_has_fixed_quantizer, layer.inputs)):
            return results
        activations = [each for each in layer.inputs if each is not None and not each.is_constant]
        tensor = activations[0] if len(activations) == 1 and layer.kind in ("clamp", "add") else None
    return []
