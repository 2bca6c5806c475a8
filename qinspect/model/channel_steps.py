"""Finds the steps after a convolution that only scale and shift each channel, such as a batch normalization.

They can be folded into the convolution's weights and bias.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import CASTS, sole_reader, walk_back, walk_forward
from qinspect_kernels.number_types import Array

_DEFAULT_EPSILON = 1e-5
"""Of ONNX's BatchNormalization."""


class Steps(NamedTuple):
    """Layers that together give `x * gain + shift`. Both have a value for each channel."""

    layers: tuple[Layer, ...]
    gain: Array
    shift: Array


def steps_after(graph: Graph, layer: Layer, channels: int) -> Steps:
    """The steps through which all of a convolution's result goes. There are none unless its channels come first."""
    steps = Steps((), np.ones(channels), np.zeros(channels))
    rank = _channels_first_rank(layer)
    if rank is None:
        return steps
    for x, reader in _sole_readers(graph, layer):
        found = _gain_and_shift(graph, reader, x, rank, channels)
        if found is None:
            break
        gain, shift = found
        steps = Steps((*steps.layers, reader), steps.gain * gain, steps.shift * gain + shift)
    return steps


def _channels_first_rank(layer: Layer) -> int | None:
    """The rank of the result of a convolution, or of a transposed one, that has its channels first."""
    if layer.window is not None:
        return 2 + len(layer.window.strides) if layer.channel_axis == 1 else None
    weights = layer.input(1) if layer.weight_layout == "IO*" else None
    return len(weights.shape) if weights and weights.shape else None


def output_channels(layer: Layer | None) -> int | None:
    """How many channels a convolution or a transposed one gives, if its weights are in ONNX's order."""
    weights = layer.input(1) if layer else None
    if layer is None or weights is None or layer.weight_layout not in ("OI*", "IO*"):
        return None
    shape = weights.static_shape or ()
    return shape[layer.weight_layout.index("O")] if len(shape) > 1 else None


def convolution_before(graph: Graph, step: Layer) -> Layer | None:
    """The convolution, or the transposed one, among whose steps this layer is."""
    layer: Layer | None = step
    while layer is not None and (layer.op == "BatchNormalization" or layer.kind in ("mul", "add")):
        computed = [tensor for tensor in layer.inputs if tensor and _stored(graph, tensor) is None]
        layer = graph.producer(computed[0]) if len(computed) == 1 else None
    channels = output_channels(layer)
    if layer is None or channels is None:
        return None
    return layer if step in steps_after(graph, layer, channels).layers else None


def _sole_readers(graph: Graph, layer: Layer) -> Iterator[tuple[Tensor, Layer]]:
    """Each later result with the one layer that reads it, past any casts."""
    while len(layer.outputs) == 1 and not layer.clamp:
        *uncast, x = walk_forward(graph, layer.outputs[0], CASTS)
        reader = sole_reader(graph, x)
        is_returned = any(tensor in graph.outputs for tensor in uncast)
        if is_returned or reader is None or len(reader.outputs) != 1 or reader.outputs[0].scope:
            return
        layer = reader
        yield x, layer


def _gain_and_shift(graph: Graph, layer: Layer, x: Tensor, rank: int, channels: int) -> tuple[Array, Array] | None:
    """What the layer does to each channel of `x`, if that is all that it does."""
    if layer.op != "BatchNormalization" and layer.kind not in ("mul", "add"):
        return None
    operands = [tensor for tensor in layer.inputs if tensor is not x]
    constants = [values for tensor in operands if (values := _values(graph, tensor)) is not None]
    if not constants or len(constants) < len(operands):
        return None
    if layer.op == "BatchNormalization":
        if [values.shape for values in constants] != [(channels,)] * 4:
            return None
        gamma, beta, mean, variance = constants
        gain = gamma / np.sqrt(variance + layer.settings().get("epsilon", _DEFAULT_EPSILON))
        return gain, beta - mean * gain
    values = constants[0]
    shape = (1,) * (rank - values.ndim) + values.shape
    if len(shape) != rank or values.size != shape[1] or values.size not in (1, channels):
        return None
    return (values.ravel(), np.zeros(1)) if layer.kind == "mul" else (np.ones(1), values.ravel())


def _values(graph: Graph, tensor: Tensor | None) -> Array | None:
    """The values of a constant, which may have been reshaped."""
    if tensor is None or tensor.static_shape is None:
        return None
    stored = _stored(graph, tensor)
    if stored is None or stored.misfit or stored.value_count != tensor.value_count:
        return None
    return stored.reals().astype(np.float64).reshape(tensor.static_shape)


def _stored(graph: Graph, tensor: Tensor) -> Tensor | None:
    """The constant that the tensor is, perhaps cast or reshaped."""
    *_, stored = walk_back(graph, tensor, CASTS | {"reshape"})
    return stored if stored.is_constant else None
