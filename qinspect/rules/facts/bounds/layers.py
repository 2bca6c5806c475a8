"""What each kind of layer does to the intervals of its inputs, before any rounding."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import inf
from operator import add, mul, sub, truediv
from typing import TYPE_CHECKING

import numpy as np

from qinspect.model.graph import Layer, Tensor
from qinspect.model.intervals import UNBOUNDED, ZERO, Interval
from qinspect.model.sizes import ANY
from qinspect.rules.facts.bounds.channels import (
    MOST_CHANNELS,
    aligned,
    along,
    axis_of,
    channel_axis_of,
    reshaped,
    size_on,
)
from qinspect.rules.facts.products import Product
from qinspect.rules.facts.quantized import PRECISION

if TYPE_CHECKING:
    from qinspect.rules.facts.bounds.propagation import Bounds

ROUNDING = PRECISION["float32"]
_CURVE_ERROR = 1e-4  # runtimes approximate sigmoid, tanh and exp
_MEAN_ERROR = 1e-3  # relative to the largest value; a mean's length is not known
_SAFE_MAGNITUDE = 1e30

Transfer = Callable[["Bounds", Layer], Interval]


def _pair(operation: Callable[[Interval, Interval], Interval], first: int = 0, limits: bool = False) -> Transfer:
    """The transfer of a layer with two operands.

    Unless one operand `limits` the other, an unbounded one settles the result, and constants need not be read.
    """

    def transfer(bounds: Bounds, layer: Layer) -> Interval:
        a = bounds.of(layer.input(first))
        if a is UNBOUNDED and not limits:
            return a
        b = bounds.of(layer.input(first + 1))
        return b if b is UNBOUNDED and not limits else operation(*aligned(a, b))

    return transfer


def _within(low: float, high: float) -> Transfer:
    return lambda bounds, layer: Interval(low - _CURVE_ERROR, high + _CURVE_ERROR)


def _rising(curve: Callable[[np.ndarray], np.ndarray]) -> Transfer:
    def transfer(bounds: Bounds, layer: Layer) -> Interval:
        x = bounds.of(layer.input(0))
        return Interval(curve(x.low) - _CURVE_ERROR, curve(x.high) + _CURVE_ERROR)

    return transfer


def _same(bounds: Bounds, layer: Layer) -> Interval:
    return bounds.of(layer.input(0))


def _averaged(x: Interval) -> Interval:
    return x.widened(x.magnitude * _MEAN_ERROR)


def _scale(bounds: Bounds, layer: Layer) -> Interval:
    scaled = _pair(mul)(bounds, layer).rounded(ROUNDING)
    return add(*aligned(scaled, bounds.of(layer.input(2)))) if layer.input(2) else scaled


def _pool(bounds: Bounds, layer: Layer) -> Interval:
    """Bounds on a pool's result.

    A pool does not say which axis holds channels, so it is taken to be that of the model's convolutions.
    """
    x = _same(bounds, layer)
    if x.shape and (axis_of(x) != bounds.channel_axis or size_on(layer.outputs[0], axis_of(x)) != x.shape[0]):
        x = x.hull()
    return x if layer.kind == "max_pool" else _averaged(x | ZERO)


def _mean(bounds: Bounds, layer: Layer) -> Interval:
    """Bounds on a mean.

    The channels survive if no other dimension of the input has their size, and one of the output does.
    """
    x = _same(bounds, layer)
    source = layer.input(0)

    def axes_of_that_size(tensor: Tensor) -> list[int]:
        return [axis for axis in range(-len(tensor.shape or ()), 0) if x.shape and size_on(tensor, axis) == x.shape[0]]

    before = axes_of_that_size(source or layer.outputs[0])
    after = axes_of_that_size(layer.outputs[0])
    return _averaged(along(x, after[0]) if before == [axis_of(x)] and len(after) == 1 else x.hull())


def _concat(bounds: Bounds, layer: Layer) -> Interval:
    parts = [bounds.of(tensor) for tensor in layer.inputs]
    shape = layer.outputs[0].shape
    axis = 0 if layer.axis is None or not shape else layer.axis % len(shape) - len(shape)
    sizes = [size_on(tensor, axis) or inf for tensor in layer.inputs]
    if not axis or sum(sizes) > MOST_CHANNELS:
        return reduce(Interval.__or__, (part.hull() for part in parts))
    low = np.empty(int(sum(sizes)))
    high = np.empty(int(sum(sizes)))
    start = 0
    for part, size in zip(parts, map(int, sizes), strict=True):
        part = along(part, -1) if axis_of(part) == axis and part.shape[0] == size else part.hull()
        low[start : start + size] = part.low
        high[start : start + size] = part.high
        start += size
    return along(Interval(low, high), axis)


def _reshape(bounds: Bounds, layer: Layer) -> Interval:
    source = layer.input(0)
    return reshaped(bounds.of(source), source.shape if source else None, layer.outputs[0].shape)


def _transpose(bounds: Bounds, layer: Layer) -> Interval:
    x = _same(bounds, layer)
    order = layer.permutation or ()
    if not x.shape or len(order) + axis_of(x) not in order:
        return x.hull()
    return along(x, order.index(len(order) + axis_of(x)) - len(order))


def _pad(bounds: Bounds, layer: Layer) -> Interval:
    return _same(bounds, layer).hull() | (bounds.of(layer.input(1)).hull() if layer.input(1) else ZERO)


def _product(bounds: Bounds, layer: Layer) -> Interval:
    product = bounds.products.get(layer)
    x = _same(bounds, layer)
    low, high = x.extremes()
    if product is None or not -_SAFE_MAGNITUDE < low <= high < _SAFE_MAGNITUDE or product.length.high == ANY.high:
        return UNBOUNDED
    if product.overflow is not None:
        return _wrapped(product)
    window = layer.window
    axis = channel_axis_of(window)
    if (
        product.filters is None
        or x.shape[:1] != (product.filters.groups * product.filters.inputs,)
        or axis_of(x) != axis
    ):
        x = Interval(low, high)
    if product.x.quantizer is None and product.weights.quantizer is not None:
        x = x.widened(max(-low, high) / 127)  # a hybrid kernel may round float inputs to 8 bits
    if window and (isinstance(window.padding, str) or any(map(any, window.padding))):
        x |= ZERO
    sums = _sums(bounds, product, x, ROUNDING * (product.length.high + 8))
    if layer.accumulates:
        return UNBOUNDED if product.unit is None else along(sums / Interval(product.unit, product.unit), axis)
    if layer.input(2):
        bias = bounds.of(layer.input(2)).rounded(ROUNDING * (product.length.high + 8))
        if bias.shape not in ((), sums.shape) or (window and len(bias.shape) > 1):
            bias = bias.hull()
        sums += bias if product.bias_drift is None else bias.widened(product.bias_drift)
    return along(sums.widened(0), axis)


def _wrapped(product: Product) -> Interval:
    """Bounds on sums that overflow. They change their sign, but do not grow."""
    assert product.overflow is not None
    unit = 1.0 if product.layer.accumulates else inf if product.unit is None else float(product.unit.max())
    has_float_bias = product.bias is None and product.layer.input(2) is not None
    reach = inf if has_float_bias else float(product.overflow.hull().magnitude) * unit
    return Interval(-reach, reach).widened(reach * _MEAN_ERROR)


def _sums(bounds: Bounds, product: Product, x: Interval, error: float) -> Interval:
    """Bounds on a layer's sums of products.

    `error` covers float32 sums in any order, the runtime's and ours, as a share of the terms' magnitudes.
    """
    x = x.widened(x.magnitude * error)
    if product.filters:
        return product.filters.products(x)
    terms = x * bounds.of(product.layer.input(1)).hull()
    return terms.widened(terms.magnitude * error) * Interval(float(product.length.low), float(product.length.high))


TRANSFERS: dict[str, Transfer] = {
    "quantize": _same,
    "identity": _same,
    "clamp": _same,
    "dense": _product,
    "conv": _product,
    "scale": _scale,
    "add": _pair(add),
    "sub": _pair(sub),
    "mul": _pair(mul),
    "div": _pair(truediv),
    "minimum": _pair(Interval.minimum, limits=True),
    "maximum": _pair(Interval.maximum, limits=True),
    "where": _pair(Interval.__or__, first=1),
    "softmax": _within(0, 1),
    "log_softmax": _within(-inf, 0),
    "l2_normalize": _within(-1, 1),
    "sigmoid": _rising(lambda x: 1 / (1 + np.exp(-x))),
    "tanh": _rising(np.tanh),
    "max_pool": _pool,
    "average_pool": _pool,
    "mean": _mean,
    "concat": _concat,
    "reshape": _reshape,
    "transpose": _transpose,
    "pick": lambda bounds, layer: _same(bounds, layer).hull(),
    "pad": _pad,
    "resize": lambda bounds, layer: _averaged(_same(bounds, layer).hull() | ZERO),
}
INEXACT = frozenset({"scale", "add", "sub", "mul", "div"})
"""The kinds whose transfer leaves their last rounding out."""
