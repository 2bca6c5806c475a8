"""Files of bare values, whose type and shape only the model's input can tell."""

from __future__ import annotations

import math
from pathlib import Path

from qinspect.errors import FileError
from qinspect.inputs.arrays import StoredArray, reading
from qinspect.inputs.demands import fixed_sample_shape, storage_type
from qinspect.model.graph import Tensor
from qinspect.model.sizes import format_shape

RAW_SUFFIXES = (".bin", ".raw")


def raw_sample_shape(path: Path, tensor: Tensor) -> tuple[int, ...]:
    """The shape of one sample in a raw file. Raises FileError unless the input fixes it."""
    sample = fixed_sample_shape(tensor)
    if sample is None or not tensor.storage:
        raise FileError(
            path,
            f"a raw file does not state its shape, and input {tensor.name!r} leaves it open: "
            f"{format_shape(tensor.shape)}; save the data as .npy",
        )
    return sample


def open_raw(path: Path, tensor: Tensor) -> StoredArray:
    """The file as little-endian samples of the input's type and shape."""
    shape = raw_sample_shape(path, tensor)
    dtype = storage_type(path, tensor)
    with reading(path):
        size = path.stat().st_size
        values = math.prod(shape)
    if size % (values * dtype.itemsize):
        raise FileError(
            path,
            f"it has {size:,} bytes, but one sample for input {tensor.name!r}, {dtype} {list(shape)}, "
            f"takes {values * dtype.itemsize:,}",
        )
    count = size // (values * dtype.itemsize)
    if tensor.holds_codes and size and size % (values * 4) == 0 and dtype.itemsize < 4:
        raise FileError(
            path,
            f"it could hold {count} samples of {dtype} codes or {size // (values * 4)} of float32 values for input "
            f"{tensor.name!r}; save the data as .npy, which states its type",
        )
    return StoredArray(path, lambda: path.open("rb"), 0, (count, *shape), dtype)
