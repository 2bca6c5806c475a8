"""Recognizes the form of the dumps, and lists their arrays."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import StoredArray, archive_arrays, npy_file, reading, safetensors_arrays
from qinspect.inputs.dumps.polygraphy import read_iterations
from qinspect.inputs.paths import natural_order, visible_files
from qinspect.inputs.raw_files import RAW_SUFFIXES
from qinspect.wording import counted

Record = Mapping[str, StoredArray]
"""Arrays by name, which all hold the same samples."""

_TENSOR_SUFFIXES = (*RAW_SUFFIXES, ".npy")
"""Files that hold one tensor. Of two with one stem, the later kind is read."""
_RECORD_SUFFIXES = (".npz", ".safetensors", ".json")
_RESULT_FOLDER = re.compile(r"Result_(\d+)")
"""How qnn-net-run and snpe-net-run name each sample's folder."""
_OPEN_RECORDS = 4
_LFS_POINTER_BYTES = 1024
"""Git LFS's specification keeps a pointer under this size, so no larger file is opened to look for one."""


class RawArray(StoredArray):
    """The bytes of a file that states neither its type nor its shape."""


@dataclass(frozen=True, eq=False)
class Dumps:
    """A series of records, each with one or more samples. A record's files are opened when it is asked for."""

    form: str
    """A phrase such as "an .npz file"."""
    origins: Sequence[Path]
    """Each record's file or folder."""
    record: Callable[[int], Record]

    def array(self, index: int, name: str) -> StoredArray:
        record = self.record(index)
        if name not in record:
            raise FileError(self.origins[index], f"it lacks {name!r}, which the first sample has")
        return record[name]


def ways_to_open(path: Path) -> Iterator[Dumps]:
    """The dumps at this path, likeliest form first. Subfolders can stand for samples, or for slashes in names."""
    if not path.is_dir():
        yield _from_file(path)
        return
    with reading(path):
        entries = sorted((each for each in path.iterdir() if not each.name.startswith(".")), key=natural_order)
    folders = [each for each in entries if each.is_dir() and each.name != "__MACOSX" and any(_tensor_files(each))]
    if results := [each for each in folders if _RESULT_FOLDER.fullmatch(each.name)]:
        _refuse_gaps(path, results)
        yield _from_folders(results)
        return
    if folders:
        yield _from_folders(folders)
    if any(_tensor_files(path)):
        record = _folder_record(path)
        _refuse_deeper_results(path, record)
        yield Dumps(f"a folder of {_kinds(record)} files", [path], lambda _: record)
        return
    for suffix in _RECORD_SUFFIXES:
        if files := [each for each in entries if each.suffix.lower() == suffix and each.is_file()]:
            yield _from_record_files(files)
            return
    raise FileError(path, "it holds no dumps: no .npy, .raw, .bin, .npz, .safetensors or .json files")


def _from_file(path: Path) -> Dumps:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise FileError(path, "it is not a file or a folder" if path.exists() else "No such file or directory")
    with reading(path):
        if suffix == ".json":
            runner, records = read_iterations(path)
            return Dumps(f"Polygraphy's outputs of {runner!r}", [path] * len(records), records.__getitem__)
        if suffix == ".npz":
            form = "an .npz file"
            record = archive_arrays(path, zipfile.ZipFile(path))  # it closes when its arrays are dropped
        elif suffix == ".safetensors":
            form = "a .safetensors file"
            record = safetensors_arrays(path)
        elif suffix in _TENSOR_SUFFIXES:
            form = "one file"
            record = {path.stem: _tensor_file(path)}
        else:
            raise FileError(path, "dumps are an .npz or .safetensors file, Polygraphy's .json, or a folder")
    return Dumps(form, [path], lambda _: record)


def _from_record_files(files: Sequence[Path]) -> Dumps:
    @lru_cache(_OPEN_RECORDS)
    def record(index: int) -> Record:
        dumps = _from_file(files[index])
        if len(dumps.origins) > 1:
            raise FileError(files[index], "it holds several iterations; give --dumps this file, and not its folder")
        return dumps.record(0)

    return Dumps(f"a folder of {counted(len(files), f'{files[0].suffix} file')}", files, record)


def _from_folders(folders: Sequence[Path]) -> Dumps:
    record = lru_cache(_OPEN_RECORDS)(lambda index: _folder_record(folders[index]))
    return Dumps(f"{counted(len(folders), 'subfolder')} of {_kinds(record(0))} files", folders, record)


def _tensor_files(folder: Path) -> Iterator[Path]:
    return (file for file in visible_files(folder) if file.suffix.lower() in _TENSOR_SUFFIXES and file.is_file())


def _folder_record(folder: Path) -> Record:
    files = sorted(_tensor_files(folder), key=lambda file: (_TENSOR_SUFFIXES.index(file.suffix.lower()), file.parts))
    depth = len(folder.parts)
    return {"/".join(file.parts[depth:]).removesuffix(file.suffix): _tensor_file(file) for file in files}


def _tensor_file(path: Path) -> StoredArray:
    if path.suffix.lower() == ".npy":
        with reading(path):
            return npy_file(path)
    size = path.stat().st_size
    with reading(path) if size < _LFS_POINTER_BYTES else nullcontext():
        return RawArray(path, lambda: path.open("rb"), 0, (size,), np.dtype(np.uint8))


def _kinds(record: Record) -> str:
    return " and ".join(sorted({"raw" if isinstance(each, RawArray) else ".npy" for each in record.values()}))


def _refuse_gaps(path: Path, results: Sequence[Path]) -> None:
    numbers = [int(each.name.removeprefix("Result_")) for each in results]
    for expected, number in enumerate(numbers, numbers[0]):
        if number != expected:
            raise FileError(path, f"Result_{expected} is missing or empty, so later samples would be out of step")


def _refuse_deeper_results(path: Path, record: Record) -> None:
    """qnn-net-run puts each graph's results in a folder of its own, if there are several graphs."""
    for name in record:
        if found := re.match(rf"(.+?)/{_RESULT_FOLDER.pattern}/", name):
            raise FileError(path, f"the samples' folders lie deeper; give --dumps {path / found[1]}")
