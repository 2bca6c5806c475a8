"""The constant weights of a dense or convolution layer, arranged by output channel."""

from __future__ import annotations

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.intervals import Interval
from qinspect.model.walks import MOVES, walk_back
from qinspect.rules.facts.quantized import Quantized
from qinspect_kernels.formulas import codes_in_valid_range
from qinspect_kernels.grids import RangeGrid
from qinspect_kernels.number_types import Array

_VALUES_AT_ONCE = 1 << 18  # as float32, they stay in the core's cache


def find_constant(graph: Graph, tensor: Tensor) -> tuple[Tensor, list[Layer]] | None:
    """The constant that this tensor is, with the layers that reshape or transpose it on the way."""
    moves: list[Layer] = []
    for source in walk_back(graph, tensor, MOVES):
        if source.is_constant:
            return source, moves
        layer = graph.producer(source)
        if layer is None or (source.quantizer is not None and not layer.passes_codes):
            return None
        moves.insert(0, layer)
    return None


def rearrange(values: Array, moves: list[Layer]) -> Array:
    """The values after these reshapes and transposes. Raises ValueError if a shape is unknown or does not fit."""
    for layer in moves:
        if layer.kind == "transpose":
            values = values.transpose(layer.permutation)
        elif layer.kind == "reshape":
            values = values.reshape(layer.outputs[0].static_shape or (-1, -1))
    return values


def _spread(parameter: Array, shape: tuple[int, ...]) -> Array:
    """Like `np.broadcast_to` for one value or an array of the same rank, at a fifth of the cost."""
    parameter = np.ascontiguousarray(parameter)
    strides = [stride * (size > 1) for stride, size in zip(parameter.strides, parameter.shape, strict=True)]
    return np.ndarray(shape, parameter.dtype, parameter, strides=strides if parameter.size > 1 else [0] * len(shape))


class Filters:
    """Weights as [outputs, inputs of one group, taps], where real = factor * (values - zero) on each output.

    Integer codes stay in their own narrow type. Raises ValueError if the weights' shape does not suit the layer.
    """

    def __init__(self, layer: Layer, tensor: Tensor, moves: list[Layer], quantized: Quantized | None) -> None:
        self.tensor = tensor
        self.quantized = quantized
        self._layer = layer
        self._moves = moves
        self._stored_shape = tensor.static_shape or ()
        shape = self._arrange(_spread(np.zeros(1, np.int8), self._stored_shape)).shape
        groups = layer.groups
        if len(shape) != 2 + (len(layer.window.strides) if layer.window else 0) or not all(shape) or shape[0] % groups:
            raise ValueError("the weights do not suit the layer")
        self.outputs = shape[0]
        self.inputs = shape[1]
        self.taps = prod(shape[2:])
        self.groups = groups
        self.length = self.inputs * self.taps
        """How many products one output sums."""
        self.step: Array | None = None
        """None unless the weights are integers with one scale for each output, as integer kernels need."""
        self.factor: Any = 1.0
        self.zero: Any = 0.0
        if quantized and quantized.is_even and (line := self._line(quantized)):
            self.factor, self.zero = line
            self.step = np.abs(self.factor)

    def _line(self, quantized: Quantized) -> tuple[Array, Array] | None:
        """Each output's scale and zero point, which for a FakeQuantize need not be whole."""
        grid = quantized.grid
        if isinstance(grid, RangeGrid):
            if not quantized.is_valid or grid.levels <= 2 or np.count_nonzero(grid.output_low == grid.output_high):
                return None
            scale = (grid.output_high.astype(np.float64) - grid.output_low) / (grid.levels - 1)
            line = self._by_output(scale), self._by_output(-grid.output_low / scale)
        elif grid.block is None:
            zero_point = grid.zero_point if np.count_nonzero(grid.zero_point) else np.zeros(())
            line = self._by_output(grid.scale.astype(np.float64)), self._by_output(zero_point)
        else:
            return None
        return None if line[0] is None or line[1] is None else (line[0], line[1].astype(np.float32))

    def _arrange(self, values: Array) -> Array:
        values = rearrange(values, self._moves)
        if self._layer.window is None and prod(values.shape[:-2]) == 1:  # a stack of one matrix
            values = values.reshape(values.shape[-2:])
        return self._layer.filters(values)

    def _by_output(self, parameter: Array) -> Array | None:
        """The parameter as one value for each output, or one for all. None if it varies within an output."""
        if not parameter.ndim:
            return parameter
        spread = self._arrange(_spread(parameter, self._stored_shape))
        first = spread[(slice(None), *(slice(1),) * (spread.ndim - 1))]
        varies = any(stride and size > 1 for stride, size in zip(spread.strides[1:], spread.shape[1:], strict=True))
        return None if varies and not ((spread == first) | np.isnan(spread)).all() else first.ravel()

    @property
    def scales_vary_within_outputs(self) -> bool:
        """Whether the weights are integers with scales along one axis, which is not that of the outputs."""
        quantized = self.quantized
        if self.step is not None or quantized is None or not (quantized.is_valid and quantized.is_even):
            return False
        one_axis = self.tensor.quantizer is not None and self.tensor.quantizer.granularity == "axis"
        return one_axis and self._by_output(quantized.step) is None

    @cached_property
    def values(self) -> Array:
        tensor = self.tensor
        if self.step is None:
            stored = tensor.reals()
        elif isinstance(tensor.grid, RangeGrid) and tensor.load and not tensor.holds_codes:
            stored = codes_in_valid_range(tensor.load(), tensor.grid)
        else:
            stored = tensor.codes()
        return self._arrange(stored).reshape(self.outputs, self.inputs, self.taps)

    def weigh(self, signed: Array, unsigned: Array) -> tuple[Array, Array]:
        """Each output's sum of weight x `signed` and of |weight| x `unsigned`, which are [groups, inputs]."""
        matrix = self.values.reshape(self.groups, self.outputs // self.groups, self.length)
        signed, unsigned = (x.astype(np.float32).repeat(self.taps, axis=1)[..., None] for x in (signed, unsigned))
        zero = self.zero + np.zeros(self.outputs, np.float32) if np.count_nonzero(self.zero) else None
        sums = np.empty((2, *matrix.shape[:2], 1), np.float32)
        stride = max(1, _VALUES_AT_ONCE // (self.groups * self.length))
        for start in range(0, matrix.shape[1], stride):
            rows = np.s_[:, start : start + stride]
            part = matrix[rows].astype(np.float32)
            if zero is not None:
                part -= zero.reshape(self.groups, -1, 1)[rows]
            sums[0][rows] = part @ signed
            sums[1][rows] = np.abs(part, out=part) @ unsigned
        return sums[0].ravel() * self.factor, sums[1].ravel() * np.abs(self.factor)

    @cached_property
    def sums(self) -> tuple[Array, Array]:
        """Each output's sum of weights, and of their magnitudes."""
        ones = np.ones((self.groups, self.inputs), np.float32)
        return self.weigh(ones, ones)

    def products(self, x: Interval) -> Interval:
        """Each output's lowest and highest sum, for one finite interval or one for each input channel."""
        middle = (x.low + x.high) / 2
        radius = x.width / 2
        if x.shape:
            centre, reach = self.weigh(middle.reshape(self.groups, -1), radius.reshape(self.groups, -1))
        else:
            centre = self.sums[0] * middle
            reach = self.sums[1] * radius
        return Interval(centre - reach, centre + reach)
