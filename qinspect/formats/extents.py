"""Arrays that stay in a checkpoint's file."""

import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.model.graph import Tensor
from qinspect.model.sizes import is_possible, shape_of
from qinspect_kernels.number_types import Array

MAX_TENSORS = 2_000_000
MAX_COLUMNS = 1 << 24
"""A whole row is decoded at once, so this limit bounds the memory that decoding takes."""
_MAP_FROM_BYTES = 1 << 16


@dataclass(frozen=True, eq=False, slots=True)
class Extent:
    """Where an array lies. It holds no open file, so it pickles and there can be any number of them."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def array(self) -> Array:
        """A read-only view of the array."""
        return _view(self)


@lru_cache(maxsize=24)
def _view(extent: Extent) -> Array:
    """The array, mapped or read. Only the latest stay mapped, which bounds open files and resident pages."""
    try:
        with extent.path.open("rb", buffering=0) as file:
            if extent.nbytes < _MAP_FROM_BYTES:
                file.seek(extent.offset)
                return np.frombuffer(file.read(extent.nbytes), extent.dtype).reshape(extent.shape)
            lead = extent.offset % mmap.ALLOCATIONGRANULARITY
            pages = mmap.mmap(file.fileno(), lead + extent.nbytes, access=mmap.ACCESS_READ, offset=extent.offset - lead)
            return np.frombuffer(pages, extent.dtype, offset=lead).reshape(extent.shape)
    except OSError as error:
        raise FileError(extent.path, error.strerror or str(error)) from error
    except ValueError as error:
        raise FileError(extent.path, "the file became shorter while it was being read") from error


def plain_tensor(name: str, extent: Extent) -> Tensor:
    """A weight that is not quantized."""
    return Tensor(name, name, shape_of(*extent.shape), _name_of(extent.dtype), role="weight", load=extent.array)


@cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time


def check_extents(extents: Mapping[str, Extent], file_size: int) -> None:
    """Raise FileError, naming the array, unless all these arrays fit in their file."""
    for name, extent in extents.items():
        _check(name, extent, file_size)
    if sum(extent.nbytes for extent in extents.values()) > file_size:
        raise FileError(extent.path, "the header is damaged: its tensors overlap")


def _check(name: str, extent: Extent, file_size: int) -> None:
    if not is_possible(extent.shape):
        raise FileError(extent.path, f"tensor {name!r} has the impossible shape {list(extent.shape)}")
    if (end := extent.offset + extent.nbytes) > file_size:
        raise FileError(
            extent.path,
            f"the file is cut short: tensor {name!r} ends at byte {end:,} of {file_size:,}; download it again",
        )
