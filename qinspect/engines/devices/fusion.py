"""Finds the float tensors that a device never computes, because they lie inside one of its integer kernels."""

from collections.abc import Collection

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Fixed


def capturable(graph: Graph, keys: Collection[str]) -> set[str]:
    """The keys, without those of the float results that a layer on quantized inputs hands to a quantizer.

    A device fuses such a layer with its bias, its clamp and the quantizer. To return a value from in between, it would
    compute the layer in float.
    """
    fused: set[Tensor] = set()
    for layer in graph.layers:
        if layer.kind == "quantize" and _has_fixed_quantizer(layer.outputs[0]):
            fused.update(_fused_results(graph, layer))
    return set(keys) - {tensor.key for tensor in fused}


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
