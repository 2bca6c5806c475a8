"""Splits CSV and its kin into rows of cells, for tables of numbers, of text and of labels."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from qinspect.errors import FileError
from qinspect.inputs.text_files import lines_of
from qinspect.wording import counted

STATED_SEPARATOR = re.compile(r'"?sep=([^\r\n"])"?\r?\n', re.IGNORECASE)
"""The first line by which a CSV file tells Excel its separator."""

_ROWS_FOR_QUOTING = 10_000
"""So many rows show how a file uses quotation marks, so that a large one is not read to its end."""
_COMMENT = re.compile(r"#+\s")
"""Not a spreadsheet's error, such as #DIV/0!."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def separator_in(line: str) -> str | None:
    """The mark that parts this line's cells. A comma comes last, since it may be a decimal mark."""
    return next((mark for mark in "\t;," if mark in line), None)


def split_rows(
    path: Path, lines: Iterable[str], separator: str, *, lines_before: int = 0, is_quoted: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield lines_before + reader.line_num, cells
    except csv.Error as error:
        raise FileError(path, f"line {lines_before + reader.line_num} is not CSV: {error}") from None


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
        self.separator = stated[1] if stated else separator_in(line)
        self._lines = chain([line], lines)

    def rows(self, *, is_text: bool) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells."""
        by_suffix = "\t" if self.path.suffix.lower() == ".tsv" else ","
        separator = self.separator or (by_suffix if is_text else " ")
        lines = map(str.strip, self._lines) if separator == " " else self._lines
        is_quoted = not is_text or separator != "\t" or self._is_quoted()
        width = None
        rows = split_rows(self.path, lines, separator, lines_before=self._lines_before, is_quoted=is_quoted)
        for line, cells in rows:
            width = width or len(cells)
            if len(cells) < width or any(cells[width:]):
                cause = f"line {line} has {counted(len(cells), 'column')}, but the first row has {width}"
                raise FileError(self.path, f"{cause}; the file must hold one table, and nothing above or below it")
            yield line, cells[:width]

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
