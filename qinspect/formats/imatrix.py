"""llama.cpp's importance matrix, which gives each weight the mean square of each of its inputs.

`llama-imatrix` writes a GGUF file with NAME.in_sum2 and NAME.counts for each weight. It used to write this, as .dat:

    int32 entries, and for each: int32 length, name, int32 calls, int32 count, float32 values[count]
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.files import mapped
from qinspect.formats.gguf import reader
from qinspect.formats.gguf.writing import Envelope
from qinspect.model.graph import Graph
from qinspect_kernels.number_types import Array

Importance = Mapping[str, Array]
"""By a weight's name, float32 [experts or 1, columns]."""

_SUMS = ".in_sum2"
_COUNTS = ".counts"
_NOT_ONE = "it is not an importance matrix, or it is cut short; llama-imatrix makes one"


def read_imatrix(path: Path, model: Graph) -> Importance:
    """The entries for this model's weights. Raises FileError if the file is damaged, or is another model's."""
    if model.format != "gguf":
        raise FileError(model.path, "an importance matrix is for a GGUF model; leave out --imatrix")
    try:
        entries = dict(_from_gguf(path) if mapped(path)[:4] == b"GGUF" else _from_dat(path))
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except (struct.error, ValueError):
        raise FileError(path, _NOT_ONE) from None
    if not entries:
        raise FileError(path, _NOT_ONE)
    shapes = {tensor.name: tensor.static_shape or (1,) for tensor in model.tensors}
    found = {name: _fitted(path, name, values, shapes[name]) for name, values in entries.items() if name in shapes}
    if not found:
        raise FileError(path, f"it is another model's: it names no weight of {model.path.name}")
    return found


def _fitted(path: Path, name: str, values: Array, shape: tuple[int, ...]) -> Array:
    experts = prod(shape[:-2])
    if values.size != experts * shape[-1]:
        raise FileError(path, f"it is another model's: it has {values.size:,} values for {name}, of shape {[*shape]}")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise FileError(path, f"its entry for {name} holds NaN, Inf or a negative value; make it again")
    return values.astype(np.float32).reshape(experts, shape[-1])


def _from_gguf(path: Path) -> Iterator[tuple[str, Array]]:
    """Each weight's name and mean squares. An expert that no token reached gets ones, as in llama-quantize."""
    loads = {tensor.name: tensor.load for tensor in reader.read(path).tensors if tensor.load}
    for name in [key.removesuffix(_SUMS) for key in loads if key.endswith(_SUMS)]:
        if name + _COUNTS not in loads:
            raise FileError(path, f"it has sums for {name}, but no counts; make it again")
        counts = loads[name + _COUNTS]().reshape(-1, 1)
        sums = loads[name + _SUMS]().reshape(len(counts), -1)
        yield name, np.divide(sums, counts, out=np.ones(sums.shape, np.float32), where=counts != 0)


def _from_dat(path: Path) -> Iterator[tuple[str, Array]]:
    data = mapped(path)
    (entries,) = struct.unpack_from("<I", data)
    position = 4
    for _ in range(entries):
        (length,) = struct.unpack_from("<I", data, position)
        name, calls, count = struct.unpack_from(f"<{length}siI", data, position + 4)
        position += 12 + length
        if not name:
            raise ValueError
        yield name.decode(), np.frombuffer(data, "<f4", count, position) / max(calls, 1)
        position += 4 * count


def write_imatrix(importance: Importance, path: Path) -> None:
    """Write the entries as GGUF. llama-quantize demands the keys on where they came from, and only passes them on."""
    envelope = Envelope.with_keys(
        {"general.type": "imatrix", "imatrix.datasets": ["qinspect"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 1}
    )
    arrays = {}
    for name, means in importance.items():
        arrays[name + _SUMS] = means
        arrays[name + _COUNTS] = np.ones((len(means), 1))
    envelope.write_floats(path, arrays)
