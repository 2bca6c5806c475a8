"""Carries intervals from the model's inputs through its layers and quantizers."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.intervals import UNBOUNDED, ZERO, Interval
from qinspect.model.quantizers import Dynamic
from qinspect.model.walks import MOVES
from qinspect.rules.facts.bounds.channels import MOST_CHANNELS, aligned, by_channel, channel_axis_of
from qinspect.rules.facts.bounds.layers import INEXACT, ROUNDING, TRANSFERS
from qinspect.rules.facts.products import Product
from qinspect.rules.facts.quantized import PRECISION, Quantized
from qinspect_kernels.formulas import real_value
from qinspect_kernels.number_types import FLOAT16_MAX

_FLOAT16_LIMITS = 2.0**-24, FLOAT16_MAX
_BYTES = {"uint8": Interval(0.0, 255.0), "int8": Interval(-128.0, 127.0), "bool": Interval(0.0, 1.0)}
_INTEGER_KERNEL_STEPS = 2.5
_TABLES = ("softmax", "log_softmax", "sigmoid", "tanh", "l2_normalize")


class Bounds:
    """An interval for each tensor that holds its values whatever the inputs, found in one pass over the layers."""

    def __init__(
        self, graph: Graph, fitted: Mapping[Tensor | None, Quantized], products: Mapping[Layer, Product]
    ) -> None:
        self.products = products
        self._graph = graph
        self._fitted = fitted
        self._known: dict[Tensor | None, Interval] = {None: UNBOUNDED}
        self.reaching: dict[Tensor, Interval] = {}
        """For a quantized activation that a known layer computes, its values before they are rounded and clipped."""
        self._deferred: dict[Tensor | None, Layer] = {}
        """Rearranged constants. Most are a layer's filters, whose own interval nothing asks for."""
        for layer in graph.layers:
            source = layer.input(0) if layer.kind in MOVES and len(layer.outputs) == 1 else None
            if source and source.is_constant and layer.outputs[0].quantizer is None:
                self._deferred[layer.outputs[0]] = layer
            else:
                self._follow(layer)

    def of(self, tensor: Tensor | None) -> Interval:
        """The real values that a tensor's consumers can see."""
        if tensor in self._deferred:
            self._follow(self._deferred.pop(tensor))
        if tensor not in self._known:
            assert tensor is not None
            self._known[tensor] = self._constant(tensor) if tensor.is_constant else self._any_value(tensor)
        return self._known[tensor]

    @cached_property
    def channel_axis(self) -> int | None:
        axes = {channel_axis_of(layer.window) for layer in self._graph.layers if layer.window}
        return axes.pop() if len(axes) == 1 else None

    def _follow(self, layer: Layer) -> None:
        outputs = [tensor for tensor in layer.outputs if tensor.quantizer or tensor.storage in PRECISION]
        if layer.accumulates:
            outputs = list(layer.outputs)
        if not outputs or layer.kind not in TRANSFERS or not layer.inputs:
            return
        result = TRANSFERS[layer.kind](self, layer)
        precision = PRECISION.get(outputs[0].storage, ROUNDING)
        if precision > ROUNDING:
            result = result.rounded(precision, *_FLOAT16_LIMITS)
        elif layer.kind in INEXACT and result is not UNBOUNDED:
            result = result.rounded(precision)
        if layer.clamp is not None and layer.clamp[0] <= layer.clamp[1]:
            result = result.clamp(*layer.clamp)
        elif layer.clamp is not None:
            result = UNBOUNDED
        for tensor in outputs:
            if tensor.quantizer is None:
                self._known[tensor] = result
            else:
                self.reaching[tensor] = result
                self._known[tensor] = self._rounded(tensor, result, layer)

    def _constant(self, tensor: Tensor) -> Interval:
        if tensor.quantizer is None and tensor.storage not in PRECISION:
            return self._any_value(tensor)
        if tensor.quantizer is not None and (tensor not in self._fitted or tensor.value_count > MOST_CHANNELS):
            return self._any_value(tensor)
        grid = self._fitted[tensor].affine if tensor.holds_codes and tensor.quantizer else None
        if grid and grid.block is None:
            values = real_value(tensor.codes().astype(np.float64), grid.scale, grid.zero_point)
        else:
            values = tensor.reals()
        if np.count_nonzero(np.isfinite(values)) < max(values.size, 1):
            return UNBOUNDED
        exact = by_channel(Interval(values, values))
        exact = Interval(*[exact.low.astype(np.float64)] * 2) if exact.shape else exact
        return exact if tensor.quantizer is None else exact.rounded(self._fitted[tensor].precision)

    def _any_value(self, tensor: Tensor) -> Interval:
        """All that the tensor's type and quantizer allow."""
        quantized = self._fitted.get(tensor)
        if quantized is None:
            return UNBOUNDED if tensor.quantizer else _BYTES.get(tensor.storage, UNBOUNDED)
        if not quantized.is_valid or (quantized.affine and not quantized.affine.saturate and not quantized.is_even):
            return UNBOUNDED
        outputs = (
            quantized.output_range.hull()
            if quantized.affine and quantized.affine.block
            else by_channel(quantized.output_range)
        )
        return outputs.widened(outputs.magnitude * quantized.precision)

    def _rounded(self, tensor: Tensor, reaching: Interval, layer: Layer) -> Interval:
        if isinstance(tensor.quantizer, Dynamic):
            spanned = reaching.hull() | ZERO
            return reaching.widened(spanned.width / (tensor.quantizer.levels - 1))
        allowed = self._any_value(tensor)
        quantized = self._fitted.get(tensor)
        if quantized is None or reaching is UNBOUNDED or not self._keeps_values(quantized, layer):
            return allowed
        if quantized.shape and not allowed.shape:
            return allowed  # its entries vary along several axes, and any of them may clip
        allowed, reaching = aligned(allowed, reaching)
        if not np.count_nonzero((reaching.low > allowed.low) | (reaching.high < allowed.high)):
            return allowed
        nearest = quantized.affine is None or quantized.affine.rounding in ("half_even", "half_away")
        steps = _INTEGER_KERNEL_STEPS if layer.integer else 0.5 if nearest else 1.0
        error = allowed.width / (quantized.levels - 1) * steps + allowed.magnitude * 4 * quantized.precision
        return reaching.clamp(allowed.low, allowed.high).widened(error) & allowed

    def _keeps_values(self, quantized: Quantized, layer: Layer) -> bool:
        """Whether what leaves the quantizer is what reaches it, but for rounding and clipping."""
        if not (quantized.is_valid and quantized.is_even and quantized.levels > 2) or quantized.rescales:
            return False
        if layer.passes_codes:
            others = (self._fitted[tensor] for tensor in layer.inputs if tensor in self._fitted)
            return all(other.shift_to(quantized) == 0 for other in others)
        return not (layer.integer and layer.kind in _TABLES)
