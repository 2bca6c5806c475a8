"""Reads what `polygraphy run --save-outputs` writes, and leaves the values in the file.

The JSON is `{"lst": [[runner, [{"outputs": {name: {"values": {"array": TEXT}}}}, ...]], ...]}`, with one "outputs" for
each iteration. TEXT is a .npy file in base64. A torch tensor has "tensor" in place of "array", and is a pickle.
"""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from qinspect.errors import FileError
from qinspect.inputs.arrays import StoredArray, npy_array, reading
from qinspect.wording import listed

_PAYLOAD_START = re.compile(rb'"(?:array|tensor)"\s{0,64}:\s{0,64}"')
_LONGEST_START = 138
_CHUNK_BYTES = 1 << 20
_MOST_OUTLINE_BYTES = 128 << 20
"""Half a million arrays take about this much JSON around them."""
_REFERENCE_RUNNERS = ("onnxrt-runner", "pluginref-runner", "tf-runner")
"""The runners that users compare a device with."""


def read_iterations(path: Path) -> tuple[str, list[Mapping[str, StoredArray]]]:
    """The name of the device's runner, and the arrays of each of its iterations."""
    with path.open("rb") as file:
        outline = json.loads(_outline(path, file))
    try:
        runners = {str(name): iterations for name, iterations in outline["lst"]}
        runner = _device_runner(path, list(runners))
        iterations: list[Mapping[str, StoredArray]] = [
            _Iteration(path, {name: _place(path, name, lazy["values"]) for name, lazy in each["outputs"].items()})
            for each in runners[runner]
        ]
    except (TypeError, KeyError, ValueError, AttributeError):
        raise FileError(path, "it is not what `polygraphy run --save-outputs` writes") from None
    if not iterations:
        raise FileError(path, f"it holds no iterations of {runner!r}")
    return runner, iterations


def _device_runner(path: Path, runners: list[str]) -> str:
    devices = [name for name in runners if not name.startswith(_REFERENCE_RUNNERS)] or runners
    if len(devices) != 1:
        names = listed([repr(name) for name in devices]) or "no runner"
        raise FileError(path, f"it holds the outputs of {names}; save those of the device alone")
    return devices[0]


def _place(path: Path, name: str, values: Any) -> range:
    if "tensor" in values:
        raise FileError(path, f"{name!r} is a pickled torch tensor, which is never read; give Polygraphy NumPy inputs")
    start, stop = values["array"]
    return range(start, stop)


def _outline(path: Path, file: IO[bytes]) -> bytes:
    """The JSON, with the start and the end of each array's text in place of that text."""
    outline = bytearray()
    while chunk := file.read(io.DEFAULT_BUFFER_SIZE):
        searched = max(len(outline) - _LONGEST_START, 0)
        outline += chunk
        if found := _PAYLOAD_START.search(outline, searched):
            start = file.tell() - len(outline) + found.end()
            outline[found.end() - 1 :] = b"[%d,%d]" % (start, _pass_string(file, start))
        if len(outline) > _MOST_OUTLINE_BYTES:
            raise FileError(path, "it is too large; have Polygraphy save its outputs to a folder")
    return bytes(outline)


def _pass_string(file: IO[bytes], start: int) -> int:
    """The position of the quote that ends a string. The file is left just after it."""
    position = file.seek(start)
    while chunk := file.read(min(position - start + io.DEFAULT_BUFFER_SIZE, _CHUNK_BYTES)):
        if (length := chunk.find(b'"')) >= 0:
            return file.seek(position + length + 1) - 1
        position += len(chunk)
    raise EOFError("it ends inside an array")


class _Iteration(Mapping[str, StoredArray]):
    """Arrays whose headers are read when they are asked for."""

    def __init__(self, path: Path, places: Mapping[str, range]) -> None:
        self._path = path
        self._places = places

    def __getitem__(self, name: str) -> StoredArray:
        place = self._places[name]
        with reading(self._path):
            return npy_array(self._path, partial(_decoded, self._path, place), len(place) // 4 * 3)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@contextmanager
def _decoded(path: Path, place: range) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        yield cast(IO[bytes], _Base64File(file, place))


class _Base64File:
    """Reads the bytes that a part of a file spells in base64, where four characters stand for three bytes."""

    def __init__(self, file: IO[bytes], place: range) -> None:
        self._file = file
        self._place = place
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        groups, skipped = divmod(self._position, 3)
        text = self._place[4 * groups :][: 4 * -(-(skipped + size) // 3)]
        self._file.seek(text.start)
        data = base64.b64decode(self._file.read(len(text)), validate=True)[skipped : skipped + size]
        self._position += len(data)
        return data
