"""Finds the user's data, and gives each array to the input that it is meant for."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import ARRAY_SUFFIXES, RAW_SUFFIXES, Data, open_arrays, open_raw
from qinspect.inputs.images import IMAGE_SUFFIXES, image_layout, open_picture
from qinspect.inputs.layout import Record, fits_somehow, wanted
from qinspect.model.graph import Tensor

IN_MEMORY = "inputs"
"""What messages call data that has no file."""

_KINDS = {"array": ARRAY_SUFFIXES, "image": IMAGE_SUFFIXES, "raw": RAW_SUFFIXES}
_POSITIONAL = re.compile(r"(?:arr|input)_(\d+)")
_EXPECTED_OUTPUT = re.compile(r"output_\d+\.pb")


@dataclass
class Finder:
    """Walks whatever the user passed, and remembers the files that it met."""

    inputs: tuple[Tensor, ...]
    labels_file: Path | None = None
    """It is no input, even if it lies among them."""
    files: dict[Path, None] = field(default_factory=dict)
    skipped: set[Path] = field(default_factory=set)

    def records(self, source: Any) -> Iterator[Record]:
        if isinstance(source, str | os.PathLike):
            yield from self._from_files(self._list(Path(source)))
        elif isinstance(source, Mapping):
            yield from self._from_mapping(source)
        elif self._is_positional(source):
            yield from self._from_mapping(dict(enumerate(source)))
        elif _is_array(source):
            yield from self._from_mapping({"": source})
        elif isinstance(source, Sequence) and source and all(isinstance(item, str | os.PathLike) for item in source):
            yield from self._from_files([file for item in source for file in self._list(Path(item))])
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            for item in source:
                yield from self.records(item)
        else:
            raise FileError(
                IN_MEMORY, f"cannot use a {type(source).__name__}; pass paths, arrays or mappings of arrays"
            )

    def _is_positional(self, source: Any) -> bool:
        return isinstance(source, tuple | list) and len(source) == len(self.inputs) > 1 and all(map(_is_array, source))

    def _from_mapping(self, source: Mapping[Any, Any]) -> Iterator[Record]:
        named = {f"arr_{name}" if isinstance(name, int) else str(name): value for name, value in source.items()}
        arrays = {name: _as_array(value) for name, value in named.items()}
        if all(array is not None for array in arrays.values()):
            yield self._record(IN_MEMORY, arrays)
            return
        # Samples of varying lengths, as a tokenizer gives without padding.
        if len({len(value) if isinstance(value, Sequence) else None for value in named.values()}) > 1:
            raise FileError(IN_MEMORY, "with samples of varying lengths, give each input a list of the same length")
        for values in zip(*named.values(), strict=True):
            yield from self._from_mapping(dict(zip(named, values, strict=True)))

    def _list(self, path: Path) -> list[Path]:
        """The files that a path stands for. In a folder or a glob, only the kind of data that fits counts."""
        path = path.expanduser()
        if path.is_file():
            if _kind(path) is None:
                known = ", ".join((*ARRAY_SUFFIXES, *RAW_SUFFIXES))
                raise FileError(path, f"not a kind of input that qinspect reads; it takes images, {known}")
            return [path]
        matches = [path] if path.is_dir() else _matches(path)
        if not matches:
            raise FileError(path, "no such file or folder, and no file matches it as a pattern")
        by_kind = defaultdict(list)
        for file in sorted({file for match in matches for file in visible_files(match)}, key=natural_order):
            is_labels = self.labels_file is not None and file.exists() and file.samefile(self.labels_file)
            by_kind[None if is_labels or _EXPECTED_OUTPUT.fullmatch(file.name) else _kind(file)].append(file)
        chosen = self._arrays_or_images(path, by_kind["array"], by_kind["image"]) or by_kind["raw"]
        if not chosen:
            raise FileError(path, "it holds no images or array files")
        self.skipped.update(file for files in by_kind.values() if files is not chosen for file in files)
        return chosen

    def _arrays_or_images(self, path: Path, arrays: list[Path], images: list[Path]) -> list[Path]:
        """The kind that the model can take. Any picture can be resized to fit, so pictures never outvote an array."""
        if not (arrays and images):
            return arrays or images
        if not any(map(image_layout, self.inputs)):
            return arrays
        if not any(map(self._holds_an_input, arrays)):
            return images
        if len(arrays) > len(images):
            return arrays
        pattern = f"*{arrays[0].suffix} or *{images[0].suffix}"
        raise FileError(path, f"it holds both arrays and images that fit the model; choose with a pattern: {pattern}")

    def _holds_an_input(self, path: Path) -> bool:
        return any(fits_somehow(array, tensor) for array in open_arrays(path).values() for tensor in self.inputs)

    def _from_files(self, files: list[Path]) -> Iterator[Record]:
        """With several inputs, files whose paths differ only in the input's name make one record."""
        groups: dict[str, dict[Tensor, Any]] = defaultdict(dict)
        for path in files:
            self.files[path] = None
            arrays = open_arrays(path) if _kind(path) == "array" else {}
            if len(self.inputs) == 1 and _kind(path) != "array":
                yield Record(path, {self.inputs[0]: _open_for(path, self.inputs[0])})
            elif len(self.inputs) == 1 or len(arrays) > 1:
                yield self._record(path, arrays)
            else:
                tensor, group = self._input_in_path(path, arrays)
                if tensor in groups[group]:
                    raise FileError(path, f"it is the second file for input {tensor.name!r} of one sample")
                groups[group][tensor] = next(iter(arrays.values())) if arrays else _open_for(path, tensor)
                if len(groups[group]) == len(self.inputs):
                    yield Record(group, groups.pop(group))
        for group, found in groups.items():
            missing = [tensor for tensor in self.inputs if tensor not in found]
            raise FileError(group, f"there is no file for {wanted(missing)}")

    def _input_in_path(self, path: Path, arrays: Mapping[str, Data]) -> tuple[Tensor, str]:
        """The input that a file is for, and its path with `*` in place of what told."""
        if numbered := _POSITIONAL.fullmatch(path.stem):
            tensor = self._named(next(iter(arrays), "")) or self._named(path.stem)
            if tensor is not None or int(numbered[1]) < len(self.inputs):
                return tensor or self.inputs[int(numbered[1])], str(path.with_stem("*"))
        names = {_file_name(name): tensor for tensor in self.inputs for name in (*tensor.aliases, tensor.name) if name}
        for name in sorted(names, key=len, reverse=True):
            stem, count = re.subn(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "*", path.stem, count=1)
            if count:
                return names[name], str(path.with_stem(stem))
        if path.parent.name in names:
            return names[path.parent.name], str(path.parent.parent / "*" / path.stem)
        raise FileError(
            path,
            f"the model takes {wanted(self.inputs)}, and this file is not named after one of them; "
            "use a .npz with an array for each input",
        )

    def _named(self, name: str) -> Tensor | None:
        exact = [tensor for tensor in self.inputs if name == tensor.name]
        known = exact or [tensor for tensor in self.inputs if name in tensor.aliases]
        return known[0] if len(known) == 1 else None

    def _record(self, origin: Path | str, arrays: Mapping[str, Any]) -> Record:
        data = self._assign(origin, arrays)
        others = {name: array for name, array in arrays.items() if all(array is not used for used in data.values())}
        return Record(origin, data, others)

    def _assign(self, origin: Path | str, arrays: Mapping[str, Any]) -> dict[Tensor, Any]:
        """The array for each input: by name, else by position, else the only array that fits the only input.

        Other arrays, such as labels, are left out.
        """
        found = {tensor: array for name, array in arrays.items() if (tensor := self._named(name))}
        if len(found) == len(self.inputs):
            return found
        numbered = {int(match[1]): array for name, array in arrays.items() if (match := _POSITIONAL.fullmatch(name))}
        if not found and sorted(numbered) == list(range(len(self.inputs))):
            return {tensor: numbered[position] for position, tensor in enumerate(self.inputs)}
        if len(self.inputs) == 1:
            fitting = [array for array in arrays.values() if len(arrays) == 1 or fits_somehow(array, self.inputs[0])]
            if len(fitting) == 1:
                return {self.inputs[0]: fitting[0]}
        given = ", ".join(f"{name or 'one array'} {list(array.shape)}" for name, array in list(arrays.items())[:8])
        raise FileError(
            origin,
            f"the model takes {wanted(self.inputs)}, but this holds {given or 'no arrays'}; "
            "name each array after its input",
        )


def _kind(path: Path) -> str | None:
    return next((kind for kind, suffixes in _KINDS.items() if path.suffix.lower() in suffixes), None)


def _open_for(path: Path, tensor: Tensor) -> Any:
    return open_picture(path, tensor) if _kind(path) == "image" else open_raw(path, tensor)


def _matches(pattern: Path) -> list[Path]:
    """A folder that exists stands for itself, even with brackets in its name."""
    folder = next(filter(Path.is_dir, pattern.parents), Path())
    matches = glob.glob(str(pattern.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    return [folder / match for match in matches]


def visible_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def natural_order(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def _file_name(name: str) -> str:
    return re.sub(r"[/:]", "_", name)


def _is_array(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], list | tuple | Number) and _is_nested_numbers(source[0])
    return hasattr(source, "__array__") or isinstance(source, Number)


def _is_nested_numbers(item: Any) -> bool:
    return isinstance(item, Number) or (isinstance(item, list | tuple) and bool(item) and _is_nested_numbers(item[0]))


def _as_array(value: Any) -> Data | None:
    """The data as one array, or None for a list of arrays whose shapes differ."""
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(value, list | tuple) and isinstance(error, ValueError):
            return None
        raise FileError(IN_MEMORY, f"cannot turn a {type(value).__name__} into an array: {error}") from error
