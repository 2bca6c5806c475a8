"""The text that a checkpoint runs on: the documents in .txt and .jsonl files, joined."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qinspect.errors import FileError
from qinspect.inputs.paths import files_at
from qinspect.inputs.text_files import json_records, read_pieces, text_of
from qinspect.model.request import is_random
from qinspect.wording import counted, listed

_SUFFIXES = (".txt", ".jsonl", ".md", ".raw")
"""WikiText, on which perplexity is usually given, comes as .raw."""
_KINDS = "a checkpoint runs on text: give .txt or .jsonl files, or a folder of them"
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
                yield read_pieces(file, lambda stream: stream.read(_PIECE_CHARACTERS))


def open_text(source: Any, max_chunks: int | None = None) -> Text:
    """The text at a path or glob, or at a list of them. Raises FileError if its start cannot be read."""
    paths = list(source) if isinstance(source, list | tuple) else [source]
    if is_random(source) or not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise FileError("--inputs", _KINDS)
    name = listed(paths, 1)
    if max_chunks is not None and max_chunks < 1:
        raise FileError(name, f"--max-samples must be at least 1, not {max_chunks}")
    found = [file for path in paths for file in files_at(Path(path))]
    files = tuple(file for file in found if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise FileError(name, _KINDS)
    text = Text(name, files, len(found) - len(files), max_chunks)
    if next(text.pieces(), None) is None:
        raise FileError(name, "it holds no text")
    return text
