"""Ways in which a device may compute a dense or convolution layer wrongly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from qinspect.analysis.measure.device.reordering import other_layouts
from qinspect.analysis.measure.device.steps import stored_as
from qinspect.analysis.measure.device.suspicions import AS_THE_FILE_SAYS, Suspicion, finished, overflowed
from qinspect.analysis.measure.levels import Levels
from qinspect.backends.arithmetic import Unsupported
from qinspect.backends.arithmetic.sums import PackedFilters, Sums, patches
from qinspect.model.device import CauseKind
from qinspect.model.graph import Graph, Values, Window
from qinspect.model.walks import rereadings
from qinspect.rules.facts.products import Product
from qinspect_kernels.formulas import dynamic_grid
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_FEWEST_BITS, _MOST_BITS = 12, 48
_INT16_TOP = 2**15 - 1
Guesses = Iterator[tuple[CauseKind, str, Array]]
"""Each has the layer's real results, with the channels last."""


class SuspectProduct:
    """One layer on one batch, where result = unit * sums + bias. Raises Unsupported.

    Inputs are levels from 0, and weights are signed codes, as the kernels of x86 take them.
    """

    def __init__(self, graph: Graph, product: Product, values: Values) -> None:
        layer = self._layer = product.layer
        self._like = values[layer.outputs[0].key]
        unrounded = product.unrounded
        if unrounded is not None and unrounded.key in values:
            x = Levels(product.x, 1, dynamic_grid(values[unrounded.key], NUMBER_TYPES["uint8"]).zero_point.item())
        else:
            x = Levels.of(graph, product.x)
        self._x = x(values)
        self._step = x.step
        before = graph.unrounded(product.x)
        self._unrounded = values.get(before.key) if before and before.quantizer is None and unrounded is None else None
        self._as_written = [Levels.of(graph, written) for written, read in rereadings(graph) if read is product.x]
        self._zero = round(x.zero)
        self._signed_zero = self._zero - (x.top + 1) // 2

        filters = product.filters
        if filters is None or filters.step is None or filters.quantized is None or layer.inputs[1] is None:
            raise Unsupported("the weights are not constant integers with one scale for each output")
        weights = filters.quantized
        middle = 0 if weights.affine and weights.affine.dtype.qmin < 0 else weights.levels // 2
        shape = layer.filters(np.broadcast_to(0, layer.inputs[1].static_shape or ())).shape
        signed = np.int8 if weights.levels <= 256 else np.int16
        self._codes = (filters.values.astype(np.int32) - middle).astype(signed).reshape(shape)
        self._weight_zero = np.rint(np.atleast_1d(filters.zero)).astype(np.int64) - middle
        self._stored_weight_zero = -middle if weights.affine else 0
        self._unit = np.atleast_1d(1.0 if layer.accumulates else x.step * filters.factor)
        bias = layer.input(2)
        self._bias = bias.reals().ravel().astype(np.float64) if bias and bias.is_constant else np.zeros(1)

    def suspicions(self) -> Iterator[Suspicion]:
        output = self._layer.outputs[0]
        exact = finished(self._layer, self._arranged(self._result(self._sums)), self._like)
        yield Suspicion("rounding", AS_THE_FILE_SAYS, output, exact)
        if self._layer.clamp:
            stored = stored_as(output, self._arranged(self._result(self._sums)), self._like)
            yield Suspicion("dropped-activation", "leaves out its fused activation", output, stored)
        for guess in (
            self._of_bias,
            self._of_scales,
            self._of_input_parameters,
            self._of_input_rounding,
            self._of_zero_points,
            self._of_pairs,
            self._of_widths,
            self._of_layout,
        ):
            for kind, description, reals in guess():
                yield Suspicion(kind, description, output, finished(self._layer, self._arranged(reals), self._like))

    @cached_property
    def _sums(self) -> Array:
        return self._summed(self._x, self._zero).exact()

    def _summed(self, x: Array, zero: int, codes: Array | None = None, weight_zero: Array | None = None) -> Sums:
        codes = self._codes if codes is None else codes
        weight_zero = self._weight_zero if weight_zero is None else weight_zero
        return Sums(PackedFilters(codes, weight_zero, None, self._layer.window, x.dtype), x, zero)

    def _result(self, sums: Array) -> Array:
        return self._unit * sums + self._bias

    def _arranged(self, reals: Array) -> Array:
        return np.moveaxis(reals, -1, self._layer.channel_axis)

    def _of_bias(self) -> Guesses:
        if self._bias.any():
            yield "dropped-bias", "leaves out the bias", self._unit * self._sums

    def _of_scales(self) -> Guesses:
        units = self._unit
        choices = {
            "first": units[0],
            "largest": units.max(),
            "mean": units.mean(),
            "last": units[-1],
            "smallest": units.min(),
        }
        for which, unit in choices.items() if np.ptp(units) else ():
            description = f"uses the {which} of the weights' scales for every channel"
            yield "one-scale", description, unit * (self._sums + self._bias / units)
            if self._bias.any():
                yield "one-scale", description, unit * self._sums + self._bias

    def _of_input_parameters(self) -> Guesses:
        for written in self._as_written:
            sums = self._summed(self._x, round(written.zero)).exact()
            description = "reads its input with the parameters that quantized it, and not with those that dequantize it"
            yield "other-parameters", description, self._result(sums * (written.step / self._step))

    def _of_input_rounding(self) -> Guesses:
        """The results if the layer takes its input in float, for which levels of 16 bits stand in."""
        if self._unrounded is not None and 0 < (peak := float(np.abs(self._unrounded).max(initial=0))) < np.inf:
            fine_step = peak / _INT16_TOP
            levels = (np.rint(self._unrounded / fine_step) + _INT16_TOP).astype(np.uint16)
            sums = self._summed(levels, _INT16_TOP).exact() * (fine_step / self._step)
            yield "skipped-quantizer", "takes its input in float, neither rounded nor clipped", self._result(sums)

    def _of_zero_points(self) -> Guesses:
        inside = self._summed(np.ones_like(self._x), 0).exact()  # the sum of the weights that meet no padding
        whole = self._codes.reshape(len(self._codes), -1).sum(1) - self._weight_zero * self._codes[0].size
        for zero in filter(None, (self._zero, self._signed_zero)):
            description = "ignores the zero point of its input"
            yield "dropped-zero-point", description, self._result(self._sums + zero * inside)
            if (inside != whole).any():
                yield "dropped-zero-point", description, self._result(self._sums + zero * whole)
                description = "pads its input with the code 0, and not with the zero point"
                yield "dropped-zero-point", description, self._result(self._sums - zero * (whole - inside))
        if (self._weight_zero != self._stored_weight_zero).any():
            sums = self._summed(self._x, self._zero, weight_zero=np.array([self._stored_weight_zero])).exact()
            yield "dropped-zero-point", "ignores the zero point of its weights", self._result(sums)

    def _of_pairs(self) -> Guesses:
        """The results if pairs of products saturate.

        Kernels pair neighbouring channels at one tap, or neighbours in a row of all taps or of all channels.
        """
        if self._x.dtype != np.uint8 or self._codes.dtype != np.int8:
            return
        no_zero = np.zeros(1, np.int64)
        orders = [self._summed(self._x, self._zero, weight_zero=no_zero)]
        if (window := self._layer.window) and self._codes[0, 0].size > 1:
            outputs = len(self._codes)
            inputs = len(self._codes[0])
            codes = self._codes.reshape(outputs, inputs, -1)
            by_tap = patches(self._x, self._zero, window, self._codes.shape[2:])
            by_channel = by_tap.reshape(-1, window.groups, codes.shape[2], inputs).swapaxes(2, 3).reshape(by_tap.shape)
            pointwise = Window((), (), (), window.groups, channels_last=True)
            for x, rows in ((by_tap, codes.swapaxes(1, 2)), (by_channel, codes)):
                packed = PackedFilters(
                    np.ascontiguousarray(rows).reshape(outputs, -1), no_zero, None, pointwise, x.dtype
                )
                orders.append(Sums(packed, np.ascontiguousarray(x).reshape(-1, x.shape[-1]), self._zero))
        for sums in orders:
            if found := sums.with_saturating_pairs():
                at, saturated = found
                changed = self._sums.reshape(-1, len(self._codes)).copy()
                changed[at] += saturated - sums.exact().reshape(changed.shape)[at]
                description = "adds pairs of products in 16 bits, which saturate, as x86 without VNNI does"
                yield "saturating-pairs", description, self._result(changed.reshape(self._sums.shape))

    def _of_widths(self) -> Guesses:
        bias_codes = np.rint(np.nan_to_num(self._bias / self._unit)).astype(np.int64)
        forms = [(self._sums + bias_codes, np.zeros(1)), (self._sums.astype(np.int64), self._bias)]
        for sums, bias in forms if bias_codes.any() else forms[:1]:
            peak = int(np.abs(sums).max(initial=0))
            for spilled in overflowed(sums.astype(np.float32)):
                description = f"holds its sums in float16, which those of up to {peak:,} overflow"
                yield "float16", description, self._unit * spilled + bias
            for bits in range(min(peak.bit_length(), _MOST_BITS), _FEWEST_BITS - 1, -1):
                half = 1 << (bits - 1)
                description = f"has an accumulator of {bits} bits, and sums of up to {peak:,}"
                if bits % 4 == 0 or bits > peak.bit_length() - 4:
                    wrapped = ((sums + half) & (2 * half - 1)) - half
                    yield "wrapped-accumulator", f"{description} wrap", self._unit * wrapped + bias
                if bits % 8 == 0:
                    saturated = sums.clip(-half, half - 1)
                    yield "wrapped-accumulator", f"{description} saturate", self._unit * saturated + bias
        for spilled in overflowed(self._result(self._sums)):
            yield "float16", "computes it in float16, which its results overflow", spilled

    def _of_layout(self) -> Guesses:
        """The results if this layer alone misreads a layout, and a skip connection reads it rightly."""
        for order, x in other_layouts(self._x):
            if not np.array_equal(x, self._x):
                sums = self._summed(x, self._zero).exact()
                yield "swapped-layout", f"reads its input with {order}", self._result(sums)
        for order, codes in other_layouts(self._codes):
            if not np.array_equal(codes, self._codes):
                sums = self._summed(self._x, self._zero, codes).exact()
                yield "swapped-layout", f"reads its weights with {order}", self._result(sums)
