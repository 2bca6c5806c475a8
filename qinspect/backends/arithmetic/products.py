"""Fully connected layers, matrix products and convolutions."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from qinspect.backends.accumulators import accumulator_bits
from qinspect.backends.arithmetic import operands
from qinspect.backends.arithmetic.operands import Outcome, Unsupported
from qinspect.backends.arithmetic.roundings import ProductTraits, channels_rounded_away, product_rounding
from qinspect.backends.arithmetic.sums import PackedFilters, Sums, batched_sums
from qinspect.backends.records import ARITHMETICS, Arithmetic, ProductForm
from qinspect.model.graph import Layer, Tensor
from qinspect.model.quantizers import Dynamic, Limits
from qinspect_kernels import formulas
from qinspect_kernels.integer.output_codes import Rescaled, Rescaler
from qinspect_kernels.integer.roundings import Parameters
from qinspect_kernels.number_types import Array

PAIR_SATURATION = "x86-avx2"
"""The name under which an outcome counts the outputs that x86 without VNNI would change."""


class IntegerProduct:
    """The computation of one dense or convolution layer on codes. Inside it, arrays have the channels last."""

    tolerance = 0

    def __init__(
        self, layer: Layer, arithmetic: Arithmetic, unrounded: Tensor | None, rectifier: Limits | None, pairs: bool
    ) -> None:
        x, weights, bias = map(layer.input, range(3))
        output = layer.outputs[0]
        source = operands.number_type(x, "input")
        grid = operands.grid_of(weights, "weight tensor")
        assert x is not None and weights is not None
        if layer.weight_layout is None or (layer.kind == "conv" and layer.window is None):
            raise Unsupported("the layout of the weights is not known")
        if bias is not None and not bias.is_constant:
            raise Unsupported("the bias is not a constant")
        self._layer = layer
        self._x = x
        self._weights = weights
        self._bias = bias
        self._unrounded = unrounded if isinstance(x.quantizer, Dynamic) else None
        self._input = None if self._unrounded else operands.tensor_parameters(x, "input")
        self.keys = operands.variable_keys(x, weights, self._unrounded)

        window = layer.window
        rank = len(weights.shape or ())
        self.channel_axis = layer.channel_axis
        batched = window is None and (rank != 2 or not weights.is_constant)
        self._has_fixed_filters = weights.is_constant and not batched
        if grid.block is not None:
            raise Unsupported("the weights are quantized in blocks")
        self._weight = Parameters.of(*(self._per_output(values) for values in (grid.scale, grid.zero_point)))

        operand_levels = max(source.levels, grid.levels)
        # TFLite's kernels choose by the input's type: int64 for 16 bits, whatever the weights.
        self.accumulator_bits = accumulator_bits(layer, operand_levels, 32 if source.bits <= 8 else 64)
        form: ProductForm = "matmul" if batched or layer.weight_layout == "IO" else "fully_connected"
        if window:
            form = "depthwise" if window.groups > 1 or layer.weight_layout == "1*O" else "conv"
        self._traits = ProductTraits(form, source, self.accumulator_bits, bool(self._weight.zero_point.any()))
        self._rounding = product_rounding(arithmetic, self._traits)
        self._compared_roundings = {
            name: product_rounding(other, self._traits)
            for name, other in ARITHMETICS.items()
            if not other.only_requantizes_differently
        }
        self._bounds = (
            None if layer.accumulates or output.quantizer is None else operands.output_bounds(layer, rectifier)
        )
        if self._input is None and (bias is not None or not layer.accumulates):
            raise Unsupported("the input's scale is known only at run time")
        bytewise = source.bits <= 8 and grid.dtype.container == np.int8 and not self._traits.offset_weights
        self._counts_pairs = pairs and bytewise
        self._rescalers: dict[int, Rescaler] = {}

    def __call__(self, values: Mapping[str, Array]) -> Outcome:
        batch, sums = self._sums(values)
        parts = [matrix.exact() for matrix in sums]
        accumulators = np.stack(parts).reshape(batch + parts[0].shape) if batch else parts[0]
        stored, rescaled = self._output(accumulators)
        changed = {PAIR_SATURATION: self._changed_by_pairs(sums, stored)} if self._counts_pairs else {}
        if rescaled is None:
            return Outcome(self._arranged(stored), None, accumulators, 0, changed)
        by_rounding = {name: rescaled.changed[rounding] for name, rounding in self._compared_roundings.items()}
        return Outcome(self._arranged(stored), rescaled.reals, accumulators, rescaled.saturated, by_rounding | changed)

    def stacks(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return self.keys == (self._x.key,) and self._has_fixed_filters

    def _output(self, accumulators: Array) -> tuple[Array, Rescaled | None]:
        """What the runtime stores, and how it came about if it is codes."""
        wrapped = accumulators.astype(f"int{self.accumulator_bits}", copy=False)
        if self._layer.accumulates:
            return wrapped, None
        if self._bounds is None:
            reals = wrapped.astype(np.float32) * self._unit
            return reals if self._layer.clamp is None else np.clip(reals, *self._layer.clamp), None
        rescaled = self._rescaler(wrapped.shape[-1])(wrapped, self._rounding)
        return rescaled.codes, rescaled

    def _changed_by_pairs(self, sums: list[Sums], stored: Array) -> int:
        """How many outputs would change on x86 without VNNI."""
        changed = 0
        for index, matrix in enumerate(sums):
            if stored.size and (found := matrix.with_saturating_pairs()):
                rows, accumulators = found
                exact = stored.reshape(len(sums), -1, stored.shape[-1])[index].take(rows, axis=0)
                changed += int(np.count_nonzero(self._output(accumulators)[0] != exact))
        return changed

    def _sums(self, values: Mapping[str, Array]) -> tuple[tuple[int, ...], list[Sums]]:
        """The shape of the batch of weight matrices, which is () for one, and the sums with each."""
        x = operands.codes(self._x, values)
        if self._input is None:
            assert self._unrounded is not None
            zero_point = int(formulas.dynamic_grid(values[self._unrounded.key], self._traits.source).zero_point.item())
        else:
            zero_point = int(self._input.zero_point)
        if self._has_fixed_filters:
            return (), [Sums(self._fixed_filters, x, zero_point)]
        codes = self._by_output(operands.codes(self._weights, values))
        if self._layer.window is not None or codes.ndim <= 2:
            return (), [Sums(self._filters(codes), x, zero_point)]
        return batched_sums(x, zero_point, codes, self._filters)

    @cached_property
    def _fixed_filters(self) -> PackedFilters:
        return self._filters(self._by_output(operands.codes(self._weights, {})))

    def _filters(self, codes: Array) -> PackedFilters:
        source = self._traits.source.container
        return PackedFilters(codes, self._weight.zero_point, self._bias_codes, self._layer.window, source)

    def _by_output(self, array: Array) -> Array:
        """The array as [outputs, inputs, *kernel], or as [*batch, outputs, inputs]."""
        if self._layer.window is None:
            return array.swapaxes(-1, -2) if self._layer.weight_layout == "IO" else array
        return self._layer.filters(array)

    def _per_output(self, parameter: Array) -> Array:
        """The weights' parameter as one value, or as one for each output. Raises Unsupported."""
        if parameter.size == 1:
            return parameter.reshape(1)
        if parameter.ndim < 2 or self._by_output(parameter).shape[0 if self._layer.window else -2] != parameter.size:
            raise Unsupported("the weights' scales do not run along the outputs")
        return parameter.ravel()

    @cached_property
    def _unit(self) -> Array:
        """The real value of 1 in the accumulator, with its sign and rounded to float32, as runtimes have it."""
        assert self._input is not None
        with np.errstate(all="ignore"):
            return self._input.scale * self._weight.scale

    @cached_property
    def _bias_codes(self) -> Array | None:
        if self._bias is None:
            return None
        quantized = self._bias.quantizer is not None and not self._bias.holds_codes
        bias = self._bias.codes() if quantized else operands.stored(self._bias, {})
        if bias.ndim and bias.size != bias.shape[-1]:
            raise ValueError(f"the bias has shape {list(bias.shape)}, not one value for each output")
        bias = bias.ravel()
        if bias.dtype.kind == "f":
            unit = self._unit if self._bias.quantizer is None else 1
            limit = min(2 ** (self.accumulator_bits - 1) - 1, 2**62)
            with np.errstate(all="ignore"):
                bias = formulas.integer_code(bias.astype(np.float64), unit, 0, -limit, limit)
        return bias.astype(np.int64)

    def _rescaler(self, columns: int) -> Rescaler:
        if columns not in self._rescalers:
            assert self._input is not None and self._bounds is not None
            output = self._layer.outputs[0]
            self._rescalers[columns] = Rescaler(
                self._input.scale,
                np.broadcast_to(self._weight.scale, columns),
                operands.tensor_parameters(output, "output"),
                self._bounds,
                operands.number_type(output, "output").container,
                channels_rounded_away(self._traits, columns),
            )
        return self._rescalers[columns]

    def _arranged(self, array: Array) -> Array:
        """A view in the output's layout. TFLite may merge a fully connected layer's leading dimensions."""
        if self.channel_axis == 1:
            return array.transpose(0, -1, *range(1, array.ndim - 1))
        shape = self._layer.outputs[0].shape
        return array.reshape(-1, array.shape[-1]) if shape is not None and len(shape) == 2 < array.ndim else array
