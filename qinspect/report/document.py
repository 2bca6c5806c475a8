"""The JSON document: an Inspection written as standard JSON, and read back."""

from __future__ import annotations

import math
import zlib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, structs

from qinspect.errors import FileError
from qinspect.files import read_text
from qinspect.model.checked import Unreadable
from qinspect.model.inspection import Coverage, Inspection, TensorResult
from qinspect_kernels.number_types import NUMBER_TYPES, Array

SCHEMA_VERSION = 1

NEVER_SAVED = frozenset({"sketch"})
_BULKY = frozenset({"histograms", "channels", "accumulators", "values"})
_LARGEST_ARRAY = 2**24
"""In elements. An array has a figure for each channel or bin, and the longest real axis is a vocabulary."""
_NO_DIGEST = "not hashed"
"""What reports from qinspect 0.1.0 hold in place of a large file's SHA-256."""


class PackedArray(Struct):
    """An array's little-endian bytes in C order, compressed with zlib, in base64."""

    dtype: Literal["<f4", "<f8", "<i8"]
    shape: tuple[Annotated[int, Meta(ge=0)], ...]
    data: bytes


class ReportHeader(Struct):
    """What the document has besides an Inspection's fields."""

    schema_version: int
    passed: bool


def to_json(inspection: Inspection, *, arrays: bool = True) -> str:
    """The report as one line of JSON. Without `arrays`, it has no histograms and no figures for each channel."""
    head = {"schema_version": SCHEMA_VERSION, "model": "", "strict": inspection.strict, "passed": inspection.passed}
    document = head | plain(structs.replace(inspection, tensors=()))
    document["tensors"] = plain(inspection.tensors, frozenset() if arrays else _BULKY)
    return msgspec.json.encode(document).decode() + "\n"


def unreadable_to_json(unreadable: Unreadable) -> str:
    """A line of the report's schema for a model that could not be read: it has no format, and gives the cause."""
    document = {"schema_version": SCHEMA_VERSION, "model": "", "strict": False, "passed": False}
    for field in structs.fields(Inspection):
        document[field.name] = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    document |= {"model": unreadable.model, "format": "", "target": "", "coverage": Coverage(failure=unreadable.cause)}
    return msgspec.json.encode(plain(document)).decode() + "\n"


def plain(value: Any, blank: frozenset[str] = frozenset()) -> Any:
    """Results as what standard JSON can hold, with null for the fields named in `blank`."""

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, str):  # a file name that is not UTF-8 holds surrogates
            return value if value.isascii() else value.encode(errors="backslashreplace").decode()
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, tuple | list):
            return [convert(item) for item in value]
        if isinstance(value, dict):
            return {convert(key): convert(item) for key, item in value.items()}
        if isinstance(value, np.ndarray):
            return _pack(value)
        if isinstance(value, np.generic):
            return convert(value.item())
        return {name: None if name in blank else convert(getattr(value, name)) for name in _fields(value.__class__)}

    return convert(value)


@cache
def _fields(kind: Any) -> list[str]:
    """A struct's or dataclass's fields, with the name first, where people look for it."""
    names = kind.__struct_fields__ if issubclass(kind, Struct) else kind.__dataclass_fields__
    return sorted((name for name in names if name not in NEVER_SAVED), key=lambda name: name != "name")


def _pack(array: Array) -> PackedArray:
    dtype: Any = "<i8" if array.dtype.kind in "biu" else "<f8" if array.itemsize > 4 else "<f4"
    return PackedArray(dtype, array.shape, zlib.compress(array.astype(dtype, copy=False).tobytes(), 1))


def _unpack(kind: type, saved: Any) -> Array:
    packed = msgspec.convert(saved, PackedArray)
    count = math.prod(packed.shape)
    if count > _LARGEST_ARRAY:
        raise ValueError(f"an array has {count} elements")
    content = zlib.decompressobj().decompress(packed.data, count * np.dtype(packed.dtype).itemsize + 1)
    return np.frombuffer(content, packed.dtype).reshape(packed.shape)


def is_report(path: Path | str) -> bool:
    """Whether this is a saved report, as opposed to a model such as a layer file."""
    try:
        return Path(path).suffix.lower() == ".json" and bool(msgspec.json.decode(read_text(path), type=ReportHeader))
    except (FileError, msgspec.DecodeError, RecursionError):
        return False


def load_report(path: Path | str) -> Inspection:
    text = read_text(path)
    try:
        version = msgspec.json.decode(text, type=ReportHeader).schema_version
        if version > SCHEMA_VERSION:
            cause = f"this report has schema_version {version}, and this qinspect reads up to {SCHEMA_VERSION}"
            raise FileError(path, f"{cause}; upgrade qinspect")
        saved = msgspec.json.decode(text, type=Inspection, strict=False, dec_hook=_unpack)  # lax: "nan" is a number
    except (msgspec.DecodeError, zlib.error, RecursionError) as error:
        raise FileError(path, f"not a whole qinspect report: {error}") from None
    for tensor in saved.tensors:
        if not _fits_together(tensor):
            raise FileError(path, f"not a whole qinspect report: the figures of {tensor.name} do not fit each other")
    # Its files are another machine's. Only those with a hash stay, so that exporting it again opens none of them.
    hashes = {file: digest for file, digest in saved.provenance.sha256.items() if digest != _NO_DIGEST}
    return structs.replace(saved, provenance=structs.replace(saved.provenance, files=tuple(hashes), sha256=hashes))


def _fits_together(tensor: TensorResult) -> bool:
    """Whether the tensor's arrays and parameters agree in size and type, as the plots need them to."""
    histograms = [getattr(tensor.histograms, side, None) for side in ("input", "output", "error")]
    histograms.append(tensor.replay.accumulators if tensor.replay else None)
    histograms.append(tensor.histograms.bulk.histogram if tensor.histograms and tensor.histograms.bulk else None)
    histograms.append(tensor.device.histogram if tensor.device else None)
    channels = structs.astuple(tensor.channels) if tensor.channels else ()
    return (
        all(h.edges.shape == (h.counts.size + 1,) and np.isfinite(h.edges).all() for h in histograms if h)
        and len({array.shape for array in channels if isinstance(array, np.ndarray)}) <= 1
        and len(tensor.parameters) in (0, {"affine": 2, "range": 4}.get(tensor.scheme, len(tensor.parameters)))
        and (tensor.scheme != "affine" or tensor.dtype in NUMBER_TYPES)
    )
