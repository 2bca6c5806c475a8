"""A GGUF file's metadata and table of tensors.

gguf.GGUFReader builds an array for every token of the vocabulary, which takes seconds. This steps over them.
"""

import mmap
from dataclasses import dataclass
from pathlib import Path
from struct import Struct, error
from typing import Any, NamedTuple

from qinspect.errors import FileError
from qinspect.files import mapped
from qinspect.formats.extents import MAX_TENSORS
from qinspect.formats.value_texts import summary
from qinspect.model.sizes import MAX_RANK

_U32 = Struct("<I")
_U64 = Struct("<Q")
_SCALARS = {kind: Struct(f"<{code}") for kind, code in enumerate("BbHhIif?..Qqd") if code != "."}
STRING_TYPE, ARRAY_TYPE = 8, 9
_SHAPES = [Struct(f"<{rank}QIQ") for rank in range(MAX_RANK + 1)]
DEFAULT_ALIGNMENT = 32
"""Of the tensors' data, in a file without `general.alignment`."""
_MAX_ITEMS = 20_000_000
"""Of the metadata's keys and strings together."""
_MAX_NESTING = 8
_MOST_NUMBERS_KEPT = 256
"""Enough for a list with one number for each block."""


@dataclass(frozen=True)
class LongArray:
    """Stands for an array of strings, of arrays, or of many numbers."""

    length: int
    summary: str

    def __str__(self) -> str:
        return self.summary


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """In NumPy's order, which is the reverse of the file's."""
    type_id: int
    offset: int
    """From the start of the file."""


@dataclass(frozen=True)
class Header:
    path: Path
    size: int
    metadata: dict[str, Any]
    """An array is a tuple of numbers, or a LongArray."""
    entries: list[Entry]


def read_header(path: Path) -> Header:
    data = mapped(path)
    if data[:4] != b"GGUF":
        raise FileError(path, "not a GGUF file: it does not start with the bytes GGUF")
    try:
        return Parser(path, data).header()
    except (error, OverflowError):
        raise FileError(path, "the header is cut short or damaged; download the file again") from None


class Parser:
    def __init__(self, path: Path, data: mmap.mmap | bytes) -> None:
        self.path = path
        self.data = data
        self.position = 4
        self.items = 0

    def header(self) -> Header:
        version, tensor_count, key_count = self.take(Struct("<IQQ"))
        if version not in (2, 3):
            kind = "big-endian GGUF" if version in (2 << 24, 3 << 24) else f"GGUF version {version}"
            raise FileError(self.path, f"{kind} is not supported; versions 2 and 3, little-endian, are")
        if tensor_count > MAX_TENSORS:
            raise FileError(self.path, f"the header lists {tensor_count:,} tensors; the limit is {MAX_TENSORS:,}")
        metadata = {self.string(): self.value(self.take(_U32)[0], depth=0) for _ in self.items_up_to(key_count)}
        listed = [self.entry() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
            raise FileError(self.path, f"general.alignment is {alignment!r}, not a power of two")
        start = -(-self.position // alignment) * alignment
        entries = [Entry(name, shape, type_id, start + offset) for name, shape, type_id, offset in listed]
        return Header(self.path, len(self.data), metadata, entries)

    def take(self, layout: Struct) -> tuple[Any, ...]:
        values = layout.unpack_from(self.data, self.position)
        self.position += layout.size
        return values

    def string(self) -> str:
        (length,) = self.take(_U64)
        self.position += length
        if self.position > len(self.data) or length > 1 << 28:
            raise error
        return self.data[self.position - length : self.position].decode(errors="replace")

    def items_up_to(self, count: int) -> range:
        self.items += count
        if self.items > _MAX_ITEMS:
            raise FileError(self.path, f"the metadata lists {self.items:,} items; the limit is {_MAX_ITEMS:,}")
        return range(count)

    def value(self, kind: int, depth: int) -> Any:
        if kind in _SCALARS:
            return self.take(_SCALARS[kind])[0]
        if kind == STRING_TYPE:
            return self.string()
        if kind != ARRAY_TYPE or depth == _MAX_NESTING:
            raise error
        (kind,) = self.take(_U32)
        (count,) = self.take(_U64)
        start = self.position
        if kind in _SCALARS and count <= _MOST_NUMBERS_KEPT:
            return tuple(self.take(_SCALARS[kind])[0] for _ in self.items_up_to(count))
        if kind in _SCALARS:
            self.position += count * _SCALARS[kind].size
        elif kind == STRING_TYPE:
            data = self.data
            position = self.position
            length_at = _U64.unpack_from
            for _ in self.items_up_to(count):
                position += 8 + length_at(data, position)[0]
            self.position = position
        else:
            for _ in self.items_up_to(count):
                self.value(kind, depth + 1)
        if self.position > len(self.data):
            raise error
        return LongArray(count, summary(f"{count:,} items", memoryview(self.data)[start : self.position]))

    def entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name = self.string()
        (rank,) = self.take(_U32)
        if rank > MAX_RANK:
            raise FileError(self.path, f"tensor {name!r} has {rank:,} dimensions; the limit is {MAX_RANK}")
        fields = self.take(_SHAPES[rank])
        return name, fields[:rank][::-1] or (1,), fields[-2], fields[-1]
