"""Folds the reference's batch normalizations into its weights and biases, where the model has done so."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from qinspect.analysis.study.constants.pairing import plain_weight, with_matched
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.analysis.study.matching import folded_normalization, output_axis
from qinspect.model.channel_steps import output_channels, steps_after
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect_kernels.number_types import Array

_SAME_GAIN = 0.02
"""Filters may have been fitted with another epsilon than the normalization's own, which moves a gain this much."""


def folded_weights(
    weights: Mapping[Tensor, PairedWeight], graph: Graph, reference: Graph, pairs: Mapping[Tensor, Tensor]
) -> dict[Tensor, PairedWeight]:
    """The weights and biases that hold a normalization, each with a twin that holds it too."""
    folded = {}
    for layer in graph.layers:
        tensor = layer.input(1)
        if layer.weight_layout is None or tensor is None or tensor not in weights or tensor not in pairs:
            continue
        for twin in reference.consumers(pairs[tensor]):
            normalization = folded_normalization(graph, layer, reference, twin)
            if normalization is None or pairs.get(layer.outputs[0]) in twin.outputs:
                continue
            for constant, wanted in _twins(reference, layer, twin, normalization):
                weight = weights.get(constant) or plain_weight(graph, constant)
                folded[constant] = with_matched(weight, graph, constant, reference, wanted)
    return folded


def folded_biases(
    weights: Mapping[Tensor, PairedWeight], graph: Graph, reference: Graph, pairs: Mapping[Tensor, Tensor]
) -> Iterator[tuple[Tensor, PairedWeight]]:
    """The biases of convolutions whose filters were found to hold the reference's steps, and no other factors."""
    for layer in graph.layers:
        filters, bias = layer.input(1), layer.input(2)
        if filters is None or filters not in weights or filters not in pairs or bias is None or bias not in weights:
            continue
        twins = reference.consumers(pairs[filters])
        if len(twins) != 1 or output_channels(twins[0]) is None or not bias.value_count:
            continue
        steps = steps_after(reference, twins[0], bias.value_count)
        factors = weights[filters].row_factors
        if not steps.layers or steps_after(graph, layer, bias.value_count).layers:
            continue
        if not np.allclose(1 if factors is None else factors, steps.gain, rtol=_SAME_GAIN, atol=0):
            continue
        addend = twins[0].input(2)
        if addend is None or (addend.is_constant and addend.value_count == bias.value_count):
            values = (0 if addend is None else addend.reals().ravel()) * steps.gain + steps.shift
            load = partial(np.asarray, values, np.float32)
            twin = structs.replace(
                bias, name=steps.layers[-1].outputs[0].name, quantizer=None, holds_codes=False, load=load
            )
            unscaled = replace(weights[bias], gap=None, row_factors=None, column_factors=None)
            yield bias, with_matched(unscaled, graph, bias, reference, twin)


def _twins(reference: Graph, layer: Layer, twin: Layer, normalization: Layer) -> Iterator[tuple[Tensor, Tensor]]:
    """The layer's weights and bias, each with the values that folding gives it."""
    weights, bias = layer.input(1), layer.input(2)
    filters, addend = twin.input(1), twin.input(2)
    factor, shift = normalization.input(1), normalization.input(2)
    if not (weights and filters and factor and shift and filters.static_shape):
        return
    axis = output_axis(reference, filters)
    operands = [each for each in (factor, shift, addend, bias) if each is not None]
    if axis is None or not all(
        each.is_constant and each.value_count == filters.static_shape[axis] for each in operands
    ):
        return
    as_floats = partial(structs.replace, quantizer=None, holds_codes=False)
    yield weights, as_floats(filters, load=partial(_folded_filters, filters, factor, axis))
    if bias is not None:
        yield bias, as_floats(shift, shape=bias.shape, load=partial(_folded_bias, addend, factor, shift))


def _folded_filters(filters: Tensor, factor: Tensor, axis: int) -> Array:
    values = filters.reals()
    return np.asarray(values * factor.reals().reshape(-1, *(1,) * (values.ndim - axis - 1)))


def _folded_bias(bias: Tensor | None, factor: Tensor, shift: Tensor) -> Array:
    before = 0 if bias is None else bias.reals().ravel()
    return np.asarray(before * factor.reals().ravel() + shift.reals().ravel())
