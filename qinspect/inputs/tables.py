"""Tables of numbers, with a sample in each row."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.delimited import Table, is_number
from qinspect.inputs.demands import fixed_sample_shape, wanted
from qinspect.model.graph import Tensor
from qinspect.wording import counted, listed
from qinspect_kernels.number_types import Array

TABLE_SUFFIXES = (".csv", ".tsv")
LABEL_TITLES = ("label", "labels", "class", "target", "y")
_INTEGER = re.compile(r"[+-]?\d{1,18}")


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
    numbers = [cell for cell in filled if is_number(cell if separator == "," else cell.replace(",", "."))]
    counts_up = len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]
    return counts_up or not (numbers or any(cell.lower() in ("nan", "inf", "-inf") for cell in filled))


def _decimal_mark(separator: str | None, columns: Sequence[Sequence[str]]) -> str:
    """A comma where semicolons or tabs part the cells, and no number has a point."""
    has_point = any("." in cell and is_number(cell) for cells in columns for cell in cells)
    return "," if separator in (";", "\t") and not has_point else "."


def _numbers(path: Path, title: str, lines: Sequence[int], cells: Sequence[str], decimal_mark: str) -> Array:
    if all(map(_INTEGER.fullmatch, cells)):
        return np.array([int(cell) for cell in cells], np.int64)
    spelled = [cell.replace(decimal_mark, ".") for cell in cells]
    for line, cell, number in zip(lines, cells, spelled, strict=True):
        if not is_number(number) or math.isinf(float(number)):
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
