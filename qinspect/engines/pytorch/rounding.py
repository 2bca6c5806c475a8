"""Computes the quantizing operators as torch and torchao do, whose libraries then need not be loaded."""

from __future__ import annotations

from typing import Any

import torch

from qinspect.formats.pytorch.quantizing import Choice, Rounding


def _in_blocks(x: torch.Tensor, block: list[int | None]) -> torch.Tensor:
    """The tensor with each axis split in two: the blocks, and the values in one."""
    lengths = [min(length or size, size) for length, size in zip(block, x.shape, strict=True)]
    return x.reshape([part for size, length in zip(x.shape, lengths, strict=True) for part in (size // length, length)])


def _lined_up(parameter: Any, blocks: torch.Tensor) -> Any:
    if not isinstance(parameter, torch.Tensor):
        return parameter or 0
    if parameter.numel() <= 1:
        return parameter.item() if parameter.numel() else 0
    return parameter.reshape([1 if axis % 2 else size for axis, size in enumerate(blocks.shape)])


def quantize(rounding: Rounding, x: torch.Tensor, scale: Any, zero_point: Any) -> torch.Tensor:
    """The codes. Torch multiplies by the scale's inverse, which rounds a few values otherwise than dividing does."""
    blocks = _in_blocks(x if rounding.layout == "affine" else x.float(), rounding.block(x.ndim))
    scale = _lined_up(scale, blocks)
    steps = blocks * (1.0 / scale if isinstance(scale, torch.Tensor) or scale else torch.inf)
    zero_point = _lined_up(zero_point, blocks)
    if rounding.layout in ("token", "channel_group"):
        steps.add_(zero_point).round_()
    else:
        steps.round_().add_(zero_point)
    return steps.clamp_(rounding.qmin, rounding.qmax).to(getattr(torch, rounding.storage)).reshape(x.shape)


def dequantize(
    rounding: Rounding, codes: torch.Tensor, scale: Any, zero_point: Any, dtype: torch.dtype
) -> torch.Tensor:
    blocks = _in_blocks(codes.to(dtype, copy=True), rounding.block(codes.ndim))
    return blocks.sub_(_lined_up(zero_point, blocks)).mul_(_lined_up(scale, blocks)).reshape(codes.shape)


def choose(choice: Choice, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and the zero point of each block, for its range widened to hold 0."""
    blocks = _in_blocks(x.float(), choice.block(x.ndim))
    within = list(range(1, blocks.ndim, 2))
    low = blocks.amin(within).clamp(max=0)
    high = blocks.amax(within).clamp(min=0)
    steps = float(choice.qmax - choice.qmin)
    if choice.symmetric:
        scale = (torch.maximum(-low, high) / (steps / 2)).clamp(min=choice.least_scale)
        return scale, torch.full_like(scale, (choice.qmin + choice.qmax + 1) // 2)
    scale = ((high - low) / steps).clamp(min=choice.least_scale)
    return scale, (choice.qmin - (low / scale).round()).clamp(choice.qmin, choice.qmax)
