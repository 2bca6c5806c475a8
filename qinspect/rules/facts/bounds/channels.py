"""Keeping track of an interval's channel axis, which is counted from the tensor's last dimension."""

from math import prod

import numpy as np

from qinspect.model.graph import Tensor, Window
from qinspect.model.intervals import Interval
from qinspect.model.sizes import Shape

MOST_CHANNELS = 1 << 16


def axis_of(interval: Interval) -> int:
    """The interval's channel axis, which is negative, or 0 if there is one interval for the whole tensor."""
    return -len(interval.shape)


def channel_axis_of(window: Window | None) -> int:
    """The channel axis of a convolution's input and output or, with no window, of a dense layer's."""
    return -1 if window is None or window.channels_last else -1 - len(window.strides)


def along(interval: Interval, axis: int) -> Interval:
    """The same channels, on another axis."""
    if prod(interval.shape) == 1:
        return interval.hull()
    shape = (-1, *(1,) * (-axis - 1))
    return Interval(interval.low.reshape(shape), interval.high.reshape(shape))


def by_channel(interval: Interval) -> Interval:
    """Bring bounds of any shape into the form that the analysis keeps."""
    shape = interval.shape
    if not shape:
        return interval
    varying = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    return along(interval, varying[0]) if len(varying) == 1 and 1 < prod(shape) <= MOST_CHANNELS else interval.hull()


def aligned(a: Interval, b: Interval) -> tuple[Interval, Interval]:
    """Both intervals, with the second's channels merged if they lie on another axis."""
    return (a, b.hull()) if a.shape and a.shape != b.shape else (a, b)


def size_on(tensor: Tensor | None, axis: int) -> int | None:
    return tensor.shape[axis].exact if tensor and tensor.shape and -axis <= len(tensor.shape) else None


def _values_after(shape: Shape, axis: int) -> int:
    """How many values lie between two neighbours on an axis, or 0 if that is unknown."""
    return prod(size.exact or 0 for size in shape[len(shape) + axis + 1 :])


def reshaped(x: Interval, before: Shape | None, after: Shape | None) -> Interval:
    """Follow the channels through a reshape that keeps their axis, or merges it with its neighbours."""
    if not x.shape or not before or not after or len(x.shape) > len(before):
        return x.hull()
    if before[axis_of(x) :] == after[axis_of(x) :] and all(size.exact for size in before[axis_of(x) :]):
        return x
    channels = x.shape[0]
    run = _values_after(before, axis_of(x))
    for axis in range(-len(after), 0):
        size = after[axis].exact or 0
        stride = _values_after(after, axis)
        if not (run and stride and 0 < size <= MOST_CHANNELS):
            continue
        step_stays_in_one_channel = run % stride == 0
        axis_spans_all_channels = size * stride % (channels * run) == 0
        if step_stays_in_one_channel and axis_spans_all_channels:
            index = np.arange(size) * stride // run % channels
            return along(Interval(x.low.ravel()[index], x.high.ravel()[index]), axis)
    return x.hull()
