"""The inputs of a decoder's first step that follow from its tokens: the mask, the positions and an empty cache."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.demands import storage_type, wanted
from qinspect.inputs.roles import role_of, token_input
from qinspect.model.graph import Tensor
from qinspect_kernels.number_types import Array

_FILLED = {
    "mask": "ones",
    "segments": "zeros",
    "positions": "counted from 0",
    "cache": "empty",
    "cache_switch": "false",
    "beams": "each row's own",
}


def can_fill(inputs: Sequence[Tensor], given: Collection[Tensor]) -> bool:
    """Whether the model is a decoder, its tokens are given without a cache, and all else follows from them."""
    tokens = token_input(inputs)
    return (
        tokens is not None
        and tokens in given
        and any(role_of(tensor) in ("cache", "positions") for tensor in inputs)
        and not any(role_of(tensor) == "cache" for tensor in given)
        and all(tensor in given or role_of(tensor) in _FILLED for tensor in inputs)
    )


def describe_filling(missing: Sequence[Tensor]) -> str:
    names = {"the cache" if role_of(each) == "cache" else each.name: _FILLED[role_of(each) or ""] for each in missing}
    return "filled in for a first step: " + ", ".join(f"{name} ({value})" for name, value in names.items())


def fill(origin: Path | str, inputs: Sequence[Tensor], given: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """The values of the inputs that are not given. `can_fill` must hold."""
    token_tensor = token_input(inputs)
    assert token_tensor is not None
    tokens = np.atleast_2d(given[token_tensor])
    masks = [array for tensor, array in given.items() if role_of(tensor) == "mask" and array.shape == tokens.shape]
    mask = masks[0] != 0 if masks else np.ones(tokens.shape, bool)
    return {
        tensor: _value_of(origin, tensor, mask).astype(
            np.float32 if tensor.holds_codes else storage_type(origin, tensor)
        )
        for tensor in inputs
        if tensor not in given
    }


def _value_of(origin: Path | str, tensor: Tensor, mask: Array) -> Array:
    rank = len(tensor.shape) if tensor.shape is not None else mask.ndim
    match role_of(tensor), rank:
        case "cache", _:
            return np.zeros(_empty_cache_shape(origin, tensor, len(mask)))
        case "cache_switch", _:
            return np.zeros((1,) * rank)
        case "beams", 1:
            return np.arange(len(mask))
        case "positions", 1:
            return np.arange(mask.shape[1])
        case "positions", 2:
            return np.maximum(mask.cumsum(1) - 1, 0)  # padding takes up no position
        case "segments", 2:
            return np.zeros(mask.shape)
        case "mask", 2:
            return mask
    raise FileError(origin, f"{wanted([tensor])} does not follow from the tokens; give it in a .npz beside them")


def _empty_cache_shape(origin: Path | str, tensor: Tensor, rows: int) -> list[int]:
    """The cache's shape with no past. Its last open axis is the past, and one before that is the batch."""
    sizes = tensor.shape or ()
    open_axes = [axis for axis, size in enumerate(sizes) if size.exact is None]
    if not 1 <= len(open_axes) <= 2 or open_axes == [0] or 0 not in sizes[open_axes[-1]]:
        raise FileError(
            origin,
            f"the shape of the cache {wanted([tensor])} does not show how to leave it empty; "
            "give every input in a .npz",
        )
    shape = [rows if size.exact is None else size.exact for size in sizes]
    shape[open_axes[-1]] = 0
    if len(open_axes) == 1 and len(sizes) == 4:
        shape[0] = rows  # a fixed batch is put together from single samples
    return shape
