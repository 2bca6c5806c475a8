"""Finds the layers of a float model that can run in integers, and the tables that can be stored in them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import RECURRENT_OPS, SHAPE_OPS
from qinspect.model.walks import walk_back
from qinspect_kernels.number_types import Array

_LAYOUTS = {"dense": ("OI", "IO"), "conv": ("OI*", "GOI*")}


@dataclass(frozen=True, eq=False)
class Site:
    """A dense or convolution layer that multiplies an activation by constant weights."""

    layer: Layer
    x: Tensor
    weights: Tensor
    bias: Tensor | None
    bias_layer: Layer | None
    """The addition that applies the bias, if the layer does not."""
    turned: bool = False
    """The filters are the transpose of the weights, which are a matrix."""

    @property
    def is_dense(self) -> bool:
        return self.layer.kind == "dense"

    @property
    def size(self) -> int:
        return self.weights.value_count

    def filters(self) -> Array:
        """The weights as [outputs, inputs of one group, *kernel]."""
        values = self.weights.reals()
        if self.is_dense:
            return values.T if self.turned else values
        return self.layer.filters(values)

    def biases(self) -> Array:
        zeros = np.zeros(len(self.filters()), np.float32)
        return zeros if self.bias is None else zeros + self.bias.reals().ravel()


def find_sites(graph: Graph) -> list[Site]:
    return [site for layer in graph.layers if (site := site_of(graph, layer))]


def find_tables(graph: Graph) -> list[Layer]:
    """The layers that look up rows of a constant matrix."""
    return [layer for layer in graph.layers if _gathers_rows(layer) and _is_constant(layer.inputs[0], 2)]


def find_recurrent_weights(graph: Graph) -> list[Tensor]:
    """The finite input and state weights of ONNX's recurrent layers, which are [directions, outputs, inputs]."""
    layers = [layer for layer in graph.layers if layer.op in RECURRENT_OPS and not layer.outputs[0].scope]
    weights = dict.fromkeys(tensor for layer in layers for tensor in layer.inputs[1:3] if tensor)
    return [tensor for tensor in weights if _is_constant(tensor, 3) and np.isfinite(tensor.reals()).all()]


def _gathers_rows(layer: Layer) -> bool:
    """The axis is an attribute, or a third input."""
    if layer.op != "Gather" or layer.axis or layer.outputs[0].scope:
        return False
    axis = layer.input(2)
    return axis is None or (axis.is_constant and not axis.reals().any())


def added_bias(graph: Graph, layer: Layer) -> tuple[Layer, Tensor] | None:
    """The addition that gives a dense or convolution layer without a bias one for each output, and its constant."""
    result = layer.outputs[0]
    readers = [each for each in graph.consumers(result) if each.op not in SHAPE_OPS]  # those may shape an IR's bias
    if layer.input(2) is not None or layer.clamp or len(readers) != 1 or result in graph.outputs:
        return None
    (adding,) = readers
    if adding.kind != "add" or adding.clamp:
        return None
    axes_after = layer.axes_after_channels
    rank = 2 + len(layer.window.strides) if layer.window else len(result.shape or ()) or 1
    for addend in filter(None, adding.inputs):
        *_, stored = walk_back(graph, addend, {"reshape", "identity"})
        shape = addend.static_shape
        is_a_row = shape and axes_after < len(shape) <= rank and shape[-1 - axes_after] == stored.value_count
        if is_a_row and _is_constant(stored) and _fits_outputs(layer, stored.value_count):
            return adding, stored
    return None


def _fits_outputs(layer: Layer, count: int) -> bool:
    """Whether this many values are one for each of the layer's outputs."""
    weights = layer.input(1)
    shape = weights.static_shape if weights else None
    return shape is not None and len(layer.filters(np.broadcast_to(0, shape))) == count


def sharing(sites: Iterable[Site]) -> list[list[Site]]:
    """The sites in groups, such that two with the same input or the same weights are in one group."""
    group_of: dict[object, list[Site]] = {}
    groups: list[list[Site]] = []
    for site in sites:
        by_input, by_weights = (group_of.get(key) for key in _shared(site))
        group = by_input or by_weights or []
        if not group:
            groups.append(group)
        joining = [site]
        if by_weights and by_weights is not group:
            joining += by_weights
            by_weights.clear()
        group += joining
        group_of.update({key: group for member in joining for key in _shared(member)})
    return list(filter(None, groups))


def _shared(site: Site) -> tuple[object, object]:
    return site.x, (site.weights, site.turned)


def site_of(graph: Graph, layer: Layer) -> Site | None:
    """The layer as a site, if it can run in integers."""
    x = layer.input(0)
    weights, bias = (_original(graph, layer.input(position)) for position in (1, 2))
    if layer.weight_layout not in _LAYOUTS.get(layer.kind, ()) or layer.clamp or layer.outputs[0].scope:
        return None
    turned = layer.weight_layout == "IO"
    maker = graph.producer(weights) if weights else None
    if maker and maker.kind == "transpose" and layer.kind == "dense" and maker.permutation in (None, (1, 0)):
        weights = _original(graph, maker.inputs[0])  # as when a language model's head is its embedding table
        turned = not turned
    elif weights and maker and maker.kind == "reshape":  # as an IR splits a convolution's weights into groups
        weights = _reshaped(maker.inputs[0], weights)
    if x is None or x.is_constant or weights is None or not _is_constant(weights, 2 if layer.kind == "dense" else None):
        return None
    site = Site(layer, x, weights, bias, None, turned)
    filters = site.filters()
    if not np.isfinite(filters).all() or (bias is not None and not _is_bias(layer, bias, len(filters))):
        return None
    if site.is_dense and (found := added_bias(graph, layer)):
        return replace(site, bias_layer=found[0], bias=found[1])
    return site


def _original(graph: Graph, tensor: Tensor | None) -> Tensor | None:
    """The tensor that this one copies. PyTorch's exporter gives shared weights to later layers through an Identity."""
    return [None, *walk_back(graph, tensor, {"identity"})][-1]


def _reshaped(stored: Tensor | None, result: Tensor) -> Tensor:
    """The result of a reshaping, as a constant if its input is one."""
    shape = result.static_shape
    if stored is None or shape is None or not _is_constant(stored) or stored.value_count != result.value_count:
        return result
    return structs.replace(stored, shape=result.shape, load=lambda: stored.reals().reshape(shape))


def _is_constant(tensor: Tensor | None, rank: int | None = None) -> bool:
    """Whether it is a float32 constant with some values, and of this rank if one is given."""
    if tensor is None or not tensor.is_constant or tensor.storage != "float32" or tensor.quantizer is not None:
        return False
    shape = tensor.static_shape
    return shape is not None and all(shape) and rank in (None, len(shape))


def _is_bias(layer: Layer, tensor: Tensor, outputs: int) -> bool:
    if layer.kind == "conv":
        return _is_constant(tensor) and tensor.value_count == outputs
    return _is_constant(tensor) and tensor.static_shape in ((), (1,), (outputs,), (1, outputs))
