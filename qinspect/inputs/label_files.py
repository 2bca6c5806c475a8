"""Reads a text file of labels: one on each line, or each beside the name of its file."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.delimited import STATED_SEPARATOR, is_number, separator_in, split_rows
from qinspect.inputs.tables import LABEL_TITLES
from qinspect.inputs.text_files import lines_of
from qinspect.wording import listed
from qinspect_kernels.number_types import Array

_FILE_AND_LABEL = re.compile(r'^([^\t;,"]+\.[A-Za-z]\w*) +([^\W\d][^\t\d"]*|-?\d+)$')
"""A line in which spaces part the two, though either may have spaces of its own."""


def read_labels(path: Path, numbered: Callable[[str], str] = str) -> tuple[Array, dict[str, int]]:
    """The labels in order and, if another column names files, by those names too.

    `numbered` spells a class's name as its number, and returns any other text as it is.
    """
    rows = _rows(path, numbered)
    has_titles = bool(rows) and _are_titles(rows[0], rows[-1])
    titles = [title.lower() for title in rows.pop(0)] if has_titles else []
    if not rows:
        raise FileError(path, "it holds no labels")
    for row in rows:
        if len(row) != len(rows[-1]):
            raise FileError(path, f"the row {listed(row, None)!r} has other columns than the last line")
    columns = list(zip(*rows, strict=True))
    labels = label_column(path, titles, columns)
    names = next((column for column in columns if any(map(_is_file_name, column))), ())
    by_file: dict[str, int] = {}
    for name, label in zip(names, labels, strict=False):
        if by_file.setdefault(Path(name.replace("\\", "/")).as_posix(), label) != label:
            raise FileError(path, f"it gives {name} two different labels; keep one, or add the files' folders")
    return np.array(labels), by_file


def _rows(path: Path, numbered: Callable[[str], str]) -> list[list[str]]:
    """The rows of cells. The last line shows the separator, since the first may be a heading or a single title."""
    lines = [line.strip() for line in lines_of(path)]
    stated = STATED_SEPARATOR.match(f"{lines[0]}\n") if lines else None
    lines = [numbered(line) if line.strip(",;") and not line.startswith("#") else "" for line in lines[bool(stated) :]]
    last = next(filter(None, reversed(lines)), "")
    if stated:
        separator = stated[1]
    elif _FILE_AND_LABEL.match(last):
        separator = " "
    else:
        separator = separator_in(last) or (" " if " " in last else ",")
    cut = [_FILE_AND_LABEL.sub(r'"\1" "\2"', line) for line in lines] if separator == " " else lines
    rows = [[*map(numbered, cells)] for _, cells in split_rows(path, cut, separator, lines_before=bool(stated))]
    if _starts_with_a_heading(rows):
        first = next(filter(None, lines))
        raise FileError(path, f"its first line, {first!r}, is not part of the table; remove it, or start it with #")
    return rows


def may_name_a_class(cell: str) -> bool:
    return bool(cell) and not (_is_whole_number(cell) or _is_file_name(cell) or cell.lower() in LABEL_TITLES)


def _are_titles(first: Sequence[str], last: Sequence[str]) -> bool:
    """Whether the first row has no number where the last has one. A title may name a class, such as ImageNet's file."""
    if len(first) != len(last):
        return not _has_a_number(first)
    return not any(_is_whole_number(a) and _is_whole_number(b) for a, b in zip(first, last, strict=True))


def _starts_with_a_heading(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first line stands above the columns' titles, or is words and a number that fit no columns."""
    if len(rows) < 3:
        return False
    first, second, *_, last = rows
    is_above_titles = any(cell.lower() in LABEL_TITLES for cell in second)
    is_above_titles |= not _has_a_number(second) and len(list(filter(None, first))) < len(second)
    is_misfit = _has_a_number(first) and len(first) != len(second) == len(last)
    return not _is_whole_number(first[0]) and not any(map(_is_file_name, first)) and (is_above_titles or is_misfit)


def _has_a_number(row: Sequence[str]) -> bool:
    return any(map(_is_whole_number, row))


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_whole_number(cell: str) -> bool:
    return is_number(cell.replace(",", ".")) and _number(cell).is_integer() and abs(_number(cell)) < 2**63


def _is_file_name(cell: str) -> bool:
    return Path(cell).suffix[1:].isalpha()


def label_column(path: Path, titles: Sequence[str], columns: Sequence[Sequence[str]]) -> list[int]:
    """The labels in the column that is titled for them, or else in the only one of whole numbers."""
    titled = [column for title, column in zip(titles, columns, strict=False) if title in LABEL_TITLES]
    numeric = [column for column in titled or columns if all(map(_is_whole_number, column))]
    if len(numeric) > 1:
        raise FileError(path, "several columns hold numbers; give the labels' column the title `label`")
    if not numeric:
        cell = next(cell for cell in (titled or columns)[-1] if not _is_whole_number(cell))
        advice = "give each sample's class as a whole number, counted from 0, or by its name in config.json"
        raise FileError(path, f"{cell!r} is no label; {advice}")
    return [int(_number(cell)) for cell in numeric[0]]
