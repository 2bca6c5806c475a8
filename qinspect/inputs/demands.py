"""What a model's inputs demand of the data: a type, a shape and a number of samples at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.model.graph import Tensor
from qinspect.model.sizes import Shape, format_shape
from qinspect_kernels.unpack import dtype_named


def storage_type(origin: Path | str, tensor: Tensor) -> np.dtype[Any]:
    """The NumPy type of an input. Raises FileError unless it holds numbers, one to an element."""
    with suppress(TypeError):
        if np.can_cast(dtype := dtype_named(tensor.storage), np.float64, "same_kind"):
            return dtype
    raise FileError(origin, f"input {tensor.name!r} has type {tensor.storage}, which qinspect cannot feed")


def fixed_sample_shape(tensor: Tensor) -> tuple[int, ...] | None:
    """The input's shape without its batch axis, or None if any of that is open. A vector has no batch axis."""
    if tensor.shape is None:
        return None
    sizes = tuple(size.exact or 0 for size in tensor.shape[len(tensor.shape) > 1 :])
    return sizes if all(sizes) else None


def batched_inputs(inputs: Sequence[Tensor]) -> list[Tensor]:
    """The inputs whose first axis is the batch: the first of rank 2 or more, and those that start like it."""
    first = next((tensor.shape[0] for tensor in inputs if tensor.shape and len(tensor.shape) > 1), None)
    return [tensor for tensor in inputs if tensor.shape and tensor.shape[0] == first]


def batch_size(inputs: Sequence[Tensor]) -> int:
    return max([1] + [tensor.shape[0].low for tensor in batched_inputs(inputs) if tensor.shape])


def fits(shape: Sequence[int], sizes: Shape | None) -> bool:
    return sizes is None or (len(shape) == len(sizes) and all(n in size for n, size in zip(shape, sizes, strict=True)))


def wanted(inputs: Iterable[Tensor]) -> str:
    """The inputs as a message names them, each with its type and shape."""
    return ", ".join(f"{tensor.name!r} ({tensor.storage} {format_shape(tensor.shape)})" for tensor in inputs)
