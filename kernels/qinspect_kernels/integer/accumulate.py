"""Accumulators of matrix products and convolutions: the inputs are staged and described, and the core sums them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, Literal

import numpy as np

from qinspect_kernels.cpu import VECTOR_BYTES
from qinspect_kernels.integer.core import sum_products
from qinspect_kernels.integer.packing import PackedWeights
from qinspect_kernels.number_types import Array

Padding = tuple[tuple[int, int], ...] | Literal["same_upper", "same_lower"]

_INT8 = np.dtype(np.int8)
_SLACK = VECTOR_BYTES
"""How many elements the core may read past the last one that it needs."""


@dataclass(frozen=True)
class Walk:
    """Where each output's window lies in the padded input."""

    padded: tuple[int, ...]
    interior: tuple[slice, ...]
    positions: tuple[int, ...]
    rows: Array
    """The offset of each window."""
    steps: Array
    """From there, that of each step of the core through the first group."""
    runs: Array
    """From there, that of each group's inputs at each point of the kernel."""


class Staged:
    """[*batch, *space, channels], laid out for the core and padded with real zeros. A matrix has no space."""

    def __init__(
        self,
        src: Array,
        weights: PackedWeights,
        zero_point: int,
        strides: tuple[int, ...] = (),
        dilations: tuple[int, ...] = (),
        padding: Padding = (),
    ) -> None:
        outputs, inputs = weights.shape[:2]
        if src.dtype != weights.source:
            raise ValueError(f"the weights were packed for {weights.source} inputs, not {src.dtype}")
        if src.shape[-1] != inputs * weights.groups:
            raise ValueError(f"src has {src.shape[-1]} inputs, where the weights take {inputs * weights.groups}")
        if weights.depthwise and outputs != weights.groups:
            src = np.repeat(src, outputs // weights.groups, axis=-1)
        per_step = weights.panels.shape[-1]
        walk = _walk(src.shape, weights.shape[1:], per_step, strides, dilations, padding)

        if src.dtype == _INT8:  # x86 multiplies unsigned inputs, so the others follow suit
            src = src.view(np.uint8) ^ np.uint8(128)
            zero_point = zero_point + 128
        if src.dtype == weights.staged and walk.padded == src.shape and not (inputs % per_step or weights.depthwise):
            source = src.ravel()
        else:
            source = np.empty(prod(walk.padded) + _SLACK, weights.staged)
            source.fill(zero_point)
            source[:-_SLACK].reshape(walk.padded)[walk.interior] = src
        self.source = source
        self.weights = weights
        self._zero_point = zero_point
        self.walk = walk

    def accumulate(self, bias: Array | None = None, saturate_pairs: bool = False, only: Array | None = None) -> Array:
        """(src - zero_point) @ weights.T + bias at each position, as [*batch, *space, outputs].

        With `only`, the flat indices of some positions, it is [positions, outputs].
        """
        source = self.source
        weights = self.weights
        walk = self.walk
        if saturate_pairs and not weights.bytewise:
            raise ValueError("pairs saturate only with 8-bit inputs and int8 weights whose zero point is 0")
        outputs, inputs = weights.shape[:2]
        start = np.zeros(outputs + _SLACK, weights.accumulator)
        if bias is not None:
            start[:outputs] = bias
        if self._zero_point:
            start[:outputs] -= self._zero_point * weights.sums
        rows = walk.rows if only is None else walk.rows[only]
        out = np.empty((rows.size, outputs), weights.accumulator)
        depthwise, saturate = weights.depthwise, saturate_pairs and not weights.depthwise  # x86 widens those first
        kernel = sum_products(source.dtype, weights.panels.dtype, out.dtype, depthwise, saturate)
        kernel(source, rows, walk.steps, weights.panels, start, out, depthwise or None, saturate or None, inputs)
        return out.reshape(*walk.positions, outputs) if only is None else out


@lru_cache(maxsize=256)
def _walk(
    shape: tuple[int, ...],
    filter_shape: tuple[int, ...],
    per_step: int,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
) -> Walk:
    inputs, *kernel = filter_shape
    rank = len(kernel)
    if not len(strides) == len(dilations) == rank < len(shape) or min((*strides, *dilations, *kernel, 1)) < 1:
        raise ValueError(f"a {kernel} kernel with strides {strides} and dilations {dilations} does not fit {shape}")
    batch = shape[: -rank - 1]
    space = shape[-rank - 1 : -1]
    channels = shape[-1]
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if isinstance(padding, str):
        if padding not in ("same_upper", "same_lower"):
            raise ValueError(f"padding by name is 'same_upper' or 'same_lower', not {padding!r}")
        totals = [
            max(span - 1 - (size - 1) % stride, 0) for size, span, stride in zip(space, spans, strides, strict=True)
        ]
        before = [(total + (padding == "same_lower")) // 2 for total in totals]
        padding = tuple((first, total - first) for first, total in zip(before, totals, strict=True))
    if len(padding) != rank or any(amount < 0 for pair in padding for amount in pair):
        raise ValueError(f"padding {padding} is not a pair of amounts, 0 or more, for each of {rank} dimension(s)")
    padded = [size + sum(pair) for size, pair in zip(space, padding, strict=True)]
    if any(size < span for size, span in zip(padded, spans, strict=True)):
        raise ValueError(f"the kernel spans {spans}, more than the padded input's {padded}")
    counts = [(size - span) // stride + 1 for size, span, stride in zip(padded, spans, strides, strict=True)]
    pitches = [prod(padded[axis + 1 :]) * channels for axis in range(rank)]
    return Walk(
        padded=(*batch, *padded, channels),
        interior=(slice(None),) * len(batch)
        + tuple(slice(first, first + size) for size, (first, _) in zip(space, padding, strict=True)),
        positions=(*batch, *counts),
        rows=_offsets([prod(batch), *counts], [prod(padded) * channels, *np.multiply(pitches, strides)]),
        steps=_offsets([*kernel, -(-inputs // per_step)], [*np.multiply(pitches, dilations), per_step]),
        runs=_offsets([*kernel, channels // max(inputs, 1)], [*np.multiply(pitches, dilations), inputs]),
    )


def _offsets(counts: Sequence[int], pitches: Sequence[Any]) -> Array:
    """The offset of each point of a grid, last axis fastest."""
    offsets = np.zeros(1, np.int64)
    for count, pitch in zip(counts, pitches, strict=True):
        offsets = np.add.outer(offsets, np.arange(count) * pitch).ravel()
    return offsets
