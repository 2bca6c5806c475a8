"""What each operator computes on real values, in NumPy. Reductions keep no particular shape."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import erf, pi, sqrt

import numpy as np

from qinspect_kernels.number_types import Array

Axes = tuple[int, ...]

_GELU_CUBIC = 0.044715  # Hendrycks and Gimpel's approximation of GELU by tanh


def _log_softmax(x: Array, axes: Axes, beta: float = 1.0) -> Array:
    centred = beta * x - (beta * x).max(axes, keepdims=True)
    return centred - np.log(np.exp(centred).sum(axes, keepdims=True))


def _flat_softmax(x: Array, axes: Axes) -> Array:
    """ONNX's softmax before opset 13, which runs over one axis and all after it."""
    return np.exp(_log_softmax(x, tuple(range(axes[0] % x.ndim, x.ndim))))


def _leaky_relu(x: Array, alpha: Array | float) -> Array:
    return np.where(x < 0, alpha * x, x)


def _gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return x / 2 * (1 + np.tanh(sqrt(2 / pi) * (x + _GELU_CUBIC * x**3)))
    return x / 2 * (1 + np.vectorize(erf, [np.float32])(x / sqrt(2)))


def _matmul(a: Array, b: Array, bias: Array | None = None, *, axes: Axes, transposed: Axes, alpha: float = 1) -> Array:
    """alpha * (a @ b) + bias. `transposed` has the positions of the operands whose two `axes` are swapped first."""
    a, b = (x.swapaxes(*axes) if position in transposed else x for position, x in enumerate((a, b)))
    return alpha * (a @ b) + (0 if bias is None else bias)


def _resampled(x: Array, axis: int, sources: Array, weights: Array) -> Array:
    """Weighted sums along one axis. `sources` and `weights` are [outputs, taps]."""
    taps = np.moveaxis(x, axis, 0)[sources.clip(0, x.shape[axis] - 1)]
    return np.moveaxis(np.einsum("ot,ot...->o...", weights.astype(np.float32), taps), 0, axis)


def _padding_before(padding: Sequence[int] | str, index: int, size: int, kernel: int, stride: int) -> int:
    """How many values are padded before one spatial axis.

    `padding` is "same_upper", "same_lower", or the amount before each spatial axis.
    """
    if not isinstance(padding, str):
        return padding[index]
    total = max((size - 1) // stride * stride + kernel - size, 0)
    return (total + (padding == "same_lower")) // 2


def _average_pool(
    x: Array, shape: Axes, axes: Axes, kernel: Axes, strides: Axes, padding: Axes | str, counts_padding: bool = False
) -> Array:
    for index, axis in enumerate(axes):
        before = _padding_before(padding, index, x.shape[axis], kernel[index], strides[index])
        sources = np.arange(shape[axis])[:, None] * strides[index] - before + np.arange(kernel[index])
        inside = (sources >= 0) & (sources < x.shape[axis])
        x = _resampled(x, axis, sources, inside / (kernel[index] if counts_padding else inside.sum(1, keepdims=True)))
    return x


def _resize_linear(x: Array, shape: Axes, axes: Axes, align_corners: bool, half_pixel: bool) -> Array:
    for axis in axes:
        corners = align_corners and shape[axis] > 1
        ratio = (x.shape[axis] - corners) / (shape[axis] - corners)
        places = (np.arange(shape[axis])[:, None] + half_pixel / 2) * ratio - half_pixel / 2
        sources = np.floor(places).astype(int) + np.arange(2)
        x = _resampled(x, axis, sources, 1 - np.abs(places - sources))
    return x


def _transposed_conv(
    x: Array, filters: Array, bias: Array | None = None, *, shape: Axes, strides: Axes, padding: Axes | str
) -> Array:
    """A transposed convolution. The channels are last, and `filters` is [outputs, *kernel, inputs]."""
    kernel = filters.shape[1:-1]
    room = [size * stride + taps for size, stride, taps in zip(x.shape[1:-1], strides, kernel, strict=True)]
    sums = np.zeros((len(x), *np.maximum(room, np.add(shape[1:-1], kernel)), len(filters)), np.float32)
    for tap in np.ndindex(kernel):
        places = [slice(at, at + n * step, step) for at, n, step in zip(tap, x.shape[1:-1], strides, strict=True)]
        sums[:, *places] += np.tensordot(x, filters[:, *tap], (-1, -1))
    starts = [_padding_before(padding, i, shape[1 + i], kernel[i], strides[i]) for i in range(len(kernel))]
    kept = [slice(start, start + size) for start, size in zip(starts, shape[1:-1], strict=True)]
    return sums[:, *kept] + (0 if bias is None else bias)


def _cumulative_sum(x: Array, axes: Axes, exclusive: bool, reverse: bool) -> Array:
    flipped = axes if reverse else ()
    return np.flip(np.flip(x, flipped).cumsum(axes[0]), flipped) - exclusive * x


def _global_average(x: Array, channels_last: bool) -> Array:
    return x.mean(tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim)))


UNARY: dict[str, Callable[..., Array]] = {
    "clamp": np.asarray,  # the layer's clamp is applied after any formula
    "abs": np.abs,
    "neg": np.negative,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "gelu": _gelu,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": _leaky_relu,
}
"""Each result depends on one value alone, so a table of every code can stand for the function."""

SIZED: dict[str, Callable[..., Array]] = {
    "average_pool": _average_pool,
    "resize_linear": _resize_linear,
    "transposed_conv": _transposed_conv,
}
"""These are also given the `shape` of the runtime's output."""

FORMULAS: dict[str, Callable[..., Array]] = {
    **UNARY,
    **SIZED,
    "add": lambda *terms: reduce(np.add, terms),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "squared_difference": lambda a, b: np.square(a - b),
    "prelu": _leaky_relu,
    "softmax": lambda x, **settings: np.exp(_log_softmax(x, **settings)),
    "flat_softmax": _flat_softmax,
    "log_softmax": _log_softmax,
    "l2_normalize": lambda x, axes: x / np.sqrt(np.square(x).sum(axes, keepdims=True)),
    "mean": lambda x, axes: x.mean(axes),
    "sum": lambda x, axes: x.sum(axes),
    "product": lambda x, axes: x.prod(axes),
    "cumulative_sum": _cumulative_sum,
    "global_average": _global_average,
    "concat": lambda *parts, axes: np.concatenate(parts, axes[0]),
    "matmul": _matmul,
}
