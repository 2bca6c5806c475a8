"""Rounds a network's activations as a server does, with stored or dynamic scales. Our kernels do the rounding."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface

from qinspect.engines.language.weights import Matrix, Rounding
from qinspect.formats.safetensors.activations import Activations, StoredScale
from qinspect.formats.safetensors.modules import InputRounding
from qinspect.formats.safetensors.names import split_name
from qinspect.model.place import place_in_name
from qinspect_kernels import formulas, quantizers
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_ROUNDING_THE_CACHE = "qinspect_{}"
"""The name under which Transformers knows one of its own kinds of attention, with the rounding in front."""
_BLOCK_SCALES = AffineGrid(np.ones((), np.float32), np.zeros((), np.float32), NUMBER_TYPES["float8_e4m3fn"])
_LEAST_BLOCK_SCALE = 2.0**-9
"""Float8's smallest step, which a block of zeros gets."""
_NEXT_POWER_FROM = 1.75
"""compressed-tensors rounds a block's peak up to the next power of two from this mantissa on, and else down."""


@dataclass(eq=False)
class Rounder:
    """One stored scale, at its place in the network."""

    stored: StoredScale
    site: str
    """It is the same for all the experts of one projection."""
    expert: int | None = None
    """Which of the stored entries applies, where each expert has one."""
    observer: Callable[[Rounder, Array, AffineGrid], object] | None = None
    """Sees the values before they are rounded, as [rows, channels]."""

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """A layer's input, or keys or values as [chunks, heads, tokens, channels of a head], rounded."""
        is_cache = self.stored.kind != "input"
        by_token = x.detach().transpose(1, 2) if is_cache else x.detach()
        values = (by_token.flatten(2) if is_cache else by_token).flatten(0, -2).contiguous().numpy()
        grid = self._grid(values)
        if self.observer is not None:
            self.observer(self, values, grid)
        rounded = torch.from_numpy(quantizers.apply(values, grid)).reshape(by_token.shape)
        return _straight_through(x, rounded.transpose(1, 2) if is_cache else rounded)

    @np.errstate(all="ignore")
    def _grid(self, values: Array) -> AffineGrid:
        dtype = NUMBER_TYPES[self.stored.rounding.dtype]
        entries = slice(None) if self.expert is None else [self.expert]
        scale = self.stored.scale[entries]
        zero_point = self.stored.zero_point[entries]
        if size := self.stored.rounding.block:  # NVFP4: each block's scale is a float8, over the stored global scale
            peaks = np.abs(values).reshape(len(values), -1, size).max(2)
            scales = formulas.outputs_of(scale * (peaks / np.float32(dtype.qmax)), _BLOCK_SCALES)
            scales = np.maximum(scales, np.float32(_LEAST_BLOCK_SCALE)) / scale
            return AffineGrid(scales, np.zeros_like(scales), dtype, block=(1, size))
        if scale.size == 1:
            return AffineGrid(scale.reshape(()), zero_point.reshape(()), dtype)
        head_size = values.shape[1] // scale.size
        return AffineGrid(scale.repeat(head_size)[None], zero_point.repeat(head_size)[None], dtype)


def _straight_through(x: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """The rounded values, with the gradient of `x`."""
    return x + (rounded - x.detach()) if x.requires_grad else rounded


def _round_dynamically(rounding: InputRounding, x: torch.Tensor) -> torch.Tensor:
    """A layer's input, rounded with scales that fit its own range."""
    values = x.detach().reshape(1, -1) if rounding.is_per_tensor else x.detach().flatten(0, -2)
    rows = values.contiguous().numpy()
    rounded = quantizers.apply(rows, _dynamic_grid(rounding, rows))
    return _straight_through(x, torch.from_numpy(rounded).reshape(x.shape))


@np.errstate(all="ignore")
def _dynamic_grid(rounding: InputRounding, rows: Array) -> AffineGrid:
    """The grid that just holds each row, or each block of one. Power-of-two scales follow compressed-tensors."""
    dtype = NUMBER_TYPES[rounding.dtype]
    size = min(rounding.block or rows.shape[1], rows.shape[1])
    starts = np.arange(0, rows.shape[1], size)
    low = np.minimum.reduceat(rows, starts, axis=1).clip(max=0)
    high = np.maximum.reduceat(rows, starts, axis=1).clip(min=0)
    peak = np.maximum(high, -low).clip(max=rounding.highest_peak or np.inf)
    if rounding.is_power_of_two:
        exponent = np.floor(np.log2(peak / _NEXT_POWER_FROM)) + 1
        scale = np.exp2(exponent - math.floor(math.log2(dtype.qmax)))
    elif rounding.is_symmetric:
        scale = peak / dtype.qmax
    else:
        scale = (high - low) / (dtype.qmax - dtype.qmin)
    scale = np.maximum(scale, np.finfo(np.float32).tiny)
    zero_point = np.zeros_like(scale) if rounding.is_symmetric else np.rint(dtype.qmin - low / scale)
    return AffineGrid(scale, zero_point, dtype, block=(1, size))


def _round_after_scaling(rounding: Rounding, factors: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """A layer's input, rounded with its channels scaled. The factors are taken out again, as the weight has them."""
    return rounding(x * factors) / factors


def install(model: Any, blocks: torch.nn.ModuleList, matrices: list[Matrix], activations: Activations) -> list[Rounder]:
    """Put each rounding where it applies, and return those with stored scales that text goes through."""
    scales = activations.scales
    inputs = {scale.module: scale for scale in scales if scale.kind == "input"}
    rounders = []
    for matrix in matrices:
        parameter, expert = matrix.key
        layer = split_name(matrix.parts[0].tensor.name)[0]
        if dynamic := activations.dynamic_inputs.get(layer):
            matrix.round_input = partial(_round_dynamically, dynamic)
        elif stored := inputs.get(layer):
            matrix.round_input = Rounder(stored, parameter, expert if stored.scale.size > 1 else None)
            rounders.append(matrix.round_input)
        if matrix.round_input is not None and layer in activations.input_factors:
            factors = torch.from_numpy(activations.input_factors[layer])
            matrix.round_input = partial(_round_after_scaling, matrix.round_input, factors)
    attentions = {matrix.parts[0].tensor.name.rsplit(".", 2)[0] for matrix in matrices}
    for stored in scales:
        place = place_in_name(stored.name)
        if stored.kind != "input" and stored.module in attentions and place is not None:
            rounders.append(Rounder(stored, f"{stored.name} {stored.kind}"))
            for module in blocks[place.block].modules():
                setattr(module, f"round_{stored.kind}", rounders[-1])
    if any(rounder.stored.kind != "input" for rounder in rounders):
        config = model.config.get_text_config()
        config._attn_implementation = _register_attention(config._attn_implementation)
    return rounders


def _register_attention(kind: str) -> str:
    name = _ROUNDING_THE_CACHE.format(kind)
    AttentionInterface.register(name, partial(_attend, kind))
    AttentionMaskInterface.register(name, AttentionMaskInterface()[kind])
    return name


def _attend(kind: str, module: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """Attention on keys and values as they come back from the cache, which is after RoPE."""
    key = getattr(module, "round_keys", torch.clone)(key)
    value = getattr(module, "round_values", torch.clone)(value)
    own: Any = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    return AttentionInterface().get_interface(kind, own)(module, query, key, value, *args, **kwargs)
