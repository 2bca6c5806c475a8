"""Parts of a graph."""

from collections.abc import Collection

from qinspect.model.graph import Graph, Layer, Tensor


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
