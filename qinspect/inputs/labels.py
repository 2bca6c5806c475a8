"""The right class of each sample, from an array among the inputs, a file of its own, or the folder that it is in."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import ARRAY_SUFFIXES, open_arrays
from qinspect.inputs.class_names import ClassNames, number_folders
from qinspect.inputs.label_files import label_column, may_name_a_class, read_labels
from qinspect.inputs.layout import Split
from qinspect.inputs.memory import TORCH_SUFFIXES, as_array, load_tensors
from qinspect.inputs.processors.folder import Folder
from qinspect.inputs.tables import LABEL_TITLES
from qinspect.model.graph import Tensor
from qinspect.wording import counted, listed
from qinspect_kernels.number_types import Array


class Labels:
    """The right class of each sample.

    `source` is the name of an array among the inputs, a file, a folder of class folders, or an array.
    """

    def __init__(self, source: Any, folder: Folder, outputs: Sequence[Tensor]) -> None:
        self._folder = folder
        self._class_counts = {size for tensor in outputs if tensor.shape and (size := tensor.shape[-1].exact)}
        self.steps: dict[str, None] = {}
        """A phrase on how names became numbers, if any did."""
        is_text = isinstance(source, str | os.PathLike)
        self._origin = str(source) if is_text else "labels"
        self.file = Path(source).expanduser() if is_text and Path(source).expanduser().is_file() else None
        self._in_order: Array | None = None
        self._by_file: dict[str, int] = {}
        if not is_text:
            self._in_order = _class_indices(self._origin, source)
        elif self.file is not None and self.file.suffix.lower() in (*ARRAY_SUFFIXES, *TORCH_SUFFIXES):
            self._in_order = _class_indices(self.file, _only_array(self.file))
        elif self.file is not None:
            self._in_order, self._by_file = read_labels(self.file, self._numbered)

    @cached_property
    def _names(self) -> ClassNames:
        try:
            return ClassNames(self._folder.classes())
        except FileError:
            if self._folder.is_given:
                raise
            return ClassNames(())  # a config.json that merely lies near the model may be another program's

    def _numbered(self, name: str) -> str:
        """A class's name as its number. Anything else is returned as it is."""
        if not may_name_a_class(name):
            return name
        number = self._names.number(self._origin, name)
        if number is None:
            return name
        self.steps["labels numbered by the classes' names in config.json"] = None
        return str(number)

    @cached_property
    def _class_folders(self) -> dict[str, int]:
        numbers, how = number_folders(Path(self._origin).expanduser(), self._names, self._class_counts)
        self.steps[f"labels from {counted(len(numbers), 'class folder')}, {how}"] = None
        return numbers

    def _of_class_folder(self, path: Path) -> int:
        root = Path(self._origin).expanduser().resolve()
        above = [folder.name for folder in path.absolute().parents if folder.parent.resolve() == root]
        if not above or above[0] not in self._class_folders:
            raise FileError(path, f"it is in none of the class folders in {self._origin}")
        return self._class_folders[above[0]]

    @property
    def count(self) -> int | None:
        """How many labels there are, if they are a list that goes by the samples' order."""
        return None if self._in_order is None or self._by_file else len(self._in_order)

    def check_count(self, samples: int) -> None:
        """Raises FileError unless a list of labels has one for each of these samples, which are all there are."""
        if self.count not in (None, samples):
            raise self._miscount(counted(samples, "sample"))

    def of(self, split: Split, samples_before: int) -> Iterator[Array]:
        """The labels of each piece of one record."""
        each = split.whole or 1
        labels = self._of_record(split, samples_before)
        if split.count == 1:
            yield labels
        elif len(labels) not in (split.count, split.count * each) and self.count is None:
            raise FileError(split.record.origin, f"it has {split.count * each} samples, but {len(labels)} labels")
        else:
            step = 1 if len(labels) == split.count else each
            for start in range(0, split.count * step, step):
                if start + step > len(labels):
                    raise self._miscount("more samples")
                yield labels[start : start + step]

    def _of_record(self, split: Split, samples_before: int) -> Array:
        record = split.record
        if self._by_file:
            return np.array([self._of_file(Path(record.origin))])
        if self._in_order is not None:
            if samples_before >= len(self._in_order):
                raise self._miscount("more samples")
            return self._in_order[samples_before : samples_before + split.count * (split.whole or 1)]
        in_any_case = [name for name in record.others if name.lower() == self._origin.lower()]
        if in_any_case:
            name = self._origin if self._origin in in_any_case else in_any_case[0]
            return _class_indices(record.origin, self._as_numbers(record.origin, record.others[name]))
        if Path(self._origin).expanduser().is_dir():
            return np.full(split.count * (split.whole or 1), self._of_class_folder(Path(record.origin)))
        others = listed(list(record.others), 8) or "no other arrays"
        cause = f"there is no such file, and no such array in {record.origin}, which has {others}"
        raise FileError(f"--labels {self._origin}", cause)

    def _as_numbers(self, origin: Path | str, labels: Any) -> Any:
        """The labels, with numbers for those that a table or a record gives as text."""
        if not (isinstance(labels, str) or (isinstance(labels, np.ndarray) and labels.dtype.kind == "U")):
            return labels
        cells = [self._numbered(str(cell)) for cell in np.ravel(labels)]
        return label_column(Path(origin), (), [cells])

    def _of_file(self, path: Path) -> int:
        """The label of the longest listed ending of the path."""
        for start in range(len(path.parts)):
            ending = Path(*path.parts[start:])
            if ending.as_posix() in self._by_file:
                return self._by_file[ending.as_posix()]
        raise FileError(self._origin, f"it has no label for {path.name}")

    def _miscount(self, samples: str) -> FileError:
        assert self._in_order is not None
        return FileError(self._origin, f"it has {counted(len(self._in_order), 'label')}, but there are {samples}")


def _only_array(path: Path) -> Any:
    loaded = load_tensors(path) if path.suffix.lower() in TORCH_SUFFIXES else open_arrays(path)
    arrays = {str(name): array for name, array in loaded.items()} if isinstance(loaded, Mapping) else {"": loaded}
    named = [array for name, array in arrays.items() if len(arrays) == 1 or name.lower() in LABEL_TITLES]
    if len(named) != 1:
        raise FileError(path, f"it holds {listed(list(arrays), 8) or 'no arrays'}; name the labels' array `labels`")
    return named[0]


def _class_indices(origin: Path | str, data: Any) -> Array:
    """The labels as integers. Rows that hold a single 1 among zeros are one-hot, and give its index."""
    is_pickled = getattr(getattr(data, "dtype", None), "hasobject", False)
    labels = None if is_pickled else as_array(origin, data)
    labels = None if labels is None else np.atleast_1d(labels)
    if labels is None or labels.dtype.kind not in "biuf" or not _are_whole(labels.astype(np.float64)):
        raise FileError(origin, "labels must be whole numbers: each sample's class, counted from 0")
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1)
    return labels.astype(np.int64)


def _are_whole(values: Array) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) < 2**63)).all())
