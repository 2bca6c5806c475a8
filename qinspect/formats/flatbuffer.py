"""A FlatBuffers table whose every read is checked.

Generated readers check no offset, and importing LiteRT's loads the runtime and, on Windows, OpenVINO's telemetry.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from mmap import mmap
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from qinspect.errors import FileError
from qinspect_kernels.number_types import Array

_OFFSET = struct.Struct("<I").unpack_from
_SIGNED_OFFSET = struct.Struct("<i").unpack_from
_SHORT = struct.Struct("<H").unpack_from
_MAX_FIELDS = 32
_ELEMENTS_PER_BYTE = 16
_Item = TypeVar("_Item")


class Damaged(ValueError):
    """The file is not a well-formed model. The message says how."""


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn what reading a malformed FlatBuffer raises into a FileError."""
    try:
        yield
    except (Damaged, struct.error) as error:
        cause = error if isinstance(error, Damaged) else "an offset points past the end of the file"
        raise FileError(path, f"the model is truncated or damaged: {cause}") from error


def item(items: Sequence[_Item], index: int, what: str) -> _Item:
    """The item at an index that the file gives. Raises Damaged."""
    if not 0 <= index < len(items):
        raise Damaged(f"it uses {what} {index}, and there are {len(items)}")
    return items[index]


@dataclass
class Buffer:
    data: mmap | bytes
    budget: int
    """Elements that may still be decoded. Tables can share vectors, so a small file can describe a huge model."""

    @classmethod
    def of(cls, data: mmap | bytes) -> Buffer:
        return cls(data, _ELEMENTS_PER_BYTE * len(data))

    def root(self, start: int = 0) -> Table:
        """The root of the FlatBuffer that starts at this byte."""
        return Table(self, start + _OFFSET(self.data, start)[0])


class Table:
    """Fields are numbered as in the schema, from 0. A read outside the file raises Damaged or struct.error."""

    __slots__ = ("_buffer", "_data", "_fields", "_start")

    def __init__(self, buffer: Buffer, start: int) -> None:
        self._buffer = buffer
        self._data = buffer.data
        self._start = start
        layout = start - _SIGNED_OFFSET(buffer.data, start)[0]
        if layout < 0:
            raise Damaged("an offset points before the start of the file")
        count = min(max(_SHORT(buffer.data, layout)[0] // 2 - 2, 0), _MAX_FIELDS)
        self._fields = struct.unpack_from(f"<{count}H", buffer.data, layout + 4) + (0,) * (_MAX_FIELDS - count)

    def scalar(self, field: int, code: str, default: int = 0) -> Any:
        """A field's number. `code` is the struct module's, with its byte order."""
        offset = self._fields[field]
        return struct.unpack_from(code, self._data, self._start + offset)[0] if offset else default

    def table(self, field: int) -> Table | None:
        return Table(self._buffer, self._target(field)) if self._fields[field] else None

    def required(self, field: int) -> Table:
        if not self._fields[field]:
            raise Damaged("a table is missing")
        return Table(self._buffer, self._target(field))

    def place(self, field: int) -> tuple[int, int]:
        """Where a list of bytes starts in the file, and its length."""
        return self._vector(field, 1)

    def tables(self, field: int) -> list[Table]:
        start, count = self._vector(field, 4, cost=4)
        offsets = struct.unpack_from(f"<{count}I", self._data, start)
        return [Table(self._buffer, start + 4 * index + offset) for index, offset in enumerate(offsets)]

    def integers(self, field: int) -> tuple[int, ...]:
        start, count = self._vector(field, 4)
        return struct.unpack_from(f"<{count}i", self._data, start)

    def text(self, field: int) -> str:
        start, count = self._vector(field, 1)
        return self._data[start : start + count].decode(errors="replace")

    def array(self, field: int, dtype: type[np.generic]) -> Array:
        """A read-only view of the file."""
        start, count = self._vector(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, start)

    def _target(self, field: int) -> int:
        position = self._start + self._fields[field]
        return position + _OFFSET(self._data, position)[0]

    def _vector(self, field: int, item_size: int, cost: int = 1) -> tuple[int, int]:
        if not self._fields[field]:
            return 0, 0
        start = self._target(field)
        count = _OFFSET(self._data, start)[0]
        if start + 4 + count * item_size > len(self._data):
            raise Damaged("a list runs past the end of the file")
        self._buffer.budget -= count * cost
        if self._buffer.budget < 0:
            raise Damaged("it describes far more than a file of its size can hold")
        return start + 4, count
