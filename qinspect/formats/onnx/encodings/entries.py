"""What every kind of encodings file is parsed into."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from qinspect.errors import FileError
from qinspect.model.quantizers import Affine, same_quantizer

CODE_TYPES = (
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16)),
    *("int32", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)
"""Those of ONNX's DequantizeLinear that onnxruntime runs."""
SHOWN_CHARACTERS = 60
"""Of a line that an error quotes."""

Producer = Literal["tensorrt", "onnxruntime", "qnn"]
"""Each is also the name of the target that its files are meant for."""
Changes = Mapping[str, Affine | None]
"""By entry name, its new quantizer. None leaves the tensor in float."""


@dataclass(frozen=True)
class Entry:
    """The parameters that a file gives for one name."""

    name: str
    quantizer: Affine | None = None
    """None if the tensor stays in float, or if the entry is unread or invalid.

    Where the file states no axis, the quantizer has none, and its parameters are flat with the output channel first.
    """
    is_weight: bool = False
    unread: str = ""
    """Why qinspect cannot apply the entry."""
    invalid: str = ""
    """Why nothing can."""


class Document(ABC):
    """A parsed file, which can give its text again with some entries changed."""

    producer: ClassVar[Producer]
    states_axes: ClassVar[bool] = False
    omits_operators: ClassVar[bool] = False
    """Whether its producer takes a list of the operators to calibrate, and leaves the others out."""
    omits_floats: ClassVar[bool] = False
    """Whether leaving a layer's entries out is the format's way to keep that layer in float."""

    def __init__(self, path: Path, text: str, entries: Iterable[Entry]) -> None:
        self.path = path
        self.text = text
        self.entries: dict[str, Entry] = {}
        for entry in entries:
            if not same_quantizer(self.entries.setdefault(entry.name, entry).quantizer, entry.quantizer):
                raise FileError(path, f"it has two different entries for {entry.name!r}; remove one")
        if not self.entries:
            raise FileError(path, "it has no entries; calibrate the model again")

    @abstractmethod
    def edited(self, changes: Changes) -> str:
        """The file's text with these changes. Raises FileError for one that the format cannot state."""

    def refusal(self, name: str, why: str) -> FileError:
        return FileError(self.path, f"{name}: {why}")


def is_plain_int8(quantizer: Affine) -> bool:
    """Whether it is int8 with one scale, which is all that a calibration's range can stand for."""
    return quantizer.type_name == "int8" and quantizer.scale.size == 1


def by_name(stated: object, kind: Any) -> dict[str, Any]:
    """The values of a JSON object, each converted to this type. Raises ValueError, which names the one at fault."""
    converted = {}
    for name, value in msgspec.convert(stated, dict[str, Any]).items():
        try:
            converted[name] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{name!r}: {error}") from None
    return converted


def json_like(original: str, content: Any) -> str:
    """The content as JSON, with the indentation, the line ends and the last line of the original text."""
    indent = re.match(r"\s*\{[ \t]*(\r?\n)([ \t]*)", original)
    text = json.dumps(content, indent=indent[2] if indent else None, ensure_ascii=original.isascii())
    return text.replace("\n", indent[1] if indent else "\n") + original[len(original.rstrip()) :]
