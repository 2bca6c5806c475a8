"""Users' text: .txt and .jsonl files, by name, folder or glob."""

from __future__ import annotations

import codecs
import glob
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from qinspect.errors import FileError
from qinspect.model.request import is_random
from qinspect.wording import counted, listed

_SUFFIXES = (".txt", ".jsonl", ".md", ".raw")
"""WikiText, on which perplexity is usually given, comes as .raw."""
_KINDS = "a checkpoint runs on text: give .txt or .jsonl files, or a folder of them"
_NOT_TEXT = "this is not UTF-8 text; save it as UTF-8"
_PIECE_CHARACTERS = 1 << 16


@dataclass(frozen=True)
class Text:
    """The files that hold the text. It pickles, so a child process reads them itself."""

    name: str
    files: tuple[Path, ...]
    skipped: int = 0
    """How many other files the folders hold."""
    max_chunks: int | None = None

    @property
    def description(self) -> str:
        remarks = [f"{len(self.files)} files"] if len(self.files) > 1 else []
        remarks += [f"{counted(self.skipped, 'other file')} skipped"] if self.skipped else []
        return f"{self.name} ({'; '.join(remarks)})" if remarks else self.name

    def pieces(self) -> Iterator[str]:
        """The documents with a blank line between them, a little at a time, so that only what is used is read.

        A document is a plain file, or a line of a .jsonl file. Those that are blank are left out.
        """
        separator = ""
        for document in self._documents():
            start = ""
            for piece in document:
                start += piece
                if piece.strip():
                    yield separator + start
                    yield from document
                    separator = "\n\n"

    def _documents(self) -> Iterator[Iterator[str]]:
        for file in self.files:
            if file.suffix.lower() == ".jsonl":
                yield from (iter([text_of(file, line, record)]) for line, record in json_records(file))
            else:
                yield _read(file, lambda stream: stream.read(_PIECE_CHARACTERS))


def open_text(source: Any, max_chunks: int | None = None) -> Text:
    """The text at a path or glob, or at a list of them. Raises FileError if its start cannot be read."""
    paths = list(source) if isinstance(source, list | tuple) else [source]
    if is_random(source) or not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise FileError("--inputs", _KINDS)
    name = listed(paths, 1)
    if max_chunks is not None and max_chunks < 1:
        raise FileError(name, f"--max-samples must be at least 1, not {max_chunks}")
    found = [file for path in paths for file in _files_at(Path(path))]
    files = tuple(file for file in found if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise FileError(name, _KINDS)
    text = Text(name, files, len(found) - len(files), max_chunks)
    if next(text.pieces(), None) is None:
        raise FileError(name, "it holds no text")
    return text


def _files_at(path: Path) -> list[Path]:
    """The file itself, or the visible files under a folder or a glob, in order of name."""
    if path.is_file():
        return [path]
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    matches = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207  (Path.glob lists hidden files)
    if not matches:
        raise FileError(path, "there is no such file or folder")
    return [match for match in matches if match.is_file()]


def _read(file: Path, next_piece: Callable[[TextIO], str]) -> Iterator[str]:
    """A file's text, in pieces. It is UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it."""
    try:
        with file.open("rb") as raw:
            is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with file.open(encoding="utf-16" if is_utf16 else "utf-8-sig") as stream:
            while piece := next_piece(stream):
                if "\0" in piece:
                    raise FileError(file, f"it holds NUL characters, so {_NOT_TEXT}")
                yield piece
    except OSError as error:
        raise FileError(file, error.strerror or str(error)) from None
    except UnicodeError:
        raise FileError(file, _NOT_TEXT) from None


def lines_of(file: Path) -> Iterator[str]:
    """A text file's lines, each with its line break."""
    return _read(file, lambda stream: stream.readline())


def json_records(file: Path) -> Iterator[tuple[int, Any]]:
    """Each record of a .jsonl file, after its line's number."""
    for number, line in enumerate(lines_of(file), 1):
        if not line.strip():
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError):
            raise FileError(file, f"line {number} is not JSON; each line must hold one whole record") from None


def text_of(file: Path, line: int, record: Any) -> str:
    """The record's text. Raises FileError if it has none."""
    text = _text_in(record)
    if text is None:
        has = f"has {listed(list(record))}, but" if isinstance(record, dict) and record else "has"
        raise FileError(file, f'line {line} {has} no "text", "messages" or "conversations" with strings in it')
    return well_formed(text)


def well_formed(text: str) -> str:
    """The text without halves of surrogate pairs, which JSON can spell."""
    return text.encode(errors="replace").decode()


def _text_in(record: Any) -> str | None:
    """A string itself, an object's "text", or what is said in its chat with a blank line between."""
    if not isinstance(record, dict):
        return record if isinstance(record, str) else None
    if "text" in record and isinstance(record["text"], str | None):
        return record["text"] or ""
    turns = _objects_in(record.get("messages") or record.get("conversations"))
    said = [text for turn in turns for text in _said_in(turn)]
    return "\n\n".join(said) if said else None


def _said_in(turn: dict[str, Any]) -> list[str]:
    """A turn's texts: its "content", whole or in parts, as OpenAI's chats have it, or ShareGPT's "value"."""
    content = turn.get("content", turn.get("value"))
    candidates = [content, *(part.get("text") for part in _objects_in(content))]
    return [each for each in candidates if isinstance(each, str)]


def _objects_in(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
