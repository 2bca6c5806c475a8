"""Parses an ONNX file, and leaves its large weights where they are.

Protobuf would copy each of them, and again whenever it is used. So those of the main graph are stepped over, and
become external data that lies in the model's own file, which both NumPy and onnxruntime can map.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

from qinspect.errors import FileError
from qinspect.files import mapped
from qinspect.formats.onnx.constants import byte_count, set_external, storage_name
from qinspect.formats.onnx.nesting import expand_functions

_LARGE_BYTES = 1 << 16
_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
"""By protobuf's wire type."""


def parse(path: Path) -> ModelProto:
    data = memoryview(mapped(path))
    model = ModelProto()
    if len(data) >= 2**31:
        raise FileError(path, "it is over protobuf's limit of 2 GiB; save the model with external data")
    try:
        # onnxruntime refuses external data behind a link, or under a name that is not text.
        if path.is_symlink() or not path.name.isprintable():
            model.MergeFromString(data)
        else:
            _merge_model(model, data, path.name)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise FileError(path, "its subgraphs nest deeper than protobuf's limit, which is about 30 levels") from None
        raise FileError(path, "not a whole ONNX model: it is truncated or in another format") from error
    if not model.graph.node:
        raise FileError(path, "not a whole ONNX model: it has no nodes")
    return expand_functions(path, model) if model.functions else model


def _merge_model(model: ModelProto, data: memoryview, file_name: str) -> None:
    for graph in _large_fields(model, ModelProto.GRAPH_FIELD_NUMBER, data, slice(0, len(data))):
        for initializer in _large_fields(model.graph, GraphProto.INITIALIZER_FIELD_NUMBER, data, graph):
            tensor = model.graph.initializer.add()
            for raw in list(_large_fields(tensor, TensorProto.RAW_DATA_FIELD_NUMBER, data, initializer))[-1:]:
                length = raw.stop - raw.start
                if storage_name(tensor.data_type) and length == byte_count(tensor) and not tensor.data_location:
                    set_external(tensor, file_name, raw.start, length)
                else:  # damaged, which loading it will report
                    tensor.raw_data = bytes(data[raw])


def _large_fields(message: Message, number: int, data: memoryview, part: slice) -> Iterator[slice]:
    """Merge `data[part]` into the message, but for the large fields with this number. Yield where those lie."""
    merged = position = part.start
    while part.stop - position > _LARGE_BYTES:
        start = position
        tag, position = _varint(data, position)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _varint(data, position)
        elif wire_type in _FIXED_SIZES:
            position += _FIXED_SIZES[wire_type]
        elif wire_type == _LENGTH_PREFIXED:
            length, position = _varint(data, position)
            position += length
            if field_number == number and length >= _LARGE_BYTES and position <= part.stop:
                message.MergeFromString(data[merged:start])
                yield slice(position - length, position)
                merged = position
        else:
            break  # for protobuf to judge
    message.MergeFromString(data[merged : part.stop])


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number that starts here, seven bits to a byte, and where it ends."""
    value = 0
    for index in range(10):
        byte = data[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("a number is too long")
