"""Shows a convolution and the addition of its bias as one layer, since an IR always keeps them apart."""

from __future__ import annotations

from dataclasses import replace

from msgspec import structs

from qinspect.analysis.tune.rebuild.sites import added_bias
from qinspect.model.graph import Graph, Layer
from qinspect.model.recipe import Product, Recipe


def with_biases_fused(graph: Graph) -> Graph:
    """The graph with the same tensors, in which a convolution also gives the result of its bias's addition."""
    stand_ins: dict[Layer, Layer | None] = {}
    for layer in graph.layers:
        if layer.kind == "conv" and (found := added_bias(graph, layer)):
            adding, bias = found
            stand_ins[layer] = structs.replace(layer, inputs=(*layer.inputs[:2], bias), outputs=adding.outputs)
            stand_ins[adding] = None
    return replace(graph, layers=tuple(filter(None, (stand_ins.get(layer, layer) for layer in graph.layers))))


def with_biases_apart(graph: Graph, recipe: Recipe) -> Recipe:
    """The recipe in this graph's own layers, from one for `with_biases_fused(graph)`."""

    def apart(product: Product) -> Product:
        last = graph.producer(product.layer.outputs[0])
        if last is None or last is product.layer:
            return product
        makers = filter(None, map(graph.producer, filter(None, last.inputs)))
        return replace(product, layer=next(maker for maker in makers if maker.kind == "conv"), bias_layer=last)

    return replace(recipe, products=tuple(map(apart, recipe.products)))
