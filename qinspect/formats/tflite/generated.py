"""Unpacks and packs a whole model with the classes that LiteRT generates from its schema."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from qinspect.errors import FileError, missing_extra
from qinspect.formats.tflite.schema import IDENTIFIER
from qinspect_kernels.number_types import Array


class Unpacked(NamedTuple):
    schema: ModuleType
    file: Array
    """The mapped bytes, among which are the weights that lie past the flatbuffer."""
    model: Any
    """A `ModelT` of that schema."""


def unpacked(path: Path) -> Unpacked:
    schema = _generated_schema(path)
    file = np.memmap(path, np.uint8, "r")
    with unpacking(path):
        return Unpacked(schema, file, schema.ModelT.InitFromPackedBuf(file.data, 0))


def _generated_schema(path: Path) -> ModuleType:
    """LiteRT's schema module alone. Importing its package would, on Windows, set off OpenVINO's telemetry."""
    package = util.find_spec("ai_edge_litert")
    if package is None or package.origin is None:
        raise missing_extra(path, "writing a TFLite model", "litert")
    spec = util.spec_from_file_location("tflite_schema", Path(package.origin).with_name("schema_py_generated.py"))
    assert spec is not None and spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Turn what the generated classes raise for a damaged model into a FileError. They check nothing themselves."""
    try:
        yield
    except (struct.error, ValueError, TypeError, IndexError) as error:
        raise FileError(path, f"the model is truncated or damaged: {error}") from error


@dataclass
class _Aligned:
    """Packs a buffer on 16 bytes, as the schema demands and microcontrollers need. The generated code does not."""

    buffer: Any

    def Pack(self, builder: Any) -> int:
        if self.buffer.data is not None:
            builder.Prep(16, len(self.buffer.data))
        return self.buffer.Pack(builder)


def packed_model(model: Any) -> bytearray:
    import flatbuffers

    aligned = copy(model)
    aligned.buffers = [_Aligned(buffer) for buffer in model.buffers]
    builder = flatbuffers.Builder()
    builder.Finish(aligned.Pack(builder), IDENTIFIER)
    return builder.Output()
