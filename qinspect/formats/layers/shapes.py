"""Each layer's output shape. Raises Invalid where the shapes that meet do not fit."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import Any

from qinspect.formats.layers import schema
from qinspect.formats.layers.document import Invalid
from qinspect.model.graph import Window
from qinspect.model.sizes import ANY, Shape, Size, format_shape, shape_of

MAX_VALUES = 1 << 31
MAX_PADDING_VALUES = 1 << 28
"""Of one layer. Strides can hide a huge padded input behind a small output."""

_ONE = Size(1, 1)


def checked(where: str, shape: Shape) -> Shape:
    if any(size.is_empty or not size.high for size in shape) or prod(size.low or 1 for size in shape) > MAX_VALUES:
        raise Invalid(where, f"its shape {format_shape(shape)} is empty, or over the limit of {MAX_VALUES:,} values")
    return shape


def broadcast(where: str, shapes: Sequence[Shape]) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=_ONE):
        wanted = {size for size in sizes if size != _ONE} or {_ONE}
        fixed = {size for size in wanted if size.exact is not None}
        if len(fixed) > 1:
            raise Invalid(where, f"the inputs' shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(fixed.pop() if fixed else wanted.pop() if len(wanted) == 1 else ANY)
    return tuple(reversed(result))


def inner_product(where: str, x: Shape, weights: Shape) -> Shape:
    if len(weights) != 2 or not x or weights[1] not in x[-1]:
        raise Invalid(
            where,
            f"the weights {format_shape(weights)} must be [outputs, inputs], with as many inputs as the last size "
            f"of {format_shape(x)}",
        )
    return (*x[:-1], weights[0])


def per_dimension(where: str, value: Any, rank: int) -> tuple[Any, ...]:
    if isinstance(value, list) and len(value) != rank:
        raise Invalid(where, f"it has {len(value)} entries, and the input has {rank} spatial dimensions")
    return tuple(value) if isinstance(value, list) else (value,) * rank


def convolution(where: str, stated: schema.Windowed, x: Shape, weights: Shape) -> tuple[Window, Shape]:
    if len(x) != len(weights) or len(x) < 3:
        raise Invalid(
            where, f"the input {format_shape(x)} and weights {format_shape(weights)} need one rank, 3 or more"
        )
    rank = len(x) - 2
    channels = x[-1 if stated.channels_last else 1]
    groups = stated.groups if isinstance(stated, schema.Convolution) else channels.exact or weights[0].low
    if weights[1].low * groups not in channels or weights[0].low % groups:
        raise Invalid(
            where,
            f"the weights {format_shape(weights)} must be [outputs, inputs of one group, *kernel], for {groups} "
            f"group(s) of the {channels} channels on axis {len(x) - 1 if stated.channels_last else 1} "
            f"of {format_shape(x)}",
        )
    padding: Any = stated.padding
    if not isinstance(padding, str):
        padding = tuple(
            (p, p) if isinstance(p, int) else tuple(p) for p in per_dimension(f"{where}.padding", padding, rank)
        )
    strides, dilations = (
        per_dimension(f"{where}.{key}", getattr(stated, key), rank) for key in ("strides", "dilations")
    )
    window = Window(strides, dilations, padding, groups, stated.channels_last)
    kernel = [size.low for size in weights[2:]]
    _check_padding(where, x, kernel, window)
    return window, _slide(x, weights[0], kernel, window)


def _check_padding(where: str, x: Shape, kernel: Sequence[int], window: Window) -> None:
    """Refuse padding that adds too many values to the smallest input. Padding by name adds up to the kernel's reach."""
    sizes = [size.low or 1 for size in x]
    padded = sizes.copy()
    for axis, (length, dilation) in enumerate(zip(kernel, window.dilations, strict=True)):
        added = (length - 1) * dilation if isinstance(window.padding, str) else sum(window.padding[axis])
        padded[axis + (1 if window.channels_last else 2)] += added
    if prod(padded) - prod(sizes) > MAX_PADDING_VALUES:
        raise Invalid(
            f"{where}.padding",
            f"it pads {format_shape(x)} to {padded}, which adds over the limit of {MAX_PADDING_VALUES:,} values",
        )


def max_pool(where: str, stated: schema.MaxPool, x: Shape) -> Shape:
    if len(x) < 3:
        raise Invalid(where, f"the input {format_shape(x)} needs a batch, channels and at least one more dimension")
    sizes, strides = pool_window(where, stated, len(x) - 2)
    window = Window(strides, (1,) * len(sizes), ((0, 0),) * len(sizes), channels_last=stated.channels_last)
    return _slide(x, x[-1 if stated.channels_last else 1], sizes, window)


def pool_window(where: str, stated: schema.MaxPool, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A pool's size and stride on each spatial axis."""
    strides = stated.size if stated.strides is None else stated.strides
    return per_dimension(f"{where}.size", stated.size, rank), per_dimension(f"{where}.strides", strides, rank)


def _slide(x: Shape, channels: Size, kernel: Sequence[int], window: Window) -> Shape:
    counts: list[int | None] = []
    for axis, size in enumerate(x[1:-1] if window.channels_last else x[2:]):
        reach = (kernel[axis] - 1) * window.dilations[axis]
        spare = 0 if isinstance(window.padding, str) else sum(window.padding[axis]) - reach
        counts.append(size.exact and max((size.exact + spare - 1) // window.strides[axis] + 1, 0))
    space = shape_of(*counts)
    return (x[0], *space, channels) if window.channels_last else (x[0], channels, *space)


def reshape(where: str, sizes: list[int], x: Shape) -> Shape:
    """The shape after a reshape to these sizes, where -1 stands for what is left over."""
    known = prod(size for size in sizes if size != -1)
    open_sizes = [size for size in x if size.exact is None]
    count = prod(size.exact or 1 for size in x)
    if sizes.count(-1) > 1 or not known or (not open_sizes and (count % known if -1 in sizes else count != known)):
        raise Invalid(f"{where}.shape", f"{format_shape(x)} cannot be reshaped to {sizes}")
    if not open_sizes:
        rest = shape_of(count // known)[0]
    else:
        rest = open_sizes[0] if count == known and len(open_sizes) == 1 else ANY
    return tuple(rest if size == -1 else Size(size, size) for size in sizes)


def transpose(where: str, permutation: list[int], x: Shape) -> Shape:
    if sorted(permutation) != list(range(len(x))):
        raise Invalid(f"{where}.permutation", f"{permutation} must list each axis of {format_shape(x)} once, from 0")
    return tuple(x[axis] for axis in permutation)
