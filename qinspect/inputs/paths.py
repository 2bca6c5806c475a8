"""The files that a path, a folder or a glob stands for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from qinspect.errors import FileError


def files_at(path: Path) -> list[Path]:
    """The file itself, or the visible files under a folder or a glob, in natural order. Raises FileError."""
    path = path.expanduser()
    matches = [path] if path.exists() else _matches(path)
    if not matches:
        raise FileError(path, "no such file or folder, and no file matches it as a pattern")
    return sorted({file for match in matches for file in visible_files(match)}, key=natural_order)


def _matches(pattern: Path) -> list[Path]:
    """The paths that match a glob. A folder that exists stands for itself, even with brackets in its name."""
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
    """A sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]
