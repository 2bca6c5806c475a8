"""Short walks through the graph."""

from collections.abc import Collection

from qinspect.model.graph import Graph, Layer, Tensor

MAX_NEIGHBOURS = 8
_KEEPS_A_MASK = frozenset(
    {"quantize", "identity", "reshape", "transpose", "pick", "pad", "concat", "add", "sub", "mul", "div", "where",
     "minimum", "maximum", "scale"}
)  # fmt: skip


def computed_from(graph: Graph, sources: Collection[Tensor]) -> set[Tensor]:
    """Every tensor that depends on one of these."""
    after: set[Tensor] = set()
    for layer in graph.layers if sources else ():
        if any(tensor in sources or tensor in after for tensor in layer.inputs):
            after.update(layer.outputs)
    return after


def masked_layers(graph: Graph) -> dict[Tensor | None, Layer]:
    """For each tensor, a softmax or max-pool that a huge value in it would reach while still huge."""
    reached: dict[Tensor | None, Layer] = {}
    for layer in reversed(graph.layers):
        if layer.kind in ("softmax", "log_softmax", "max_pool"):
            reached[layer.input(0)] = layer
        elif layer.kind in _KEEPS_A_MASK and (end := next(filter(None, map(reached.get, layer.outputs)), None)):
            reached |= dict.fromkeys(layer.inputs, end)
    return reached


def may_be_reordered(graph: Graph) -> set[Tensor]:
    """The tensors after a layer that may choose among computed values, as top-k and non-maximum suppression do."""
    computed: set[Tensor] = set()
    chosen: set[Tensor] = set()
    for layer in graph.layers:
        sources = [tensor for tensor in layer.inputs if tensor in computed]
        if not chosen.isdisjoint(layer.inputs) or (sources and _may_choose(layer, sources)):
            chosen.update(layer.outputs)
        elif layer.kind in ("dense", "conv") or (sources and not _reads_shape(layer, sources)):
            computed.update(layer.outputs)
    return chosen


def _may_choose(layer: Layer, sources: list[Tensor]) -> bool:
    """An unknown operator that gives indices, or makes a new shape of several inputs, such as boxes and scores."""
    if layer.kind != "other" or not layer.outputs or _reads_shape(layer, sources):
        return False
    gives_indices = any(output.quantizer is None and "int" in output.storage for output in layer.outputs)
    keeps_shape = sources[0].shape is not None and sources[0].shape == layer.outputs[0].shape
    return gives_indices or (len(sources) > 1 and not keeps_shape)


def _reads_shape(layer: Layer, sources: list[Tensor]) -> bool:
    if layer.kind != "other" or len(layer.inputs) != 1 or len(layer.outputs) != 1 or sources[0].shape is None:
        return False
    return "int" in layer.outputs[0].storage and layer.outputs[0].static_shape == (len(sources[0].shape),)


def by_depth(graph: Graph) -> list[Tensor]:
    """The quantized tensors in the order of computing, each constant just before the layer that uses it."""
    ordered = dict.fromkeys(graph.inputs)
    for layer in graph.layers:
        ordered.update(dict.fromkeys(tensor for tensor in (*layer.inputs, *layer.outputs) if tensor is not None))
    ordered.update(dict.fromkeys(graph.tensors))
    return [tensor for tensor in ordered if tensor.quantizer is not None]


def nearest_producers(graph: Graph) -> dict[Tensor, tuple[str, ...]]:
    """For each computed tensor, the nearest quantized tensors before it."""
    nearest: dict[Tensor, tuple[str, ...]] = {}
    for layer in graph.layers:
        names: tuple[str, ...] = ()
        for tensor in layer.inputs:
            if tensor is not None:
                names += (tensor.name,) if tensor.quantizer is not None else nearest.get(tensor, ())
        if len(names) > 1:
            names = tuple(dict.fromkeys(names))[:MAX_NEIGHBOURS]
        for tensor in layer.outputs:
            nearest[tensor] = names
    return nearest
