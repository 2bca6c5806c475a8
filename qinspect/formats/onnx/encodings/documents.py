"""Parses an encodings file of any kind, which its content shows."""

from __future__ import annotations

import json
from pathlib import Path

import msgspec
import numpy as np

from qinspect.errors import FileError
from qinspect.files import refuse_lfs_pointer
from qinspect.formats.onnx.encodings.aimet import SECTIONS, ByName, Listed, OnnxLike
from qinspect.formats.onnx.encodings.caches import RangeTable, TensorRtCache, is_range_table
from qinspect.formats.onnx.encodings.calibration_json import CalibrationJson, holds_ranges
from qinspect.formats.onnx.encodings.entries import SHOWN_CHARACTERS, Document

MOST_BYTES = 1 << 29
_KINDS = "a TensorRT calibration cache, onnxruntime's calibration JSON, or AIMET or QNN encodings"


def load(path: Path) -> Document:
    """The parsed file. Raises FileError."""
    refuse_lfs_pointer(path)
    if path.stat().st_size > MOST_BYTES:
        raise FileError(path, f"it is over the limit of {MOST_BYTES >> 20} MiB for encodings")
    try:
        text = path.read_bytes().decode("utf-8-sig")  # as bytes, so that a copy keeps the line ends
    except UnicodeDecodeError:
        raise FileError(path, f"this is not UTF-8 text; give {_KINDS}, saved as UTF-8") from None
    return parse(path, text)


@np.errstate(all="ignore")
def parse(path: Path, text: str) -> Document:
    start = text.lstrip()
    if start.startswith("TRT-"):
        return TensorRtCache(path, text)
    if start.startswith("{"):
        try:
            return _parse_json(path, text)
        except json.JSONDecodeError as error:
            raise FileError(path, f"not valid JSON: {error}") from None
        except (msgspec.ValidationError, ValueError, OverflowError, RecursionError) as error:
            raise FileError(path, f"its entries are damaged: {error}") from None
    if is_range_table(start):
        return RangeTable(path, text)
    found = f"it starts with {start.splitlines()[0][:SHOWN_CHARACTERS]!r}" if start else "it is empty"
    raise FileError(path, f"{found}, so it is not {_KINDS}")


def _parse_json(path: Path, text: str) -> Document:
    content = json.loads(text)
    sections = [content[key] for key in SECTIONS if key in content]
    if sections:
        kind = Listed if any(section and isinstance(section, list) for section in sections) else ByName
        return kind(path, text, content)
    if "encodings" in content:
        return OnnxLike(path, text, content)
    if holds_ranges(content):
        return CalibrationJson(path, text, content)
    raise FileError(path, f"this JSON is not {_KINDS}")
