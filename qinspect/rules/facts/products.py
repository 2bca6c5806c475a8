"""A dense or convolution layer, seen as the integer kernel that computes it would see it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from qinspect.backends.accumulators import accumulator_bits
from qinspect.backends.records import Target
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.intervals import Interval
from qinspect.model.quantizers import Dynamic
from qinspect.model.sizes import ANY, Size
from qinspect.model.walks import KEEPS_GRID, first_quantized, walk_back
from qinspect.rules.facts.filters import Filters, find_constant
from qinspect.rules.facts.quantized import Quantized
from qinspect_kernels.number_types import Array


class Product:
    """The facts about one dense or convolution layer. Its arrays have one value for each output, or one for all."""

    def __init__(self, graph: Graph, layer: Layer, fitted: Mapping[Tensor | None, Quantized], target: Target) -> None:
        x, weights = layer.inputs[:2]
        assert x is not None and weights is not None
        self.layer = layer
        self.x = x
        self.weights = weights
        self._graph = graph
        self._fitted = fitted
        self._target = target
        self.filters: Filters | None = None
        """None if the weights are an activation, or cannot be read as filters."""
        self.has_unread_weights = False
        """Whether the weights are quantized constants whose shape is unknown, or is not that of filters."""
        if constant := find_constant(graph, weights):
            self.weights, moves = constant
            if self.weights.quantizer is None or self.weights in fitted:
                try:
                    self.filters = Filters(layer, self.weights, moves, fitted.get(self.weights))
                except ValueError:
                    self.has_unread_weights = self.weights in fitted
        bias = fitted.get(layer.input(2))
        wide = bias and bias.affine and bias.affine.dtype.bits >= 32 and not bias.affine.block and bias.tensor.load
        fits = (
            bias and self.filters and bias.tensor.static_shape in ((self.filters.outputs,), (1, self.filters.outputs))
        )
        self.bias = bias if wide and fits else None
        """Only a bias that is added to the accumulator as an integer."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in (self.x, self.weights, self.layer.input(2)) if tensor)

    @property
    def unrounded(self) -> Tensor | None:
        """The float tensor that a dynamic quantizer rounds for a layer that gives raw accumulators."""
        return self._graph.unrounded(self.x) if self.x.grid is None and self.layer.accumulates else None

    @cached_property
    def may_run_in_integers(self) -> bool:
        """Whether the file states an integer layer, or a float one with quantized inputs, which runtimes fuse."""
        if self.layer.integer or self.layer.dynamic or not self.layer.fusable:
            return self.layer.integer or self.layer.dynamic
        return first_quantized(walk_back(self._graph, self.x, KEEPS_GRID | {"pick"})) is not None

    @cached_property
    def length(self) -> Size:
        """How many products one output sums."""
        if self.filters:
            return Size(self.filters.length, self.filters.length)
        if self.layer.kind != "dense":
            return ANY
        length = self.x.shape[-1] if self.x.shape else ANY
        weights = self.layer.inputs[1]
        if weights and weights.shape and len(weights.shape) > 1:
            stated = weights.shape[-2 if self.layer.weight_layout == "IO" else -1]
            return stated if (length & stated).is_empty else length & stated
        return length

    @cached_property
    def unit(self) -> Array | None:
        """The real value of 1 in the accumulator: input scale x weight scale."""
        x = self._fitted.get(self.x)
        if x is None or not x.is_even or x.shape:
            return None
        if self.filters:
            return None if self.filters.step is None else x.step * self.filters.step
        weights = self._fitted.get(self.weights)
        return x.step * weights.step if weights and weights.is_even and not weights.shape else None

    @cached_property
    def bias_codes(self) -> Array:
        return self.bias.tensor.codes().ravel().astype(np.float64) if self.bias else np.zeros(())

    @cached_property
    def bias_drift(self) -> Array | None:
        """How far the output moves in a kernel that takes the bias's scale to be `unit`, as integer kernels do."""
        if self.bias is None or self.unit is None:
            return None
        return np.abs(self.bias_codes * (self.unit - self.bias.step.ravel()))

    @cached_property
    def accumulator_bits(self) -> int:
        assert self.x.quantizer is not None and self.weights.quantizer is not None
        operand_levels = max(self.x.quantizer.levels, self.weights.quantizer.levels)
        return accumulator_bits(self.layer, operand_levels, self._target.wide_accumulator_bits)

    def code_range(self, tensor: Tensor) -> Interval | None:
        """The integers that an operand can hold, counted from its zero point."""
        quantizer = tensor.quantizer
        quantized = self._fitted.get(tensor)
        if isinstance(quantizer, Dynamic):
            return Interval(1.0 - quantizer.levels, quantizer.levels - 1.0)
        if quantized is None or not quantized.is_valid or not quantized.is_even:
            return None
        return quantized.code_range

    @cached_property
    def overflow(self) -> Interval | None:
        """The worst-case accumulators, if they can leave the accumulator's type."""
        x = self.code_range(self.x)
        weights = self.code_range(self.weights)
        if x is None or weights is None or self.length.high == ANY.high:
            return None
        largest = round(max(-x.low, x.high) * max(-weights.low, weights.high))
        bias = int(np.fmax.reduce(np.abs(self.bias_codes), None, initial=0)) if self.bias else 0
        limit = 2 ** (self.accumulator_bits - 1)
        if (self.length * Size(0, largest) + Size(0, bias)).high < min(limit, ANY.high):
            return None
        if self.filters is None:
            sums = x * weights * Interval(float(self.length.high), float(self.length.high))
        elif self.filters.step is None:
            return None
        else:
            # A dynamic zero point moves the range, but the codes never span more than one range at once.
            ranges = (x & Interval(0, x.high), x & Interval(x.low, 0)) if self.x not in self._fitted else (x, x)
            reals = self.filters.products(ranges[0]) | self.filters.products(ranges[1])
            sums = Interval(reals.low / self.filters.step, reals.high / self.filters.step)
        sums = Interval(np.rint(sums.low + self.bias_codes), np.rint(sums.high + self.bias_codes))
        return sums if np.any((sums.low < -limit) | (sums.high >= limit)) else None
