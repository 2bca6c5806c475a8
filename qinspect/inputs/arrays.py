"""Array files. Opening one reads its header; values are read a row at a time, and nothing is unpickled."""

from __future__ import annotations

import math
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from qinspect.errors import FileError
from qinspect.files import refuse_lfs_pointer
from qinspect_kernels.number_types import Array

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pb")
_MOST_HEADER_BYTES = 2**16
"""NumPy refuses a header of far less."""
MAX_SAMPLE_BYTES = 4 << 30

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

# What zipfile and NumPy's header parser raise on damaged files.
_DAMAGE: tuple[type[Exception], ...] = (
    ValueError, EOFError, SyntaxError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Report the failures of reading a file as FileError."""
    damage = (*_DAMAGE, *errors)
    try:
        if not path.is_dir():
            refuse_lfs_pointer(path)
        yield
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except damage as error:
        raise FileError(path, f"it is damaged, or is not a {path.suffix} file: {error}") from error


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array that stays in its file."""

    path: Path
    open: Opener
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __iter__(self) -> Iterator[Array]:
        if self.fortran_order:
            with reading(self.path), self.mapped_copy() as whole:
                yield from map(np.array, whole)
            return
        with reading(self.path), self.open() as file:
            file.seek(self.offset)
            yield from (self._read(file, self.shape[1:]) for _ in range(self.shape[0]))

    @contextmanager
    def mapped_copy(self) -> Iterator[Array]:
        """The array mapped from a temporary copy, for values that lie scattered. A zip's member cannot be mapped."""
        with TemporaryFile() as copy:
            with self.open() as file:
                file.seek(self.offset)
                shutil.copyfileobj(file, copy)
            copy.flush()
            yield np.memmap(copy, self.dtype, "r", shape=self.shape, order="F" if self.fortran_order else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with reading(self.path), self.open() as file:
            file.seek(self.offset)
            return self._read(file, self.shape[::-1]).T if self.fortran_order else self._read(file, self.shape)

    def _read(self, file: IO[bytes], shape: tuple[int, ...]) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        if size > MAX_SAMPLE_BYTES:
            raise FileError(self.path, f"one sample of shape {list(shape)} is over the limit of 4 GiB")
        return np.frombuffer(file.read(size), self.dtype).reshape(shape)


Data = Array | StoredArray


def open_arrays(path: Path) -> dict[str, Data]:
    """A file's arrays by name. The only array of a .npy file has the name ""."""
    with reading(path):
        match path.suffix.lower():
            case ".npy":
                return {"": npy_file(path)}
            case ".npz":
                with zipfile.ZipFile(path) as archive:
                    members = archive_arrays(path, archive)
                return {name: replace(each, open=partial(_member, path, name)) for name, each in members.items()}
            case ".safetensors":
                return dict(safetensors_arrays(path))
        return _tensor_proto(path)


def archive_arrays(path: Path, archive: zipfile.ZipFile) -> dict[str, StoredArray]:
    """An .npz file's arrays by name. They can be read while the archive is open."""
    return {
        member.filename.removesuffix(".npy"): npy_array(path, partial(archive.open, member), member.file_size)
        for member in archive.infolist()
        if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/")
    }


@contextmanager
def _member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        yield file


def npy_file(path: Path) -> StoredArray:
    return npy_array(path, lambda: path.open("rb"), path.stat().st_size)


def npy_array(path: Path, opener: Opener, size: int) -> StoredArray:
    """The array in the `size` bytes of .npy data that `opener` gives."""
    with opener() as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        length = file.read(2 if is_first_version else 4)
        header = length + file.read(min(int.from_bytes(length, "little"), _MOST_HEADER_BYTES))
        shape, fortran_order, dtype = _parsed_header(header, is_first_version)
        offset = file.tell()
    needed = offset + math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and (size < needed or min(shape, default=0) < 0):
        raise FileError(path, f"it is cut short: {dtype} {list(shape)} needs {needed:,} bytes, and there are {size:,}")
    return StoredArray(path, opener, offset, shape, dtype, fortran_order)


@lru_cache(1024)
def _parsed_header(header: bytes, is_first_version: bool) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """A folder of samples repeats the same few headers, and parsing one takes longer than reading a small array."""
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(BytesIO(header))


def safetensors_arrays(path: Path) -> dict[str, StoredArray]:
    from qinspect.formats.extents import Extent
    from qinspect.formats.safetensors.files import read_header

    extents: dict[str, Extent] = {}
    unknown_types: dict[str, str] = {}
    read_header(path, extents, unknown_types)
    for name, code in unknown_types.items():
        raise FileError(path, f"{name!r} has type {code}; save it as float32, or in the model's own type")
    return {
        name: StoredArray(path, lambda: path.open("rb"), each.offset, each.shape, each.dtype)
        for name, each in extents.items()
    }


def _tensor_proto(path: Path) -> dict[str, Data]:
    from google.protobuf.message import DecodeError
    from onnx import TensorProto, numpy_helper

    with reading(path, DecodeError, TypeError, KeyError):
        tensor = TensorProto.FromString(path.read_bytes())
        if tensor.data_location == TensorProto.EXTERNAL:
            raise FileError(path, "its values are in another file; save the tensor with its values")
        return {str(tensor.name): numpy_helper.to_array(tensor)}
