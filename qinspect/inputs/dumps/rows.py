"""Reads a few samples of a dumped array, and no more of it."""

from __future__ import annotations

from contextlib import ExitStack
from typing import IO
from zipfile import ZipExtFile

import numpy as np

from qinspect.inputs.arrays import StoredArray, reading
from qinspect_kernels.number_types import Array


class RowReader:
    """Reads one tensor's arrays, one after another. It keeps its place in a compressed array, which cannot seek."""

    def __init__(self) -> None:
        self._array: StoredArray | None = None
        self._file: IO[bytes] | None = None
        self._copy: Array | None = None
        self._opened = ExitStack()

    def read(self, array: StoredArray, rows: range, count: int, axis: int = 0) -> Array:
        """Some of the `count` equal parts that the array has along this axis, as flat values in C order."""
        is_scattered = bool(axis) or array.fortran_order
        if array is not self._array:
            self.close()
            self._array = array
        try:
            if is_scattered:
                return self._scattered(array, rows, count, axis)
            return self._contiguous(array, rows, count)
        except Exception:
            with reading(array.path):  # it opens the file once more, which costs as much as reading a small tensor
                raise

    def close(self) -> None:
        self._file = None
        self._copy = None
        self._opened.close()

    def __del__(self) -> None:
        self.close()

    def _contiguous(self, array: StoredArray, rows: range, count: int) -> Array:
        start = array.size * rows.start // count
        size = array.size * len(rows) // count
        file = self._file = self._file or self._opened.enter_context(array.open())
        file.seek(array.offset + start * array.dtype.itemsize)
        values = np.frombuffer(file.read(size * array.dtype.itemsize), array.dtype, size)
        if not isinstance(file, ZipExtFile):  # a model can have more tensors than a process can have open files
            self.close()
        return values

    def _scattered(self, array: StoredArray, rows: range, count: int, axis: int) -> Array:
        if self._copy is None:
            self._copy = self._opened.enter_context(array.mapped_copy())
        whole = self._copy
        length = array.shape[axis]
        if length % count:  # the array has no axis for its samples
            return np.array(whole.reshape(count, -1)[rows.start : rows.stop]).ravel()
        wanted = slice(length // count * rows.start, length // count * rows.stop)
        return np.array(whole[(*[slice(None)] * axis, wanted)], order="C").ravel()
