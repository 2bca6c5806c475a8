"""The orders in which a dump can hold a tensor's values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qinspect_kernels.number_types import Array

Sizes = tuple[int, ...]

OWN_LAYOUT = "the model's own layout"
_MOVED = ("channels-last order", "channels-first order")
_IN_IMAGES = tuple(f"{name} in tensors of four axes or more" for name in _MOVED)
LAYOUTS = (OWN_LAYOUT, *_MOVED, *_IN_IMAGES)
"""The conventions that dumps follow, likeliest first."""


@dataclass(frozen=True)
class Layout:
    order: Sizes = field(compare=False)
    """The tensor's axes, in the order in which the dump holds them."""
    long_axes: Sizes
    """The same without those of size 1, whose place makes no difference."""
    sample_axis: int = 0
    """The dump's axis along which its samples follow each other."""

    @cached_property
    def _undoing(self) -> list[int]:
        return np.argsort(self.order).tolist()

    def arrange(self, numbers: Array, shape: Sizes) -> Array:
        """A view of one batch's flat numbers in the tensor's shape."""
        return numbers.reshape([shape[axis] for axis in self.order]).transpose(self._undoing)


@dataclass
class LayoutFacts:
    conventions: set[str] = field(default_factory=set)
    is_stated: bool = False
    """Whether the dump's shape is that of this layout. A raw file's is that of any."""


def layouts(shape: Sizes, rows: int, dumped: Sizes | None, samples: int) -> dict[Layout, LayoutFacts]:
    """The layouts that a dump could have, likeliest first. There are none if its shape is that of no layout.

    `shape` is the tensor's for a batch of `rows` samples. The dump has this many `samples`, and the shape `dumped`.
    """
    found: dict[Layout, LayoutFacts] = {}
    for conventions, order in _orders(shape, rows, samples):
        ordered = tuple(shape[axis] for axis in order)
        long_axes = tuple(axis for axis in order if shape[axis] != 1)
        axes = [0] if dumped is None else list(_sample_axes(ordered, rows, dumped, samples))
        for axis in axes or [0]:
            facts = found.setdefault(Layout(order, long_axes, axis), LayoutFacts())
            facts.conventions |= conventions
            facts.is_stated |= bool(axes)
    return found if any(facts.is_stated for facts in found.values()) else {}


def _orders(shape: Sizes, rows: int, samples: int) -> Iterator[tuple[set[str], Sizes]]:
    axes = tuple(range(len(shape)))
    samples_first = [(axis, *axes[:axis], *axes[axis + 1 :]) for axis in axes[1:] if shape[axis] == rows > 1]
    is_whole_run = samples == rows or not shape or shape[0] == rows
    own = [axes, *samples_first] if is_whole_run else [*samples_first, axes]
    if len(shape) < 3:
        yield from ((set(LAYOUTS), order) for order in own)
        return
    is_image = len(shape) > 3
    yield from (({OWN_LAYOUT} if is_image else {OWN_LAYOUT, *_IN_IMAGES}, order) for order in own)
    moved = (0, *axes[2:], 1), (0, axes[-1], *axes[1:-1])
    for always, in_images, order in zip(_MOVED, _IN_IMAGES, moved, strict=True):
        yield {always, in_images} if is_image else {always}, order


def _sample_axes(shape: Sizes, rows: int, dumped: Sizes, samples: int) -> Iterator[int]:
    """The axes of the dump along which its samples can lie, if each batch of them has this shape."""
    if len(dumped) == len(shape) and samples != rows:
        for axis in range(1, len(shape)):
            if shape[axis] == rows and dumped == (*shape[:axis], samples, *shape[axis + 1 :]):
                yield axis
    batch = _squeezed(shape)
    units = {(math.prod(shape),): rows, (math.prod(shape) // rows,): 1, batch: rows}
    if shape and shape[0] % rows == 0:
        units[_squeezed((shape[0] // rows, *shape[1:]))] = 1
    is_one_unit = units.get(_squeezed(dumped)) == samples
    is_stack = bool(dumped) and dumped[0] * units.get(_squeezed(dumped[1:]), 0) == samples
    is_joined = len(dumped) == len(shape) and dumped[1:] == shape[1:]
    if is_one_unit or is_stack or is_joined or len(dumped) == 1:
        yield 0


def _squeezed(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1) or (1,)
