"""The values of one run, and their way between NumPy and torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from qinspect.formats.pytorch.program import Option, Value
from qinspect_kernels.number_types import Array

_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 3: torch.channels_last_3d}
"""By the MemoryFormat of torch/_export/serde/schema.py."""


def to_torch(array: Array) -> torch.Tensor:
    """A copy. It goes by its bytes, since torch takes no bfloat16 or float8 from NumPy."""
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    return torch.from_numpy(array.flatten().view(np.uint8)).view(dtype).reshape(array.shape)


def to_numpy(tensor: torch.Tensor) -> Array:
    is_narrow_float = tensor.is_floating_point() and tensor.dtype.itemsize < 4
    return (tensor.float() if is_narrow_float else tensor).contiguous().numpy()


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class RunValues:
    """Values by name. Some outlast the run, so an operator that would change one of those gets a copy to change."""

    def __init__(self, lasting: Mapping[str, torch.Tensor]) -> None:
        self.by_name: dict[str, Any] = dict(lasting)
        self._lasting = {_address(tensor): tensor for tensor in lasting.values()}
        """By address. Holding a tensor keeps its address from being given to another."""

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor, whose values now stay as they are."""
        self._lasting[_address(tensor)] = tensor
        return tensor

    def prepare_to_change(self, name: str) -> None:
        """If the value shares its memory with one that lasts, move it and all its views to a copy of that memory."""
        address = _address(self.by_name[name])
        if address not in self._lasting:
            return
        copy = self.by_name[name].untyped_storage().clone()
        for other, view in self.by_name.items():
            if isinstance(view, torch.Tensor) and _address(view) == address:
                self.by_name[other] = view.new_empty(0).set_(copy, view.storage_offset(), view.shape, view.stride())

    def argument(self, given: Any) -> Any:
        """A node's argument, as torch takes it. Everything runs on the CPU."""
        match given:
            case Value(name):
                return self.by_name[name]
            case list():
                return [self.argument(each) for each in given]
            case Option("scalar_type", storage):
                return getattr(torch, storage)
            case Option("memory_format", number):
                return _MEMORY_FORMATS.get(number, torch.preserve_format)
            case Option("layout"):
                return torch.strided
            case Option("device"):
                return torch.device("cpu")
        return given
