"""Writes GGUF files: float arrays under a few keys, or one file's tensors under another's metadata."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from qinspect.files import mapped
from qinspect.formats.gguf.block_types import TYPE_SIZES
from qinspect.formats.gguf.header import ARRAY_TYPE, DEFAULT_ALIGNMENT, STRING_TYPE, Entry, Header, Parser
from qinspect_kernels.number_types import Array

_START = struct.Struct("<4sIQQ")
"""The letters GGUF, the version, and the counts of tensors and of keys."""
_VERSION = 3
_UINT32 = 4
_REMIXED = "qinspect.remixed"
_OF_ONE_BUILD = ("split.", "quantize.imatrix.", _REMIXED)
"""The keys that say how one file was made, and would be untrue of another."""
_COPIED_AT_ONCE = 1 << 24


def _typed(value: int | str | list[str]) -> bytes:
    if isinstance(value, list):
        return struct.pack("<IIQ", ARRAY_TYPE, STRING_TYPE, len(value)) + b"".join(map(_string, value))
    if isinstance(value, str):
        return struct.pack("<I", STRING_TYPE) + _string(value)
    return struct.pack("<II", _UINT32, value)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def stored_bytes(shape: Sequence[int], type_id: int) -> int:
    _, values, size = TYPE_SIZES[type_id]
    return prod(shape) // values * size


@dataclass(frozen=True)
class Envelope:
    """All of a file apart from its tensors."""

    records: tuple[bytes, ...]
    """Each key with its value, as stored."""
    alignment: int = DEFAULT_ALIGNMENT

    @staticmethod
    def with_keys(keys: Mapping[str, int | str | list[str]]) -> Envelope:
        return Envelope(tuple(_string(key) + _typed(value) for key, value in keys.items()))

    @staticmethod
    def for_remixing(header: Header) -> Envelope:
        """That file's metadata, byte for byte, without the keys on its parts and its importance matrix.

        One more key says that `general.file_type` no longer describes the tensors.
        """
        parser = Parser(header.path, mapped(header.path))
        _, _, count = parser.take(struct.Struct("<IQQ"))
        records = []
        for _ in range(count):
            start = parser.position
            key = parser.string()
            parser.value(parser.take(struct.Struct("<I"))[0], depth=0)
            if not key.startswith(_OF_ONE_BUILD):
                records.append(parser.data[start : parser.position])
        records.append(_string(_REMIXED) + _typed(1))
        return Envelope(tuple(records), header.metadata.get("general.alignment", DEFAULT_ALIGNMENT))

    def padded(self, size: int) -> int:
        return size + -size % self.alignment

    def head(self, entries: Sequence[Entry]) -> bytes:
        """What precedes the data of these tensors. Its length does not depend on their types."""
        parts = [_START.pack(b"GGUF", _VERSION, len(entries), len(self.records)), *self.records]
        offset = 0
        for name, shape, type_id, _ in entries:
            parts += [_string(name), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], type_id, offset)]
            offset += self.padded(stored_bytes(shape, type_id))
        head = b"".join(parts)
        return head.ljust(self.padded(len(head)), b"\0")

    def write_floats(self, path: Path, arrays: Mapping[str, Array]) -> None:
        entries = [Entry(name, array.shape, 0, 0) for name, array in arrays.items()]
        self._write(path, entries, ([np.asarray(array, "<f4").tobytes()] for array in arrays.values()))

    def write_around(self, path: Path, source: Header) -> None:
        """Write the tensors of `source` under this metadata."""
        with source.path.open("rb") as file:

            def pieces(entry: Entry) -> Iterable[bytes]:
                file.seek(entry.offset)
                for left in range(stored_bytes(entry.shape, entry.type_id), 0, -_COPIED_AT_ONCE):
                    yield file.read(min(left, _COPIED_AT_ONCE))

            self._write(path, source.entries, map(pieces, source.entries))

    def _write(self, path: Path, entries: Sequence[Entry], tensors: Iterable[Iterable[bytes]]) -> None:
        with path.open("wb") as file:
            file.write(self.head(entries))
            for pieces in tensors:
                file.writelines(pieces)
                file.write(bytes(-file.tell() % self.alignment))
