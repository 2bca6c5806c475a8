"""Chooses where to capture tensors, so that a device keeps its integer kernels."""

from collections.abc import Collection

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Dynamic, Fixed
from qinspect.model.walks import PRODUCTS

_FUSED_KINDS = ("add", "clamp", "max_pool", "reshape", "transpose")
"""A bias, an activation, and the layers past which runtimes move a quantizer."""
_SCALING_KINDS = ("add", "sub", "mul", "div", "scale", "identity")


def capturable(graph: Graph, keys: Collection[str]) -> set[str]:
    """The keys, without those of the float results that a layer on quantized inputs hands to a quantizer.

    A device fuses such a layer with its bias, its clamp and the quantizer. To return a value from in between, it would
    compute the layer in float. The same goes for the codes of a dynamic quantizer, and for a raw accumulator.
    """
    fused: set[Tensor] = set()
    for layer in graph.layers:
        if layer.kind == "quantize" and _has_fixed_quantizer(layer.outputs[0]):
            fused.update(_fused_results(graph, layer))
        fused.update(tensor for tensor in layer.outputs if isinstance(tensor.quantizer, Dynamic))
        if layer.accumulates:
            casts = [reader for reader in graph.consumers(layer.outputs[0]) if reader.op == "Cast"]
            fused.update(each.outputs[0] for each in (layer, *casts))
    return set(keys) - {tensor.key for tensor in fused}


def scaled_sums(graph: Graph) -> set[str]:
    """The keys of the float results of products, and of constants applied to them, if any activation is quantized.

    OpenVINO folds all of these into an integer product's scale. If one is an output and has a reader too, release
    2026.5 applies that scale twice, and everything after it is wrong.
    """
    if not any(map(_has_fixed_quantizer, graph.tensors)):
        return set()
    sums: set[Tensor] = set()
    for layer in graph.layers:
        activations = [each for each in layer.inputs if each is not None and not each.is_constant]
        if layer.kind in PRODUCTS or (layer.kind in _SCALING_KINDS and sums.issuperset(activations)):
            sums.update(tensor for tensor in layer.outputs if tensor.quantizer is None)
    return {tensor.key for tensor in sums}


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
        tensor = activations[0] if len(activations) == 1 and layer.kind in _FUSED_KINDS else None
    return []
