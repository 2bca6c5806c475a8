"""The number of a class that goes by a name: in a file of labels, or as the folder that a sample lies in."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from qinspect.errors import FileError
from qinspect.wording import listed

_PLACEHOLDER = re.compile(r"LABEL_\d+")
"""Transformers names the classes so where nobody has named them."""
_WORDNET_ID = re.compile(r"n\d{8}")
"""ImageNet names its folders so, and numbers its classes in their order."""


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", " ")


class ClassNames:
    """The names in a config.json. Case and underscores do not matter, and one of a list of synonyms will do."""

    def __init__(self, classes: Iterable[tuple[str, int]]) -> None:
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        for name, number in classes:
            self._exact[name].add(number)
            for synonym in (name, *name.split(",")):
                self._loose[_plain(synonym)].add(number)
        self.names = [name for name in self._exact if not _PLACEHOLDER.fullmatch(name)]

    def number(self, origin: Path | str, name: str) -> int | None:
        """The number of the class with this name, or None. Raises FileError if several have it, as ImageNet's crane."""
        numbers = self._exact.get(name) or self._loose.get(_plain(name), set())
        if len(numbers) > 1:
            raise FileError(origin, f"config.json calls classes {listed(sorted(numbers))} {name!r}; give its number")
        return min(numbers, default=None)


def number_folders(root: Path, names: ClassNames, class_counts: Collection[int]) -> tuple[dict[str, int], str]:
    """The class of each subfolder, and a phrase on how that was told.

    `class_counts` are the sizes that the model's outputs state for their last axes.
    """
    folders = sorted(path.name for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))
    if not folders:
        raise FileError(root, "it has no folder for each class")
    known = {folder: number for folder in folders if (number := names.number(root, folder)) is not None}
    if len(known) == len(folders):
        return known, "by the classes' names in config.json"
    if all(re.fullmatch(r"[0-9]{1,9}", folder) for folder in folders):
        return {folder: int(folder) for folder in folders}, "whose names are the classes' numbers"
    advice = "name each folder by its class's number"
    if names.names and not all(map(_WORDNET_ID.fullmatch, folders)):
        unknown = next(folder for folder in folders if folder not in known)
        raise FileError(
            root, f"config.json has no class {unknown!r}, only {listed(names.names)}; use those, or {advice}"
        )
    if class_counts and len(folders) not in class_counts:
        cause = f"it has {len(folders)} folders, but the model has {listed(sorted(class_counts))} classes"
        raise FileError(root, f"{cause}, so their order does not number them; {advice}")
    return {folder: number for number, folder in enumerate(folders)}, "numbered in alphabetical order"
