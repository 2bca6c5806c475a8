"""Inner product and convolution, in benchdnn's ten configurations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qinspect_kernels.grids import Rounding
from qinspect_kernels.integer.accumulate import Padding, Staged
from qinspect_kernels.integer.configs import Config, config_named
from qinspect_kernels.integer.output_stage import ROUNDINGS, OutputStage
from qinspect_kernels.integer.packing import PackedWeights, pack
from qinspect_kernels.integer.transpose import to_channels_last
from qinspect_kernels.number_types import Array


def pack_weights(
    weights: ArrayLike, *, config: str = "u8s8s32s32", zero_point: ArrayLike = 0, groups: int = 1
) -> PackedWeights:
    """Lay out weights [outputs, inputs of one group, *kernel] once, for many calls."""
    types = config_named(config)
    weights = _as(weights, types.weights, "weights")
    if weights.ndim < 2:
        raise ValueError(f"weights of shape {list(weights.shape)} are not [outputs, inputs, ...]")
    zero_points = _per_output(
        _zero_point(zero_point, types.weights, "weights"), len(weights), "the weights' zero point"
    )
    return pack(weights, types.src, types.accumulator, zero_points, groups)


def inner_product(
    src: ArrayLike,
    weights: ArrayLike | PackedWeights,
    bias: ArrayLike | None = None,
    *,
    config: str = "u8s8s32s32",
    src_zero_point: int = 0,
    weights_zero_point: ArrayLike = 0,
    scales: ArrayLike | None = None,
    dst_zero_point: int = 0,
    rounding: Rounding = "half_even",
    saturate_pairs: bool = False,
) -> Array:
    """(src @ weights.T + bias) * scales for src [M, K] and weights [N, K], rounded and saturated to the config's dst.

    Bias, scales and the weights' zero point have one value or N. Accumulators wrap at 32 bits, as in hardware.
    `saturate_pairs` holds the sum of each adjacent pair of products to int16, as x86 without VNNI does.
    """
    types = config_named(config)
    weights = _packed(weights, config, weights_zero_point, None)
    src = _as(src, types.src, "src")
    if src.ndim < 1 or len(weights.shape) != 2:
        raise ValueError(f"src must be [M, K] and weights [N, K], not {list(src.shape)} and {list(weights.shape)}")
    output = _output(types, weights, bias, scales, dst_zero_point, rounding)
    return output.run(Staged(src, weights, int(_zero_point(src_zero_point, types.src, "src"))), saturate_pairs)


def convolution(
    src: ArrayLike,
    weights: ArrayLike | PackedWeights,
    bias: ArrayLike | None = None,
    *,
    config: str = "u8s8s32s32",
    strides: int | Sequence[int] = 1,
    dilations: int | Sequence[int] = 1,
    padding: int | Padding = 0,
    groups: int | None = None,
    channels_last: bool = False,
    src_zero_point: int = 0,
    weights_zero_point: ArrayLike = 0,
    scales: ArrayLike | None = None,
    dst_zero_point: int = 0,
    rounding: Rounding = "half_even",
    saturate_pairs: bool = False,
) -> Array:
    """`inner_product` over a sliding window, for src [batch, channels, *space] and weights [outputs, inputs, *kernel].

    With as many groups as channels it is depthwise. `padding` is one amount, a pair for each dimension, "same_upper"
    or "same_lower". With `channels_last`, src and the result are [batch, *space, channels].
    """
    types = config_named(config)
    weights = _packed(weights, config, weights_zero_point, groups)
    src = _as(src, types.src, "src")
    rank = len(weights.shape) - 2
    if src.ndim != rank + 2:
        raise ValueError(f"src {list(src.shape)} and weights {list(weights.shape)} must have the same rank")
    if isinstance(padding, int):
        padding = ((padding, padding),) * rank
    elif not isinstance(padding, str):
        padding = tuple((before, after) for before, after in np.broadcast_to(padding, (rank, 2)).tolist())
    output = _output(types, weights, bias, scales, dst_zero_point, rounding)
    staged = Staged(
        src if channels_last else to_channels_last(src),
        weights,
        int(_zero_point(src_zero_point, types.src, "src")),
        _per_dimension(strides, rank),
        _per_dimension(dilations, rank),
        padding,
    )
    out = output.run(staged, saturate_pairs)
    return out if channels_last else out.transpose(0, -1, *range(1, rank + 1))


def _per_dimension(values: int | Sequence[int], rank: int) -> tuple[int, ...]:
    return (values,) * rank if isinstance(values, int) else tuple(np.broadcast_to(values, rank).tolist())


def _packed(weights: Any, config: str, zero_point: Any, groups: int | None) -> PackedWeights:
    if not isinstance(weights, PackedWeights):
        groups = 1 if groups is None else groups
        return pack_weights(weights, config=config, zero_point=zero_point, groups=groups)
    if not _is_zero(zero_point) or groups not in (None, weights.groups):
        raise ValueError("packed weights take their zero point and groups from pack_weights")
    return weights


def _output(
    config: Config, weights: PackedWeights, bias: Any, scales: Any, zero_point: int, rounding: Rounding
) -> OutputStage:
    if rounding not in ROUNDINGS:
        raise ValueError(f"unknown rounding {rounding!r}; choose from {', '.join(ROUNDINGS)}")
    return OutputStage(
        config,
        None if bias is None else _per_output(bias, weights.shape[0], "bias"),
        None if scales is None else _per_output(scales, weights.shape[0], "scales"),
        int(_zero_point(zero_point, config.dst, "dst")),
        rounding,
    )


def _per_output(values: Any, outputs: int, name: str) -> Array:
    values = np.asarray(values)
    if values.size != 1 and (values.size != outputs or values.squeeze().ndim > 1):
        raise ValueError(f"{name} has shape {list(values.shape)}, but there are {outputs} outputs")
    return values.ravel()


def _is_zero(values: Any) -> bool:
    return not (values if isinstance(values, int) else np.count_nonzero(values))


def _zero_point(value: Any, dtype: np.dtype[Any], name: str) -> Any:
    if _is_zero(value):
        return 0
    if dtype == np.float32:
        raise ValueError(f"{name} is float32 in this config, and takes no zero point")
    return _as(value, dtype, f"the zero point of {name}")


def _as(values: Any, dtype: np.dtype[Any], name: str) -> Array:
    """The values in the config's type. Integers must all survive the cast."""
    values = np.asarray(values)
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
    if dtype != np.float32 and (cast != values).any():
        raise ValueError(f"{name} must fit {dtype} in this config, but holds {values[cast != values].flat[0]}")
    return cast
