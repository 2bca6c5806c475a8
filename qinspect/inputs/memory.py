"""Data that a program passes: arrays, nested lists, and torch's tensors, which are known by their methods."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError, missing_extra
from qinspect.files import refuse_lfs_pointer
from qinspect_kernels.number_types import Array

TORCH_SUFFIXES = (".pt", ".pth")

_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


def is_array(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], list | tuple | Number) and _is_nested_numbers(source[0])
    return hasattr(source, "__array__") or isinstance(source, Number)


def _is_nested_numbers(item: Any) -> bool:
    return isinstance(item, Number) or (isinstance(item, list | tuple) and bool(item) and _is_nested_numbers(item[0]))


def as_array(origin: Path | str, value: Any) -> Array | None:
    """The data as one array, or None for a list of arrays whose shapes differ."""
    try:
        return np.asarray(_without_torch(value))
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(value, list | tuple) and isinstance(error, ValueError):
            return None
        raise FileError(origin, f"cannot turn a {type(value).__name__} into an array: {error}") from error


def _without_torch(value: Any) -> Any:
    """A tensor's real values, whatever its device, type and gradient. Anything else is returned as it is."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return [_without_torch(item) for item in value]
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and str(tensor.dtype) not in _NUMPY_FLOATS:
        tensor = tensor.float()
    return tensor.numpy()


def load_tensors(path: Path) -> Any:
    """The tensor, or the lists and dicts of them, that `torch.save` wrote. Only torch's safe loader reads the file."""
    refuse_lfs_pointer(path)
    try:
        import torch
    except ImportError:
        raise missing_extra(path, "reading torch's tensors", "torch") from None
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # its unpickler raises whatever the damage leads to
        cause = (
            "torch's safe loader refuses it: it is damaged, or holds more than tensors in lists and dicts. "
            "Save only those, and a tokenizer's result as dict(result)"
        )
        raise FileError(path, cause) from error
    _check_only_data(path, loaded, depth=0)
    return loaded


def _check_only_data(path: Path, item: Any, depth: int) -> None:
    """Raises FileError for anything but arrays and mappings in lists, since a string would be taken for a path."""
    if isinstance(item, list | tuple) and depth < 8:
        for each in item:
            _check_only_data(path, each, depth + 1)
    elif not (isinstance(item, Mapping | Number) or hasattr(item, "detach")):
        raise FileError(path, f"it holds a {type(item).__name__} where a tensor should be")
