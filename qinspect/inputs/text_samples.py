"""The samples in a file of text, for a tokenizer: a text or a pair of texts in each line, record or row."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

from qinspect.errors import FileError
from qinspect.inputs.delimited import Table, is_number
from qinspect.inputs.text_files import json_records, lines_of, text_of, well_formed
from qinspect.wording import listed

_PAIR_TITLES = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    *((first, second) for first in ("query", "question") for second in ("context", "document", "passage")),
    ("query", "text"),
    ("question", "sentence"),
)
"""As Transformers, GLUE, SQuAD and rerankers name a pair's two texts, in the order that the model takes them."""
_TEXT_TITLES = ("text", "sentence")
_TITLE_THEM = "title the text's column `text`, and that of a pair's second text `text_pair`"
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")
"""Chinese and Japanese have no spaces, so two of their characters count as a word."""
_TITLE_WORDS = 3
"""The most words that a column's title is taken to have."""
_ROWS_LOOKED_AT = 10
"""To tell what a file holds."""


class TextSample(NamedTuple):
    texts: tuple[str, ...]
    """One text, or the two of a pair."""
    fields: Mapping[str, Any]
    """The whole record or row, which may hold a label."""


def line_samples(path: Path) -> Iterator[TextSample]:
    """The samples of a .txt or .jsonl file. Those that are blank are left out."""
    if path.suffix.lower() == ".jsonl":
        return (sample for sample in _from_records(path) if any(map(str.strip, sample.texts)))
    start = list(islice(_filled_lines(path), _ROWS_LOOKED_AT))
    if sum("\t" in line for line in start) * 2 <= len(start):
        return (TextSample((line,), {}) for line in _filled_lines(path))
    samples = row_samples(path, takes_tokens=True)
    if samples is None:
        raise FileError(path, f"its lines have tabs, but are no pairs of texts; {_TITLE_THEM}, or name numbers .tsv")
    return samples


def _filled_lines(path: Path) -> Iterator[str]:
    return filter(None, map(str.strip, lines_of(path)))


def _from_records(path: Path) -> Iterator[TextSample]:
    for number, record in json_records(path):
        fields = record if isinstance(record, dict) else {}
        titles = _text_titles(path, [name for name, value in fields.items() if isinstance(value, str)])
        texts = record if isinstance(record, list) else [fields[title] for title in titles]
        if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
            texts = [text_of(path, number, record)]
        yield TextSample(tuple(map(well_formed, texts)), fields)


def _text_titles(path: Path, titles: Collection[str]) -> tuple[str, ...]:
    """Those of the titles that name a pair's two texts, or else the one that names a text. They may be in any case."""
    spelled = {title.lower(): title for title in titles}
    pair = next((pair for pair in _PAIR_TITLES if spelled.keys() >= set(pair)), None)
    wanted = pair or _TEXT_TITLES
    if sum(title.lower() in wanted for title in titles) > (2 if pair else 1):
        raise FileError(path, f"several columns or fields are titled {' or '.join(wanted)}; keep one of each")
    return tuple(spelled[title] for title in wanted if title in spelled)


def row_samples(path: Path, takes_tokens: bool) -> Iterator[TextSample] | None:
    """The samples of a table of text, or None for a table of numbers."""
    rows, ahead = tee(Table(path).rows(is_text=True))
    start = [cells for _, cells in islice(ahead, _ROWS_LOOKED_AT if takes_tokens else 1)]
    titles = [title.strip('"') for cells in start[:1] for title in cells]
    if named := _text_titles(path, titles):
        return _from_rows(path, islice(rows, 1, None), titles, [titles.index(title) for title in named])
    if not takes_tokens:
        return None
    if _are_untitled_pairs(start):
        return _from_rows(path, rows, [], [0, 1])
    if _most_words(chain(*start[1:])) > 1:
        shown = listed([repr(title[:40]) for title in titles if title], 4)
        raise FileError(path, f"it holds text, but its first row has {shown}; start with titles, and {_TITLE_THEM}")
    return None


def _are_untitled_pairs(rows: Sequence[Sequence[str]]) -> bool:
    """Whether a table starts with two columns of text, and has neither titles nor a column of labels."""
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    if len(columns) != 2 or not all(rows[0][:2]):
        return False
    has_titles = _most_words(rows[0]) <= _TITLE_WORDS < _most_words(chain(*rows))
    return not has_titles and not any(_are_labels(column[1:] or column) for column in columns)


def _are_labels(cells: Sequence[str]) -> bool:
    """Whether a column holds numbers, or single words that repeat."""
    return _most_words(cells) <= 1 and (any(map(is_number, cells)) or len(set(cells)) < len(cells))


def _most_words(cells: Iterable[str]) -> int:
    """The most words in any of the cells. Numbers do not count, since a table of tokens may have spaces between."""
    return max((sum(not is_number(word) for word in _WORD.findall(cell)) for cell in cells), default=0)


def _from_rows(
    path: Path, rows: Iterator[tuple[int, list[str]]], titles: list[str], columns: list[int]
) -> Iterator[TextSample]:
    for line, cells in rows:
        texts = tuple(cells[column] for column in columns)
        if not all(texts):
            raise FileError(path, f"line {line} has no text" + (" in one of its two columns" if texts[1:] else ""))
        yield TextSample(texts, dict(zip(titles, cells, strict=False)))
