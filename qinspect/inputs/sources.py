"""Finds the user's data, and gives each array to the input that it is meant for."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qinspect.errors import FileError
from qinspect.inputs.arrays import Data, open_arrays
from qinspect.inputs.decoders import can_fill
from qinspect.inputs.demands import wanted
from qinspect.inputs.images import open_picture
from qinspect.inputs.input_lists import InputList, is_input_list
from qinspect.inputs.layout import Record, fits_somehow
from qinspect.inputs.listing import kind_of, list_files
from qinspect.inputs.memory import as_array, is_array, load_tensors
from qinspect.inputs.processors.processor import Processor
from qinspect.inputs.raw_files import open_raw
from qinspect.inputs.roles import token_input
from qinspect.inputs.tables import table_arrays
from qinspect.inputs.text_samples import line_samples, row_samples
from qinspect.model.graph import Tensor

IN_MEMORY = "inputs"
"""What messages call data that has no file."""

_POSITIONAL = re.compile(r"(?:arr|input)_(\d+)")


@dataclass
class Finder:
    """Walks whatever the user passed, and remembers the files that it met and how it read them."""

    inputs: tuple[Tensor, ...]
    processor: Processor
    labels_file: Path | None = None
    """It is no input, even if it lies among them."""
    files: dict[Path, None] = field(default_factory=dict)
    skipped: set[Path] = field(default_factory=set)
    steps: dict[str, None] = field(default_factory=dict)

    def records(self, source: Any, origin: Path | str = IN_MEMORY) -> Iterator[Record]:
        if isinstance(source, str | os.PathLike):
            yield from self._from_files(self._list(Path(source)))
        elif isinstance(source, Mapping):
            yield from self._from_mapping(origin, source)
        elif self._is_positional(source):
            yield from self._from_mapping(origin, dict(enumerate(source)))
        elif labelled := self._with_labels(origin, source):
            self.steps["the last array of each batch taken as its labels"] = None
            yield from self._from_mapping(origin, labelled)
        elif is_array(source):
            yield from self._from_mapping(origin, {"": source})
        elif isinstance(source, Sequence) and source and all(isinstance(item, str | os.PathLike) for item in source):
            yield from self._from_files([file for item in source for file in self._list(Path(item))])
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            for item in source:
                yield from self.records(item, origin)
        elif hasattr(source, "__getitem__") and hasattr(source, "__len__") and not isinstance(source, bytes):
            for index in range(len(source)):  # torch's Dataset
                yield from self.records(source[index], origin)
        else:
            raise FileError(origin, f"cannot use a {type(source).__name__}; pass paths, arrays or mappings of arrays")

    @property
    def _sole_input(self) -> Tensor | None:
        """The input that is enough by itself: the only one, or a decoder's tokens."""
        if len(self.inputs) == 1:
            return self.inputs[0]
        tokens = token_input(self.inputs)
        return tokens if tokens and can_fill(self.inputs, [tokens]) else None

    def _is_positional(self, source: Any) -> bool:
        return isinstance(source, tuple | list) and len(source) == len(self.inputs) > 1 and all(map(is_array, source))

    def _with_labels(self, origin: Path | str, source: Any) -> dict[Any, Any] | None:
        """The arrays by name, if the source is a DataLoader's batch: the inputs, and then a label for each row."""
        if not isinstance(source, tuple | list) or len(source) < 2 or is_array(source) or not is_array(source[-1]):
            return None
        *given, labels = source
        if len(given) == 1 and self._is_positional(given[0]):
            given = given[0]
        tensors = [self._sole_input] if len(given) == 1 and self._sole_input else self.inputs
        if len(given) == 1 and isinstance(given[0], Mapping):
            named = dict(given[0])
        elif len(given) == len(tensors):
            named = {tensor.name: each for tensor, each in zip(tensors, given, strict=True)}
        else:
            return None
        if not named or not all(map(is_array, named.values())):
            return None
        first, last = (as_array(origin, each) for each in (next(iter(named.values())), labels))
        if first is None or last is None or last.ndim > first.ndim or last.shape[:1] not in ((), first.shape[:1]):
            return None
        are_classes = last.dtype.kind in "iu" and last.ndim < first.ndim
        if not are_classes and fits_somehow(last, tensors[0]):
            return None  # it is one more sample
        return named | {"labels": labels}

    def _from_mapping(self, origin: Path | str, source: Mapping[Any, Any]) -> Iterator[Record]:
        named = {f"arr_{name}" if isinstance(name, int) else str(name): value for name, value in source.items()}
        arrays = {name: as_array(origin, value) for name, value in named.items()}
        if all(array is not None for array in arrays.values()):
            yield self._record(origin, arrays)
            return
        # Samples of varying lengths, as a tokenizer gives without padding.
        if len({len(value) if isinstance(value, Sequence) else None for value in named.values()}) > 1:
            raise FileError(origin, "with samples of varying lengths, give each input a list of the same length")
        for values in zip(*named.values(), strict=True):
            yield from self._from_mapping(origin, dict(zip(named, values, strict=True)))

    def _list(self, path: Path) -> list[Path]:
        chosen, skipped = list_files(path, self.inputs, self.labels_file)
        self.skipped.update(skipped)
        return chosen

    def _whole_samples(self, path: Path) -> Iterable[Record] | None:
        """The records of a file that gives every input by itself, or None for arrays and plain images."""
        kind = kind_of(path)
        if kind == "sound":
            return [self.processor.sound_record(path)]
        if kind == "image":
            record = self.processor.image_record(path)
            return None if record is None else [record]
        if kind == "text" and is_input_list(path):
            return InputList(path, self.inputs, self.files, self.steps).records(self._named)
        if kind not in ("text", "table"):
            return None
        samples = line_samples(path) if kind == "text" else row_samples(path, token_input(self.inputs) is not None)
        if samples is None:
            return [self._record(path, table_arrays(path, self.inputs, self.steps))]
        return (self.processor.text_record(path, texts, fields) for texts, fields in samples)

    def _from_files(self, files: list[Path]) -> Iterator[Record]:
        """The records in these files.

        With several inputs, files whose paths differ only in the input's name make one record.
        """
        groups: dict[str, dict[Tensor, Any]] = defaultdict(dict)
        for path in files:
            self.files[path] = None
            if (records := self._whole_samples(path)) is not None:
                yield from records
                continue
            arrays: dict[str, Any] = open_arrays(path) if kind_of(path) == "array" else {}
            if kind_of(path) == "torch":
                loaded = load_tensors(path)
                if not hasattr(loaded, "detach"):
                    yield from self.records(loaded, path)
                    continue
                arrays = {"": as_array(path, loaded)}
            if len(self.inputs) == 1 and kind_of(path) in ("image", "raw"):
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
            if not can_fill(self.inputs, found):
                missing = [tensor for tensor in self.inputs if tensor not in found]
                raise FileError(group, f"there is no file for {wanted(missing)}")
            yield Record(group, found)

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
        if self._sole_input is not None:
            return self._sole_input, str(path)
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
        if len(found) == len(self.inputs) or can_fill(self.inputs, found):
            return found
        numbered = {int(match[1]): array for name, array in arrays.items() if (match := _POSITIONAL.fullmatch(name))}
        if not found and sorted(numbered) == list(range(len(self.inputs))):
            return {tensor: numbered[position] for position, tensor in enumerate(self.inputs)}
        if not found and (sole := self._sole_input) and (len(self.inputs) == 1 or len(arrays) == 1):
            fitting = [array for array in arrays.values() if len(arrays) == 1 or fits_somehow(array, sole)]
            if len(fitting) == 1:
                return {sole: fitting[0]}
        given = ", ".join(f"{name or 'one array'} {list(array.shape)}" for name, array in list(arrays.items())[:8])
        raise FileError(
            origin,
            f"the model takes {wanted(self.inputs)}, but this holds {given or 'no arrays'}; "
            "name each array after its input",
        )


def _open_for(path: Path, tensor: Tensor) -> Any:
    return open_picture(path, tensor) if kind_of(path) == "image" else open_raw(path, tensor)


def _file_name(name: str) -> str:
    return re.sub(r"[/:]", "_", name)
