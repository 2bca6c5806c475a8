"""The zip file of an exported program. Only its JSON and its raw tensors are read, and never its pickles.

NAME/models/model.json                              the graph
NAME/data/weights/model_weights_config.json         each parameter's and buffer's file, type, sizes and strides
NAME/data/constants/model_constants_config.json     the same for the other constants
"""

from __future__ import annotations

import struct
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from qinspect.errors import FileError
from qinspect.formats.extents import Extent
from qinspect.model.sizes import is_possible
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import dtype_named

STORAGES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 29: "float8_e4m3fn",
    30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu", 34: "uint32", 35: "uint64",
}  # fmt: skip
"""By the ScalarType of torch/_export/serde/schema.py. NumPy and torch have the same names for them."""
STRIDED = 7
"""That schema's Layout of a dense tensor."""
_LOCAL_HEADER = struct.Struct("<26xHH")
"""The fixed part of a zip entry's header, which ends with the lengths of its name and its extra field."""
_SAVE_AGAIN = "save it again with torch.export.save"


@dataclass(frozen=True, eq=False)
class Stored:
    """A parameter, buffer or constant."""

    name: str
    """Its name in the module's state."""
    shape: tuple[int, ...]
    storage: str
    load: Callable[[], Array]


class Archive:
    """Where each entry lies. Raises FileError for a file that does not hold exactly one exported program."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file, zipfile.ZipFile(file) as opened:
                entries = [entry for entry in opened.infolist() if not entry.filename.endswith("/")]
                self.root, self.model = self._find_program([entry.filename for entry in entries])
                own = (entry for entry in entries if entry.filename.startswith(self.root))
                self.entries = {entry.filename.removeprefix(self.root): self._locate(file, entry) for entry in own}
        except (zipfile.BadZipFile, struct.error, NotImplementedError, ValueError, OverflowError) as error:
            raise FileError(path, f"it is not a .pt2 archive, or it is cut short: {error}") from error
        if "byteorder" in self.entries and self.bytes_of("byteorder") != sys.byteorder.encode():
            raise FileError(path, f"it was saved with another byte order; {_SAVE_AGAIN} on this kind of machine")

    def _find_program(self, names: list[str]) -> tuple[str, str]:
        """The folder that holds everything, and the name of the program."""
        places = [name.rpartition("models/") for name in names if name.endswith(".json")]
        programs = [(root, file[:-5]) for root, folder, file in places if folder and root.count("/") == 1]
        if len(programs) == 1:
            return programs[0]
        if programs:
            cause = f"it holds {len(programs)} programs; save each one by itself with torch.export.save"
        elif any("aotinductor/" in name for name in names):
            cause = "it was compiled by AOTInductor; give the program from before compiling, from torch.export.save"
        elif any(name.endswith("serialized_exported_program.json") for name in names):
            cause = f"an old PyTorch pickled its weights; load it in a current one, and {_SAVE_AGAIN}"
        else:
            cause = "it holds no exported program; export the model, and save it with torch.export.save"
        raise FileError(self.path, cause)

    def _locate(self, file: BinaryIO, entry: zipfile.ZipInfo) -> Extent:
        if entry.compress_type != zipfile.ZIP_STORED:
            raise FileError(self.path, f"it was compressed after it was saved; {_SAVE_AGAIN}")
        size = file.seek(0, 2)
        if not 0 <= entry.header_offset < size:
            raise ValueError(f"{entry.filename!r} lies outside the file")
        file.seek(entry.header_offset)
        start = entry.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        if start + entry.file_size > size:
            raise ValueError(f"{entry.filename!r} ends after the file does")
        return Extent(self.path, start, (entry.file_size,), np.dtype(np.uint8))

    @property
    def program_entry(self) -> str:
        return f"models/{self.model}.json"

    def config_entry(self, folder: str) -> str:
        """The entry that lists the "weights" or the "constants"."""
        return f"data/{folder}/{self.model}_{folder}_config.json"

    def bytes_of(self, entry: str) -> bytes:
        return self.entries[entry].array().tobytes()

    def document(self, entry: str) -> Any:
        try:
            return msgspec.json.decode(self.bytes_of(entry))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise FileError(self.path, f"{entry} is damaged: {error}") from error

    def tensors(self) -> dict[str, Stored]:
        """Every stored tensor that is not a pickle, by its name in the module's state."""
        if self.config_entry("weights") not in self.entries:
            raise FileError(self.path, f"its weights are missing, or an old PyTorch pickled them; {_SAVE_AGAIN}")
        return {
            name: self._stored(name, f"data/{folder}/{payload['path_name']}", payload["tensor_meta"])
            for folder in ("weights", "constants")
            for name, payload in self.document(self.config_entry(folder))["config"].items()
            if not payload["use_pickle"]
        }

    def _stored(self, name: str, entry: str, meta: Any) -> Stored:
        shape = tuple(int(size["as_int"]) for size in meta["sizes"])
        strides = tuple(int(stride["as_int"]) for stride in meta["strides"])
        offset = int(meta["storage_offset"]["as_int"])
        storage = STORAGES[meta["dtype"]]
        if not is_possible(shape) or not is_possible((offset,)) or meta["layout"] != STRIDED:
            raise FileError(self.path, f"{name!r} has an impossible shape, or is not a dense tensor")
        dtype = dtype_named(storage)
        if not prod(shape):
            return Stored(name, shape, storage, partial(np.zeros, shape, dtype))
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        extent = self.entries.get(entry)
        if extent is None or min(strides, default=0) < 0 or (last + 1) * dtype.itemsize > extent.nbytes:
            raise FileError(self.path, f"the values of {name!r} are missing, or fewer than its shape needs")
        return Stored(name, shape, storage, partial(_view, extent, dtype, shape, strides, offset))


def _view(extent: Extent, dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Array:
    size = dtype.itemsize
    return np.ndarray(shape, dtype, extent.array(), offset * size, [stride * size for stride in strides])
