"""The text files from which TensorRT takes its activations' symmetric int8 ranges, with a line for each tensor."""

from __future__ import annotations

import re
import struct
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.onnx.encodings.entries import SHOWN_CHARACTERS, Changes, Document, Entry, is_plain_int8
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_INT8 = NUMBER_TYPES["int8"]
_HEADER = re.compile(r"\s*TRT-\d+-\w+\s*")


def symmetric_int8(scale: Array | float, axis: int | None = None) -> Affine:
    scale = np.asarray(scale, np.float32)
    return Affine(_INT8, scale, np.zeros(scale.shape, np.int8), axis)


class _Lines(Document):
    producer = "tensorrt"
    line: ClassVar[re.Pattern[str]]
    """It matches a line without the space around it, and has the groups `name` and `value`."""
    example: ClassVar[str]

    def __init__(self, path: Path, text: str) -> None:
        super().__init__(path, text, self._entries(path, text))

    @abstractmethod
    def scale_of(self, value: str) -> float: ...

    @abstractmethod
    def value_of(self, scale: float) -> str: ...

    def _entries(self, path: Path, text: str) -> Iterator[Entry]:
        for number, line in enumerate(text.splitlines(), 1):
            if found := self.line.fullmatch(line.strip()):
                yield Entry(found["name"].rstrip(), symmetric_int8(self.scale_of(found["value"])))
            elif line.strip() and not _HEADER.fullmatch(line):
                shown = line[:SHOWN_CHARACTERS]
                raise FileError(path, f"line {number} is {shown!r}, and not an entry such as {self.example!r}")

    def edited(self, changes: Changes) -> str:
        return "".join(self._edited_line(line, changes) for line in self.text.splitlines(keepends=True))

    def _edited_line(self, line: str, changes: Changes) -> str:
        found = self.line.fullmatch(line.strip())
        if found is None or (name := found["name"].rstrip()) not in changes:
            return line
        quantizer = changes[name]
        if quantizer is None:
            return ""
        if not is_plain_int8(quantizer) or quantizer.zero_point.any():
            raise self.refusal(name, "a calibration cache holds only one symmetric int8 range for a tensor")
        before, _, after = line.rpartition(found["value"])
        return before + self.value_of(quantizer.scale.item()) + after


class TensorRtCache(_Lines):
    """TensorRT's own cache. After a header, each scale is the bits of a float32 in hexadecimal."""

    line = re.compile(r"(?P<name>.+):\s*(?P<value>[0-9a-fA-F]{7,8}|0)")
    """TensorRT writes no leading zeros. Fewer digits would be a scale under 1e-36, so that line was cut short."""
    example = "input: 3c010204"

    def scale_of(self, value: str) -> float:
        return float(struct.unpack(">f", bytes.fromhex(value.zfill(8)))[0])

    def value_of(self, scale: float) -> str:
        return struct.pack(">f", scale).hex()


class RangeTable(_Lines):
    """The `calibration.cache` that onnxruntime writes for its TensorRT provider, with the end of each range."""

    line = re.compile(r"(?P<name>.*[^:\s])\s(?P<value>-?(\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+|inf|nan))")
    example = "input 2.64"
    omits_operators = True

    def scale_of(self, value: str) -> float:
        return float(value) / _INT8.qmax

    def value_of(self, scale: float) -> str:
        return str(scale * _INT8.qmax)


def is_range_table(text: str) -> bool:
    return RangeTable.line.fullmatch(next(iter(text.splitlines()), "").strip()) is not None
