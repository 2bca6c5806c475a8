"""Finds the part of a model that `extract` writes: the tensor that the user names, and where to cut before it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from qinspect.errors import FileError
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import CAST_OPS, SHAPE_OPS
from qinspect.model.quantizers import Dynamic, Fixed
from qinspect.model.walks import CASTS_AND_CLAMPS, PRODUCTS, computed_from, rereadings, walk_back
from qinspect.wording import listed

_SCALINGS = ("mul", "scale")


@dataclass(frozen=True)
class Region:
    output: Tensor
    starts: tuple[Tensor, ...]
    """Where the user wants it to begin."""
    stops: frozenset[Tensor]
    """Every tensor at which a walk back from the output ends. The part reads only some of them."""
    sizes: frozenset[Tensor]
    """The stops that depend only on other tensors' sizes."""


def find_region(graph: Graph, name: str, start_names: Sequence[str]) -> Region:
    """The layer that makes the named tensor, or all the layers since the named starts. Raises FileError."""
    output = _named(graph, name)
    if output in graph.inputs:
        raise FileError(graph.path, f"{name!r} is one of its inputs, which no layer makes; name a later tensor")
    starts = tuple(_before_dynamic_rounding(graph, _named(graph, each)) for each in start_names)
    stretch = computed_from(graph, starts)
    constants, sizes = _fixed_in_advance(graph)
    computed = {tensor for layer in graph.layers for tensor in layer.outputs if not tensor.scope} - constants
    rounded = {tensor for tensor in computed if isinstance(tensor.quantizer, Fixed)}
    rounded -= {read for _, read in rereadings(graph)}  # they are another tensor's codes
    dynamic = [tensor for tensor in computed - {output} if isinstance(tensor.quantizer, Dynamic)]
    rounded |= computed.intersection(_before_dynamic_rounding(graph, tensor) for tensor in dynamic)
    stops = {*starts, *sizes, *(rounded - stretch)} - {output}
    layers = [layer for layer in graph.layers if not computed.isdisjoint(layer.outputs)]
    stops |= _float_stops(layers, output, stops, stretch)
    return Region(output, starts, frozenset(stops), frozenset(sizes.difference(starts)))


def _named(graph: Graph, name: str) -> Tensor:
    """The activation that a name stands for. The name of a layer, or of its weights, stands for its result."""
    tensor = _tensor_or_result(graph, name)
    if tensor.is_constant:
        readers = [layer for layer in graph.consumers(tensor) if layer.outputs]
        if len(readers) != 1:
            choice = listed([repr(layer.name) for layer in readers]) or "none"
            raise FileError(graph.path, f"{name!r} is a constant; name one of the layers that read it: {choice}")
        tensor = _finished(graph, readers[0].outputs[0])
    if tensor.scope:
        raise FileError(graph.path, f"{name!r} is inside the subgraph {tensor.scope!r}; name the layer that runs that")
    *_, source = walk_back(graph, tensor, {"identity"})  # an output may be only a dequantized copy
    return source if source.quantizer is not None and not source.is_constant else tensor


def _tensor_or_result(graph: Graph, name: str) -> Tensor:
    """The tensor with this name, or the result of the layer with it.

    Names that reports show come first, then the layers', then the tensors' other names.
    """
    if name in graph.quantized:
        return graph.quantized[name]
    shown = {tensor.name: tensor for tensor in (*graph.outputs, *graph.inputs)}
    results = {layer.name: layer.outputs[0] for layer in reversed(graph.layers) if layer.outputs}
    others = {each: tensor for tensor in reversed(graph.tensors) for each in (*tensor.aliases, tensor.name)}
    if name in shown:
        return shown[name]
    if name in results:
        return _finished(graph, results[name])
    if name in others:
        return others[name]
    names = list(dict.fromkeys([*graph.quantized, *shown, *results]))
    near = [each for each in names if name and name.lower() in each.lower()][:3] or get_close_matches(name, names)
    advice = f"did you mean {' or '.join(map(repr, near))}?" if near else "`qinspect report --verbose` lists them"
    raise FileError(graph.path, f"it has no tensor or layer named {name!r}; {advice}")


def _finished(graph: Graph, result: Tensor) -> Tensor:
    """What a layer's result becomes past the steps that runtimes fuse with it, up to its quantizer if it has one."""
    layer = graph.producer(result)
    is_unscaled = layer is not None and layer.accumulates
    while not isinstance(result.quantizer, Fixed) and result not in graph.outputs and not result.scope:
        readers = [layer for layer in graph.consumers(result) if layer.op not in SHAPE_OPS]
        if len(readers) != 1 or not _finishes_a_layer(readers[0], is_unscaled):
            break
        is_unscaled &= readers[0].kind not in _SCALINGS
        result = readers[0].outputs[0]
    return result


def _finishes_a_layer(layer: Layer, is_unscaled: bool) -> bool:
    """Whether it is a cast, a clamp, a bias or a fixed quantizer, or scales raw accumulators."""
    if is_unscaled and (layer.kind in _SCALINGS or layer.op in CAST_OPS):
        return True
    adds_a_bias = layer.kind == "add" and any(tensor and tensor.is_constant for tensor in layer.inputs)
    return adds_a_bias or (layer.kind in CASTS_AND_CLAMPS and not _rounds_dynamically(layer))


def _before_dynamic_rounding(graph: Graph, tensor: Tensor) -> Tensor:
    """The tensor, or its float source if its scale is worked out from that on each run."""
    return (graph.unrounded(tensor) or tensor) if isinstance(tensor.quantizer, Dynamic) else tensor


def _fixed_in_advance(graph: Graph) -> tuple[set[Tensor], set[Tensor]]:
    """The tensors that come from constants alone, and the unquantized ones that come from sizes and constants."""
    constants = {tensor for tensor in graph.tensors if tensor.is_constant}
    sizes: set[Tensor] = set()
    for layer in graph.layers:
        inputs = {tensor for tensor in layer.inputs if tensor is not None}
        is_plain = not _has_weights(layer) and all(each.quantizer is None for each in (*inputs, *layer.outputs))
        if inputs and inputs <= constants:
            constants.update(layer.outputs)
        elif layer.op in SHAPE_OPS or (inputs and is_plain and inputs - constants <= sizes):
            sizes.update(tensor for tensor in layer.outputs if not tensor.scope)
    return constants, sizes


def _float_stops(
    layers: Sequence[Layer], output: Tensor, stops: Collection[Tensor], stretch: Collection[Tensor]
) -> set[Tensor]:
    """The float tensors at which to cut, lest a path with no quantizer on it bring in another layer's weights."""
    past_weights: set[Tensor] = set()
    for layer in layers:
        if _has_weights(layer) or any(each in past_weights and each not in stops for each in layer.inputs):
            past_weights.update(layer.outputs)
    found: set[Tensor] = set()
    needed = {output}
    has_its_weights = False
    for layer in reversed(layers):
        results = needed.intersection(layer.outputs)
        is_outside = results <= past_weights and results.isdisjoint(stretch) and not _rounds_dynamically(layer)
        if has_its_weights and is_outside:
            found |= results
        elif results:
            has_its_weights |= _has_weights(layer)
            needed.update(tensor for tensor in layer.inputs if tensor is not None and tensor not in stops)
    return found


def _rounds_dynamically(layer: Layer) -> bool:
    return any(isinstance(tensor.quantizer, Dynamic) for tensor in layer.outputs)


def _has_weights(layer: Layer) -> bool:
    """Whether it is a product, or reads a constant that is more than a vector, such as a table of embeddings."""
    shapes = [tensor.static_shape or () for tensor in layer.inputs if tensor is not None and tensor.is_constant]
    return layer.kind in PRODUCTS or not all(map(is_vector, shapes))
