"""Weights, laid out for the core loop."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from qinspect_kernels.cpu import VECTOR_BYTES
from qinspect_kernels.integer.cpu import multiplies_bytes, uses_vnni
from qinspect_kernels.integer.weight_pairs import are_safe
from qinspect_kernels.layout import aligned_zeros
from qinspect_kernels.number_types import Array

_FEWEST_SAFE_WEIGHTS = 1 << 14
"""Without VNNI, smaller layers are not worth compiling one more kernel for."""


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """Weights less their zero points, ready for inputs of one type."""

    panels: Array
    """[groups, panels, steps, columns, weights of a step]. Steps run over the kernel, and within it over inputs."""
    shape: tuple[int, ...]
    """[outputs, inputs of one group, *kernel]."""
    groups: int
    depthwise: bool
    bytewise: bool
    """8-bit inputs meet int8 weights, whose pairs of products can saturate."""
    source: np.dtype[Any]
    staged: np.dtype[Any]
    """The type in which the core reads the inputs."""
    accumulator: np.dtype[Any]

    @cached_property
    def sums(self) -> Array:
        """Each output's sum of weights, which a zero point of the inputs multiplies."""
        sums = self.panels.sum(axis=2, dtype=np.int64).sum(axis=-1).reshape(len(self.panels), -1)
        return sums[:, : self.shape[0] // len(sums)].ravel().astype(self.accumulator)


def pack(
    filters: Array, source: DTypeLike, accumulator: DTypeLike, zero_point: Any = 0, groups: int = 1
) -> PackedWeights:
    """Pack [outputs, inputs of one group, *kernel] weights, with one zero point or one for each output."""
    source = np.dtype(source)
    accumulator = np.dtype(accumulator)
    if filters.ndim < 2 or groups < 1 or len(filters) % groups:
        raise ValueError(f"weights of shape {list(filters.shape)} are not [outputs, inputs, ...] in {groups} group(s)")
    shape = filters.shape
    outputs, inputs = filters.shape[:2]
    if np.count_nonzero(zero_point):
        wider: Any = np.int16 if filters.itemsize == 1 else np.int32
        filters = filters.astype(wider) - np.asarray(zero_point, wider).reshape((-1,) + (1,) * (filters.ndim - 1))
    depthwise = groups > 1 and inputs == 1
    bytewise = source.itemsize == 1 and filters.dtype == np.int8 and accumulator == np.int32

    stored: DTypeLike
    staged: DTypeLike
    if accumulator == np.float32:
        stored = staged = np.float32
    elif bytewise and not depthwise and _stay_bytes(filters):
        stored = np.int8
        staged = np.uint8
    elif accumulator == np.int64 or not (np.can_cast(source, np.int16) and np.can_cast(filters.dtype, np.int16)):
        stored = staged = np.int32
    elif depthwise:
        stored = np.int32
        staged = np.uint8 if source.itemsize == 1 else np.int32
    else:
        stored = staged = np.int16

    by_tap = filters.reshape(outputs, inputs, prod(shape[2:])).transpose(0, 2, 1)
    panels = _panels(by_tap, 1 if depthwise else groups, VECTOR_BYTES // accumulator.itemsize, np.dtype(stored))
    return PackedWeights(panels, shape, groups, depthwise, bytewise, source, np.dtype(staged), accumulator)


def _stay_bytes(filters: Array) -> bool:
    """Whether this CPU multiplies these int8 weights exactly, without widening them."""
    return uses_vnni() or (multiplies_bytes() and filters.size >= _FEWEST_SAFE_WEIGHTS and are_safe(filters))


def _panels(by_tap: Array, groups: int, lanes: int, dtype: np.dtype[Any]) -> Array:
    """Lay out [outputs, taps, inputs]. Zeros fill each tap's last step and each group's last panel."""
    outputs, taps, inputs = by_tap.shape
    columns = outputs // groups
    per_step = 4 // dtype.itemsize
    count = -(-columns // lanes)
    steps = -(-inputs // per_step)
    if columns % lanes or inputs % per_step:
        whole = np.zeros((groups, count * lanes, taps, steps * per_step), dtype)
        whole[:, :columns, :, :inputs] = by_tap.reshape(groups, columns, taps, inputs)
    else:
        whole = np.ascontiguousarray(by_tap, dtype)
    words = whole.reshape(-1).view(np.int32).reshape(groups, count, lanes, taps * steps)
    panels = aligned_zeros(words.size, np.int32).reshape(groups, count, taps * steps, lanes, 1)
    panels[..., 0] = words.swapaxes(2, 3)
    return panels.view(dtype)
