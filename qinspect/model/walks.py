"""Walks through the graph, and the sets of layer kinds that they pass through."""

from collections.abc import Collection, Iterator

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import SHAPE_OPS

PRODUCTS = frozenset({"dense", "conv"})
"""Layers that sum products of inputs and weights."""
CASTS = frozenset({"quantize", "identity"})
"""Layers that leave each value in its place, and at most round it."""
MOVES = frozenset({"reshape", "transpose", "identity"})
"""Layers that keep every value exactly, and at most put it elsewhere."""
MOVES_AND_CASTS = MOVES | CASTS
CASTS_AND_CLAMPS = CASTS | {"clamp"}
"""What may stand between a layer and its quantized result: casts, and an activation function such as ReLU."""
KEEPS_GRID = MOVES_AND_CASTS | {"max_pool", "clamp"}
"""Layers after which values that were rounded need no rounding again with the same parameters."""
KEEPS_A_MASK = MOVES_AND_CASTS | {
    "pick", "pad", "concat", "add", "sub", "mul", "div", "where", "minimum", "maximum", "scale"
}  # fmt: skip
"""Layers through which a huge value stays huge."""
_PREPROCESSING = MOVES_AND_CASTS | {"scale", "add", "sub", "mul", "div", "pad", "resize"}

MAX_NEIGHBOURS = 8
"""A tensor lists at most so many quantized tensors on each side."""


def walk_back(
    graph: Graph, tensor: Tensor | None, kinds: Collection[str], *, or_passes_codes: bool = False
) -> Iterator[Tensor]:
    """The tensor, then the first input of its producer, and so on while the producers are of these kinds.

    With `or_passes_codes`, the walk also goes through any layer that moves codes without requantizing them. It ends
    at a constant, and where a loop's state would bring it back to a tensor that it has given.
    """
    seen: set[Tensor] = set()
    while tensor is not None and tensor not in seen:
        yield tensor
        seen.add(tensor)
        layer = None if tensor.is_constant else graph.producer(tensor)
        if layer is None or not (layer.kind in kinds or (or_passes_codes and layer.passes_codes)):
            return
        tensor = layer.input(0)


def walk_forward(
    graph: Graph, tensor: Tensor | None, kinds: Collection[str], *, past_branches: bool = False
) -> Iterator[Tensor]:
    """The tensor, then the first output of its consumer, and so on while the consumers are of these kinds.

    The walk ends at a tensor with several consumers. With `past_branches`, it follows the first of these kinds.
    """
    seen: set[Tensor] = set()
    while tensor is not None and tensor not in seen:
        yield tensor
        seen.add(tensor)
        consumers = graph.consumers(tensor)
        if len(consumers) > 1 and not past_branches:
            return
        tensor = next((layer.outputs[0] for layer in consumers if layer.kind in kinds and layer.outputs), None)


def first_quantized(tensors: Iterator[Tensor]) -> Tensor | None:
    """The first tensor of a walk that has a quantizer."""
    return next((tensor for tensor in tensors if tensor.quantizer is not None), None)


def sole_reader(graph: Graph, tensor: Tensor) -> Layer | None:
    """The only layer that reads this tensor, unless the model also returns it."""
    readers = graph.consumers(tensor)
    return readers[0] if len(readers) == 1 and tensor not in graph.outputs else None


def sole_clamp(graph: Graph, tensor: Tensor) -> Layer | None:
    """The ReLU or clip that is this tensor's only reader."""
    reader = sole_reader(graph, tensor)
    return reader if reader and reader.kind == "clamp" else None


def feeds_clamp(graph: Graph, tensor: Tensor) -> bool:
    """Whether a ReLU or clip is among this tensor's readers."""
    return any(reader.kind == "clamp" for reader in graph.consumers(tensor))


def computed_from(graph: Graph, sources: Collection[Tensor]) -> set[Tensor]:
    """Every tensor that depends on one of these."""
    after: set[Tensor] = set()
    if not sources:
        return after
    for layer in graph.layers:
        if any(tensor in sources or tensor in after for tensor in layer.inputs):
            after.update(layer.outputs)
    return after


def masked_layers(graph: Graph) -> dict[Tensor | None, Layer]:
    """For each tensor, a softmax or max-pool that a huge value in it would reach while still huge."""
    reached: dict[Tensor | None, Layer] = {}
    for layer in reversed(graph.layers):
        if layer.kind in ("softmax", "log_softmax", "max_pool"):
            reached[layer.input(0)] = layer
        elif layer.kind in KEEPS_A_MASK and (end := next(filter(None, map(reached.get, layer.outputs)), None)):
            reached |= dict.fromkeys(layer.inputs, end)
    return reached


def rereadings(graph: Graph) -> Iterator[tuple[Tensor, Tensor]]:
    """Each quantized tensor whose codes a consumer reads with other parameters, and what it takes them for."""
    for layer in graph.layers:
        written = layer.input(0) if (layer.op, layer.kind) == ("DequantizeLinear", "other") else None
        if written is not None and written.quantizer is not None and layer.outputs[0].quantizer is not None:
            yield written, layer.outputs[0]


def by_depth(graph: Graph) -> list[Tensor]:
    """The quantized tensors in the order of computing, each constant just before the layer that uses it."""
    ordered = dict.fromkeys(graph.inputs)
    for layer in graph.layers:
        ordered.update(dict.fromkeys(tensor for tensor in (*layer.inputs, *layer.outputs) if tensor is not None))
    ordered.update(dict.fromkeys(graph.tensors))
    return [tensor for tensor in ordered if tensor.quantizer is not None]


def nearest_producers(graph: Graph) -> dict[Tensor, tuple[str, ...]]:
    """For each computed tensor, the nearest quantized tensors whose values reach it."""
    nearest: dict[Tensor, tuple[str, ...]] = {}
    for layer in graph.layers:
        names: tuple[str, ...] = ()
        for tensor in () if layer.op in SHAPE_OPS else layer.inputs:
            if tensor is not None:
                names += (tensor.name,) if tensor.quantizer is not None else nearest.get(tensor, ())
        if len(names) > 1:
            names = tuple(dict.fromkeys(names))[:MAX_NEIGHBOURS]
        for tensor in layer.outputs:
            nearest[tensor] = names
    return nearest


def entry_quantizers(graph: Graph) -> list[Tensor]:
    """The quantized tensors that are one of the model's inputs, apart from fixed preprocessing."""
    raw = dict.fromkeys(graph.inputs)
    for layer in graph.layers:
        sources = [tensor for tensor in layer.inputs if tensor and not tensor.is_constant]
        is_fixed = layer.kind in _PREPROCESSING and len(sources) == 1 and sources[0] in raw
        if is_fixed and (sources[0].quantizer is None or layer.kind in MOVES_AND_CASTS):
            raw |= dict.fromkeys(layer.outputs)
    return [tensor for tensor in raw if tensor.quantizer is not None]


def is_exponential(graph: Graph, tensor: Tensor) -> bool:
    """Whether the tensor's values come from a softmax or a sigmoid, and were only moved or rounded since."""
    *_, source = walk_back(graph, tensor, MOVES_AND_CASTS | {"pick"})
    layer = graph.producer(source)
    return layer is not None and layer.kind in ("softmax", "log_softmax", "sigmoid")


def layers_between(graph: Graph, given: Collection[Tensor], wanted: Collection[Tensor]) -> list[Layer]:
    """The layers that compute `wanted` from `given` and the model's inputs, in order.

    A tensor that is in both brings its own producer. What a layer's subgraphs read is not followed.
    """
    stops = set(given)
    needed = set(wanted)
    layers = []
    for layer in reversed(graph.layers):
        if not needed.isdisjoint(layer.outputs):
            layers.append(layer)
            needed.update(tensor for tensor in layer.inputs if tensor is not None and tensor not in stops)
    return layers[::-1]


def is_swished(graph: Graph, x: Tensor) -> bool:
    """Whether all that is made of this tensor is `x * sigmoid(x)`, which exporters write as two layers."""
    readers = {layer.kind: layer for layer in graph.consumers(x)}
    if len(graph.consumers(x)) != 2 or readers.keys() != {"sigmoid", "mul"}:
        return False
    gate = readers["sigmoid"].outputs[0]
    return list(graph.consumers(gate)) == [readers["mul"]] and {x, gate}.isdisjoint(graph.outputs)


def is_hard_swished(graph: Graph, x: Tensor) -> bool:
    """Whether a hard-swish, by its name in TFLite, ONNX or OpenVINO, is all that reads this tensor."""
    reader = sole_reader(graph, x)
    return reader is not None and reader.op in ("HARD_SWISH", "HardSwish", "HSwish")


def quantized_result(graph: Graph, layer: Layer) -> Tensor | None:
    """The quantized tensor that the layer's result becomes, after any activation function."""
    result = layer.outputs[0] if layer.outputs else None
    return first_quantized(walk_forward(graph, result, CASTS_AND_CLAMPS, past_branches=True))


def is_hybrid_weight(graph: Graph, tensor: Tensor) -> bool:
    """Whether it holds the codes of weights, and only dense and convolution layers with float activations read it."""

    def is_hybrid(layer: Layer) -> bool:
        others = filter(None, (layer.input(0), *layer.inputs[2:], *layer.outputs))
        is_in_float = all(each.quantizer is None and each.storage == "float32" for each in others)
        return layer.kind in PRODUCTS and layer.input(1) is tensor and is_in_float

    readers = graph.consumers(tensor)
    return tensor.is_constant and tensor.holds_codes and bool(readers) and all(map(is_hybrid, readers))
