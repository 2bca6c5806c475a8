"""The layers whose pairs of products may saturate, and the exact error of one on a run's values."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from qinspect.analysis.measure.levels import Levels
from qinspect.backends.arithmetic import Unsupported, compile_layer
from qinspect.backends.arithmetic.operands import variable_keys
from qinspect.backends.arithmetic.sums import PackedFilters, Sums, batched_sums, patches
from qinspect.backends.records import Target
from qinspect.model.graph import Graph, Layer, Values, Window
from qinspect.model.saturation import SaturatedLayer
from qinspect.rules.facts.pairs import may_saturate, signed_codes
from qinspect.rules.facts.products import Product
from qinspect.rules.subject import Subject
from qinspect_kernels.formulas import codes_of, dynamic_grid
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_UINT8 = np.dtype(np.uint8)


def candidates(graph: Graph, pairs_span_taps: bool) -> dict[Layer, Product]:
    """The layers with 8-bit inputs whose weights do not prove that no pair can saturate."""
    with np.errstate(all="ignore"):
        model = Subject(graph, Target("", ""))
        found = {layer: each for layer, each in model.products.items() if may_saturate(graph, each, pairs_span_taps)}
        for layer in graph.layers:
            if layer.integer and layer.kind == "other" and _has_large_weights(layer):
                found[layer] = Product(graph, layer, {}, model.target)
    return found


def _has_large_weights(layer: Layer) -> bool:
    weights = layer.input(1)
    if layer.input(0) is None or weights is None or weights.load is None or weights.storage != "int8":
        return False
    return bool(np.abs(weights.load(), dtype=np.int16).max(initial=0) > 64)  # two of 64 are the largest safe pair


class LayerErrors:
    """Computes what saturation adds to one layer's output, and keeps figures of it. Raises Unsupported."""

    def __init__(self, graph: Graph, product: Product, pairs_span_taps: bool) -> None:
        layer = self.layer = product.layer
        if layer.kind == "other":
            raise Unsupported(f"there is no kernel for {layer.op}")
        if layer.outputs[0].scope:
            raise Unsupported("the runtime cannot capture tensors inside a subgraph")
        if product.filters is None and (layer.window or product.weights.is_constant):
            raise Unsupported("the weights are not one constant matrix or set of filters")
        self._product = product
        self._unrounded = product.unrounded
        self._x = Levels(product.x, 1, 0) if self._unrounded else Levels.of(graph, product.x)
        self._weights = None if product.filters else Levels.of(graph, product.weights)
        self._exact = compile_layer(layer, "onnxruntime") if layer.outputs[0].holds_codes else None
        window = layer.window
        filters = product.filters
        self._unrolls = bool(pairs_span_taps and window and filters and filters.inputs % 2)
        self.keys = set(variable_keys(product.x, product.weights, self._unrounded))
        self.no_offset = np.zeros((1,) * len(layer.outputs[0].shape or ()), np.float32)
        self.products = 0
        """The multiply-adds in the counted batches."""
        self._sums = 0
        self._changed = 0
        self._signal = 0.0
        self._noise: Array | float = 0.0

    def offset(self, values: Values, part: float, counted: bool) -> Array | None:
        """This part of the error, in the units and layout of the stored output. None if no pair saturates."""
        errors = self._errors(values, counted)
        if errors is None:
            return None
        errors *= np.float32(part) if self.layer.accumulates else (part * self._unit).astype(np.float32)
        if self._exact is not None:
            reals = self._exact(values).reals
            grid = self.layer.outputs[0].grid
            assert reals is not None and grid is not None
            errors = (codes_of(reals + errors, grid) - codes_of(reals, grid).astype(np.float32)).astype(np.float32)
        return np.ascontiguousarray(np.moveaxis(errors, -1, self.layer.channel_axis))

    def result(self) -> SaturatedLayer | None:
        """The figures of the counted batches, if any pair saturated in them."""
        if not self._changed:
            return None
        return SaturatedLayer(
            weights=self._product.weights.name,
            output=self.layer.outputs[0].name,
            share=self._changed / self._sums,
            error_share=float(np.sum(self._noise)) / max(self._signal, 1),
            channel=int(np.argmax(self._noise)) if self._product.filters else None,
        )

    @cached_property
    def _unit(self) -> Array:
        """The real value of 1 in each output's accumulator."""
        if self._weights is not None:
            return np.asarray(self._x.step * self._weights.step)
        assert self._product.filters is not None
        return np.asarray(self._x.step * self._product.filters.factor)

    def _errors(self, values: Values, counted: bool) -> Array | None:
        """The saturated accumulators less the exact ones, as float32 with the channels last."""
        batch, matrices = self._matrices(values)
        found = [matrix.with_saturating_pairs() for matrix in matrices]
        if not counted and not any(found):
            return None
        exact = np.stack([matrix.exact() for matrix in matrices])
        rows = exact.reshape(len(matrices), -1, exact.shape[-1])
        errors = np.zeros(rows.shape, np.float32)
        for index, saturating in enumerate(found):
            if saturating:
                at, accumulators = saturating
                errors[index, at] = accumulators - rows[index, at]
        changed = int(np.count_nonzero(errors))
        if counted:
            self._count(rows, errors, changed)
        return errors.reshape(batch + exact.shape[1:]) if changed else None

    def _count(self, exact: Array, errors: Array, changed: int) -> None:
        self.products += exact.size * max(self._product.length.low, 1)
        self._sums += exact.size
        self._changed += changed
        reals = exact.astype(np.float32).ravel()
        self._signal += float(np.einsum("i,i->", reals, reals))
        if changed:
            by_channel = np.einsum("mro,mro->o", errors, errors)
            self._noise = self._noise + (by_channel if self._product.filters else by_channel.sum())

    def _matrices(self, values: Values) -> tuple[tuple[int, ...], list[Sums]]:
        """The shape of the batch of weight matrices, which is () for one, and the sums with each."""
        x = self._x(values)
        zero = round(self._x.zero)
        if self._unrounded is not None:
            zero = int(dynamic_grid(values[self._unrounded.key], NUMBER_TYPES["uint8"]).zero_point.item())
        if self._unrolls and self.layer.window is not None:
            x = patches(x, zero, self.layer.window, self._filters.codes.shape[2:])
            return (), [Sums(self._unrolled_filters, x, zero)]
        if self._weights is None:
            return (), [Sums(self._filters, x, zero)]
        codes = (self._weights(values) ^ np.uint8(128)).view(np.int8)
        codes = codes.swapaxes(-1, -2) if self.layer.weight_layout == "IO" else codes
        return batched_sums(x, zero, codes, _packed)

    @cached_property
    def _filters(self) -> PackedFilters:
        filters = self._product.filters
        assert filters is not None
        weights = self.layer.inputs[1]
        assert weights is not None
        shape = weights.static_shape or ()
        kernel = self.layer.filters(np.broadcast_to(0, shape)).shape[2:] if self.layer.window else ()
        return _packed(signed_codes(filters).reshape(filters.outputs, filters.inputs, *kernel), self.layer.window)

    @cached_property
    def _unrolled_filters(self) -> PackedFilters:
        codes = self._filters.codes
        assert self.layer.window is not None
        pointwise = Window((), (), (), self.layer.window.groups, channels_last=True)
        return _packed(np.moveaxis(codes, 1, -1).reshape(len(codes), -1), pointwise)


def _packed(codes: Array, window: Window | None = None) -> PackedFilters:
    """The codes as filters with no zero point.

    Kernels multiply the raw codes, and correct for a zero point afterwards, so it has no part in the error.
    """
    return PackedFilters(codes, np.zeros(1, np.int64), None, window, _UINT8)
