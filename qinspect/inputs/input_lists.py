"""Qualcomm's input_list.txt: a run on each line, as raw files with spaces between, each `PATH` or `NAME:=PATH`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import StoredArray, reading
from qinspect.inputs.demands import batch_size, storage_type, wanted
from qinspect.inputs.images import image_layout
from qinspect.inputs.layout import Processed, Record
from qinspect.inputs.raw_files import RAW_SUFFIXES, raw_sample_shape
from qinspect.inputs.text_files import lines_of
from qinspect.model.graph import Tensor
from qinspect_kernels.number_types import Array

_ENTRY = re.compile(r'(?:(\S+?)\s*:=\s*)?(?:"([^"]*)"|(\S+))')
_CLEARLY_ROUGHER = 1.25
"""Noise is as rough in one layout as in the other. A photo is about twice as rough in the wrong one, or more."""


def _runs(path: Path) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each line's number, and its names and paths. Lines that start with # or % name outputs."""
    for number, line in enumerate(lines_of(path), 1):
        if line.strip() and not line.lstrip().startswith(("#", "%")):
            yield number, [(name, quoted or bare) for name, quoted, bare in _ENTRY.findall(line)]


def is_input_list(path: Path) -> bool:
    _, entries = next(_runs(path), (0, []))
    names_raw_files = bool(entries) and all(file.lower().endswith(RAW_SUFFIXES) for _, file in entries)
    return names_raw_files or "input_list" in path.stem.lower()


@dataclass
class InputList:
    path: Path
    inputs: Sequence[Tensor]
    files: dict[Path, None]
    steps: dict[str, None]
    """It adds to these two what it has read and done."""
    _is_channels_last: dict[Tensor, bool] = field(default_factory=dict)

    def records(self, named: Callable[[str], Tensor | None]) -> Iterator[Record]:
        for number, entries in _runs(self.path):
            tensors = [named(name) if name else tensor for (name, _), tensor in zip(entries, self.inputs, strict=False)]
            if len(entries) != len(self.inputs) or set(tensors) != set(self.inputs):
                given = ", ".join(name or file for name, file in entries[:8])
                cause = f"line {number} gives {given}, but the model takes {wanted(self.inputs)}"
                raise FileError(
                    self.path, f'{cause}. Write NAME:=PATH for each, with a path that has spaces in "quotes"'
                )
            files = {tensor: self._find(number, file) for tensor, (_, file) in zip(tensors, entries, strict=True)}
            self.files |= dict.fromkeys(files.values())
            data = {tensor: self._open(file, tensor) for tensor, file in files.items() if tensor is not None}
            yield Record(files[self.inputs[0]], data)

    def _find(self, line: int, written: str) -> Path:
        """The file beside the list, from the working folder, or else by its longest ending, as on a device."""
        path = PurePosixPath(written.replace("\\", "/"))
        endings = [self.path.parent.joinpath(*path.parts[start:]) for start in range(1, len(path.parts))]
        with reading(self.path):
            found = next(filter(Path.is_file, [self.path.parent / path, Path(path), *endings]), None)
        if found is None:
            raise FileError(self.path, f"line {line} names {written}, which is neither beside it nor in this folder")
        return found

    def _open(self, file: Path, tensor: Tensor) -> StoredArray | Processed:
        stored = self._typed(file, tensor)
        self.steps[f"{tensor.name}: raw files read as {stored.dtype}"] = None
        layout = image_layout(tensor)
        if layout is None or layout.axes != "NCHW" or layout.channels == 1:
            return stored
        if tensor not in self._is_channels_last:
            first = np.asarray(stored)[:1]
            as_stated = _roughness(first)
            self._is_channels_last[tensor] = as_stated > _CLEARLY_ROUGHER * _roughness(_from_channels_last(first))
        if not self._is_channels_last[tensor]:
            self.steps[f"{tensor.name}: taken as NCHW"] = None
            return stored
        self.steps[f"{tensor.name}: the files hold NHWC pictures, transposed to NCHW"] = None
        rows = stored.shape[0]
        return Processed(lambda: _from_channels_last(np.asarray(stored)), whole=rows if rows > 1 else 0)

    def _typed(self, file: Path, tensor: Tensor) -> StoredArray:
        """The file as float32, which Qualcomm's tools expect by default, or else in the input's own type."""
        shape = raw_sample_shape(file, tensor)
        own_type = storage_type(file, tensor)
        with reading(file):
            size = file.stat().st_size
        fitting = [
            StoredArray(file, lambda: file.open("rb"), 0, (rows, *shape), dtype)
            for dtype in dict.fromkeys([np.dtype(np.float32), own_type])
            for rows in {1, batch_size([tensor])}
            if size == rows * math.prod(shape) * dtype.itemsize
        ]
        if not fitting:
            cause = f"it has {size:,} bytes, but one sample for {wanted([tensor])} has {math.prod(shape):,} values"
            raise FileError(file, f"{cause}, as float32 or in that type")
        if len(fitting) > 1 and own_type.kind in "iu" and not tensor.holds_codes:
            floats = np.asarray(fitting[0])  # small integers, read as float32, are tiny fractions or NaN
            with np.errstate(invalid="ignore"):
                return fitting[0] if (floats == np.rint(floats)).all() else fitting[-1]
        return fitting[0]


def _from_channels_last(misread: Array) -> Array:
    """NHWC values that were read in an NCHW shape, put right."""
    rows, channels, height, width = misread.shape
    return misread.reshape(rows, height, width, channels).transpose(0, 3, 1, 2)


def _roughness(pictures: Array) -> float:
    """The summed difference between neighbouring pixels of NCHW pictures."""
    with np.errstate(all="ignore"):
        return sum(float(np.abs(np.diff(pictures.astype(np.float64), axis=axis)).sum()) for axis in (2, 3))
