"""The accumulators of a fully connected layer, a matrix product or a convolution, with the channels last."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from qinspect.model.graph import Window
from qinspect_kernels.integer.accumulate import Staged
from qinspect_kernels.integer.fixed_point import INT32_MAX
from qinspect_kernels.integer.packing import PackedWeights, pack
from qinspect_kernels.integer.pairs import rows_at_risk
from qinspect_kernels.integer.transpose import to_channels_last
from qinspect_kernels.integer.weight_pairs import are_safe
from qinspect_kernels.number_types import Array


@dataclass(eq=False)
class PackedFilters:
    """One matrix or set of filters, with all that can be worked out before the inputs come."""

    codes: Array
    """[outputs, inputs of one group, *kernel]."""
    zero_points: Array
    bias: Array | None
    window: Window | None
    source: np.dtype[Any]
    """The type of the inputs."""

    @cached_property
    def in_int32(self) -> PackedWeights:
        return self._pack(np.int32)

    @cached_property
    def exact(self) -> PackedWeights:
        """The weights, packed for an accumulator so wide that sums of products never wrap."""
        largest = prod(self.codes.shape[1:]) * 256 ** (self.source.itemsize + self.codes.itemsize)
        return self.in_int32 if largest <= INT32_MAX else self._pack(np.int64)

    @cached_property
    def bias_fits(self) -> bool:
        """Whether no inputs can overflow an int32 accumulator that starts from the bias."""
        if self.bias is None:
            return True
        sizes = np.abs(self.codes, dtype=np.int32).sum(axis=tuple(range(1, self.codes.ndim)), dtype=np.int64)
        sizes += prod(self.codes.shape[1:]) * np.abs(self.zero_points)
        return bool((sizes * 256**self.source.itemsize + np.abs(self.bias) <= INT32_MAX).all())

    @cached_property
    def can_saturate(self) -> bool:
        return not are_safe(self.codes)

    def _pack(self, accumulator: Any) -> PackedWeights:
        return pack(self.codes, self.source, accumulator, self.zero_points, self.window.groups if self.window else 1)


def patches(x: Array, zero_point: int, window: Window, kernel: tuple[int, ...]) -> Array:
    """Each position's uint8 inputs to a convolution, as [batch, *positions, groups x taps x a group's channels]."""
    x = x if window.channels_last else to_channels_last(x)
    channels = x.shape[-1]
    ungrouped = pack(np.zeros((2, channels, *kernel), np.int8), x.dtype, np.int32, np.zeros(1, np.int64), 1)
    staged = Staged(x, ungrouped, zero_point, window.strides, window.dilations, window.padding)
    offsets = staged.walk.runs[:, None] + np.arange(channels).reshape(window.groups, 1, -1)
    gathered = staged.source[staged.walk.rows[:, None] + offsets.ravel()]
    return gathered.astype(np.uint8, copy=False).reshape(*staged.walk.positions, -1)


class Sums:
    """Some filters on one batch of inputs. Accumulators are int64 wherever int32 could overflow."""

    def __init__(self, filters: PackedFilters, x: Array, zero_point: int) -> None:
        self._filters = filters
        self._x = x
        self._zero_point = zero_point
        self._staged = self._stage(filters.exact)

    def exact(self) -> Array:
        return self._accumulate(self._staged, False, None)

    def with_saturating_pairs(self) -> tuple[Array, Array] | None:
        """The flat indices of the positions at which x86 without VNNI may differ, and its accumulators there."""
        filters = self._filters
        if not filters.can_saturate:
            return None
        staged = self._staged if filters.exact is filters.in_int32 else self._stage(filters.in_int32)
        rows = rows_at_risk(staged)
        return (rows, self._accumulate(staged, True, rows)) if rows.size else None

    def _stage(self, packed: PackedWeights) -> Staged:
        x = self._x
        window = self._filters.window
        inputs = packed.shape[1]
        if window is None:
            return Staged(x if x.shape[-1:] == (inputs,) else x.reshape(-1, inputs), packed, self._zero_point)
        x = x if window.channels_last else to_channels_last(x)
        return Staged(x, packed, self._zero_point, window.strides, window.dilations, window.padding)

    def _accumulate(self, staged: Staged, saturate_pairs: bool, only: Array | None) -> Array:
        if self._filters.bias_fits:
            return staged.accumulate(self._filters.bias, saturate_pairs, only)
        return staged.accumulate(None, saturate_pairs, only) + self._filters.bias


def batched_sums(
    x: Array, zero_point: int, matrices: Array, filters_of: Callable[[Array], PackedFilters]
) -> tuple[tuple[int, ...], list[Sums]]:
    """The shape of the batch, and the sums of each product of [*batch, rows, inputs] and [*batch, outputs, inputs]."""
    batch = np.broadcast_shapes(x.shape[:-2], matrices.shape[:-2])
    x, matrices = (np.broadcast_to(array, batch + array.shape[-2:]) for array in (x, matrices))
    return batch, [Sums(filters_of(matrices[at]), x[at], zero_point) for at in np.ndindex(batch)]
