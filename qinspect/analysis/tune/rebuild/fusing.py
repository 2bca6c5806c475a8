"""Shows a convolution as one layer with the steps that scale and shift its result, such as an IR's bias."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from msgspec import structs

from qinspect.analysis.tune.rebuild.sites import Site, added_bias, site_of
from qinspect.model.channel_steps import Steps, steps_after
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.recipe import NewProduct, Recipe
from qinspect.model.sizes import shape_of


def with_biases_fused(graph: Graph) -> Graph:
    """The graph with the same activations, in which a convolution also gives the result of its bias's addition.

    In ONNX it also takes in a batch normalization and the like. Those of an IR were folded when it was converted.
    """
    stand_ins: dict[Layer, Layer | None] = {}
    for layer in graph.layers:
        if layer.kind == "conv" and (found := added_bias(graph, layer)):
            adding, bias = found
            stand_ins[layer] = structs.replace(layer, inputs=(*layer.inputs[:2], bias), outputs=adding.outputs)
            stand_ins[adding] = None
    graph = _with_stand_ins(graph, stand_ins)
    return _with_steps_folded(graph) if graph.format == "onnx" else graph


def _with_steps_folded(graph: Graph) -> Graph:
    """A runtime folds them into a float convolution. After an integer one, each would cost a pass in float."""
    stand_ins: dict[Layer, Layer | None] = {}
    for layer in graph.layers:
        site = site_of(graph, layer) if layer.kind == "conv" else None
        if site and (steps := steps_after(graph, layer, len(site.filters()))).layers:
            stand_ins[layer] = _folded(site, steps)
            stand_ins |= dict.fromkeys(steps.layers)
    return _with_stand_ins(graph, stand_ins)


def _folded(site: Site, steps: Steps) -> Layer:
    """A convolution that gives the result of the last step."""
    gain = steps.gain.astype(np.float32).reshape(-1, *[1] * (site.filters().ndim - 1))
    weights = structs.replace(site.weights, load=lambda: site.filters() * gain)
    values = (site.biases() * steps.gain + steps.shift).astype(np.float32)
    name = f"{weights.name}_bias"
    bias = Tensor(name, name, shape_of(len(values)), role="bias", load=lambda: values)
    return structs.replace(site.layer, inputs=(site.x, weights, bias), outputs=steps.layers[-1].outputs)


def _with_stand_ins(graph: Graph, stand_ins: Mapping[Layer, Layer | None]) -> Graph:
    return replace(graph, layers=tuple(filter(None, (stand_ins.get(layer, layer) for layer in graph.layers))))


def with_biases_apart(graph: Graph, recipe: Recipe) -> Recipe:
    """The recipe in this graph's own layers, from one for `with_biases_fused(graph)`."""

    def apart(product: NewProduct) -> NewProduct:
        last = graph.producer(product.layer.outputs[0])
        if last is None or last is product.layer:
            return product
        return replace(product, layer=_convolution_before(graph, last), bias_layer=last)

    return replace(recipe, products=tuple(map(apart, recipe.products)))


def _convolution_before(graph: Graph, step: Layer) -> Layer:
    """The nearest convolution. The steps' other operands are constants, or are shaped by that convolution's result."""
    waiting = [step]
    while (layer := waiting.pop(0)).kind != "conv":
        waiting += filter(None, map(graph.producer, filter(None, layer.inputs)))
    return layer
