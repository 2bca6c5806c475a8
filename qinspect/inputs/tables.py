"""CSV files, with a sample in each row: numbers, or a text in a titled column."""

from __future__ import annotations

import csv
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import fixed_sample_shape
from qinspect.inputs.layout import wanted
from qinspect.inputs.text import lines_of
from qinspect.model.graph import Tensor
from qinspect.wording import counted, listed
from qinspect_kernels.number_types import Array

TABLE_SUFFIXES = (".csv", ".tsv")
LABEL_TITLES = ("label", "labels", "class", "target", "y")
STATED_SEPARATOR = re.compile(r'"?sep=([^\r\n"])"?\r?\n', re.IGNORECASE)
"""The first line by which a CSV file tells Excel its separator."""

_ROWS_FOR_QUOTING = 10_000
"""So many rows show how a file uses quotation marks, so that a large one is not read to its end."""
_COMMENT = re.compile(r"#+\s")
"""Not a spreadsheet's error, such as #DIV/0!."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_INTEGER = re.compile(r"[+-]?\d{1,18}")


class Table:
    """A file's rows, read as they are asked for. Blank rows are left out, and so are comments above the first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = lines_of(path)
        self._lines_before = 0
        stated = None
        for line in lines:
            stated = stated or STATED_SEPARATOR.match(line)
            if line.strip(',;\t \n"') and not _COMMENT.match(line) and not STATED_SEPARATOR.match(line):
                break
            self._lines_before += 1
        else:
            raise FileError(path, "it holds no samples")
        self.separator = stated[1] if stated else next((mark for mark in "\t;," if mark in line), None)
        self._lines = chain([line], lines)

    def rows(self, *, is_text: bool) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells."""
        separator = self.separator or ("," if is_text else " ")
        lines = map(str.strip, self._lines) if separator == " " else self._lines
        has_own_quotes = is_text and separator == "\t" and not self._is_quoted()
        quoting: Literal[0, 3] = csv.QUOTE_NONE if has_own_quotes else csv.QUOTE_MINIMAL
        reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
        width = None
        try:
            for row in reader:
                line = self._lines_before + reader.line_num
                cells = [cell.strip() for cell in row]
                if not any(cells):
                    continue
                width = width or len(cells)
                if len(cells) < width or any(cells[width:]):
                    cause = f"line {line} has {counted(len(cells), 'column')}, but the first row has {width}"
                    raise FileError(self.path, f"{cause}; the file must hold one table, and nothing above or below it")
                yield line, cells[:width]
        except csv.Error as error:
            raise FileError(self.path, f"line {self._lines_before + reader.line_num} is not CSV: {error}") from None

    def _is_quoted(self) -> bool:
        """Whether its quotation marks can be those of a spreadsheet. In GLUE's files, they are part of the text."""
        reader = csv.reader(lines_of(self.path), delimiter="\t", skipinitialspace=True, strict=True)
        try:
            deque(islice(reader, _ROWS_FOR_QUOTING), 0)
        except csv.Error:
            return False
        return True


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def table_arrays(path: Path, inputs: Sequence[Tensor], steps: dict[str, None]) -> dict[str, Array]:
    """The table as arrays by name. Its columns go to the inputs of their titles, or else all to the only input.

    It adds to `steps` which titled columns it took.
    """
    table = Table(path)
    rows = list(table.rows(is_text=False))
    if not rows:
        raise FileError(path, "it holds no samples")
    has_titles = _are_titles(rows[0][1], table.separator)
    titles = rows.pop(0)[1] if has_titles else [str(number + 1) for number in range(len(rows[0][1]))]
    if not rows:
        raise FileError(path, "it holds no samples")
    if has_titles and _are_titles(rows[0][1], table.separator):
        cause = f"line {rows[0][0]} holds no numbers, and nor does the row above"
        raise FileError(path, f"{cause}; keep one row of titles at the top, and title a column of text `text`")
    lines = [line for line, _ in rows]
    columns = zip(titles, zip(*(cells for _, cells in rows), strict=True), strict=True)
    # pandas writes its row numbers in a column with no title.
    kept = [(title, cells) for title, cells in columns if title and any(cells)]
    labels = {title: np.array(cells) for title, cells in kept if title.lower() in LABEL_TITLES}
    names = {name for tensor in inputs for name in (tensor.name, *tensor.aliases)}
    mark = _decimal_mark(table.separator, [cells for _, cells in kept])
    if len(inputs) > 1 and sum(title in names for title, _ in kept) >= len(inputs):
        return labels | {title: _numbers(path, title, lines, cells, mark) for title, cells in kept if title in names}
    values = [_numbers(path, title, lines, cells, mark) for title, cells in kept if title not in labels]
    if not values:
        raise FileError(path, "it holds only labels")
    titles = [title for title, _ in kept if title not in labels]
    if has_titles:
        steps[f"the columns titled {listed(titles, 4)}, in the file's order"] = None
    return labels | {inputs[0].name: _shaped(path, np.stack(values, 1), inputs[0], titles if has_titles else [])}


def _are_titles(cells: Sequence[str], separator: str | None) -> bool:
    """Whether a first row is words, or pandas' titles for an array's columns, which count from 0."""
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell if separator == "," else cell.replace(",", "."))]
    counts_up = len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]
    return counts_up or not (numbers or any(cell.lower() in ("nan", "inf", "-inf") for cell in filled))


def _decimal_mark(separator: str | None, columns: Sequence[Sequence[str]]) -> str:
    """A comma where semicolons or tabs part the cells, and no number has a point."""
    has_point = any("." in cell and _NUMBER.fullmatch(cell) for cells in columns for cell in cells)
    return "," if separator in (";", "\t") and not has_point else "."


def _numbers(path: Path, title: str, lines: Sequence[int], cells: Sequence[str], decimal_mark: str) -> Array:
    if all(map(_INTEGER.fullmatch, cells)):
        return np.array([int(cell) for cell in cells], np.int64)
    spelled = [cell.replace(decimal_mark, ".") for cell in cells]
    for line, cell, number in zip(lines, cells, spelled, strict=True):
        if not _NUMBER.fullmatch(number) or math.isinf(float(number)):
            advice = "every column but `label` must hold plain numbers, and text needs the title `text`"
            raise FileError(path, f"line {line}, column {title}: {cell[:40]!r} is not a number; {advice}")
    return np.array([float(number) for number in spelled])


def _shaped(path: Path, values: Array, tensor: Tensor, titles: Sequence[str]) -> Array:
    """The rows in the input's shape if that is fixed, since a row has no shape of its own."""
    sample = fixed_sample_shape(tensor)
    if not sample:
        return values
    if math.prod(sample) != values.shape[1]:
        given = counted(values.shape[1], "value") + (f": {listed(titles, 4)}" if titles else "")
        cause = f"a sample for {wanted([tensor])} has {math.prod(sample):,} values, but a row has {given}"
        raise FileError(path, f"{cause}. Title a column of labels `label`, and remove any others")
    return values.reshape(len(values), *sample)
