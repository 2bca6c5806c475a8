"""Users' text, for a language model: .txt and .jsonl files, by name, folder or glob."""

from __future__ import annotations

import glob
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qinspect.errors import FileError
from qinspect.model.text_files import read_text
from qinspect.wording import counted, listed

_SUFFIXES = (".txt", ".jsonl", ".md", ".raw")
"""WikiText, on which perplexity is usually given, comes as .raw."""
_KINDS = "a checkpoint runs on text: give .txt or .jsonl files, or a folder of them"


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

    def documents(self) -> Iterator[str]:
        """The text of each plain file, and of each line of a .jsonl file, apart from those that are blank."""
        for file in self.files:
            content = read_text(file)
            if "\0" in content:
                raise FileError(file, "it holds NUL characters, so it is not UTF-8 text; save it as UTF-8")
            found = _records(file, content) if file.suffix.lower() == ".jsonl" else [content]
            yield from filter(str.strip, found)


def open_text(source: Any, max_chunks: int | None = None) -> Text:
    """The text at a path or glob, or at a list of them. Raises FileError if its start cannot be read."""
    paths = list(source) if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise FileError("--inputs", _KINDS)
    name = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    if max_chunks is not None and max_chunks < 1:
        raise FileError(name, f"--max-samples must be at least 1, not {max_chunks}")
    found = [file for path in paths for file in _files_at(Path(path))]
    files = tuple(file for file in found if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise FileError(name, _KINDS)
    text = Text(name, files, len(found) - len(files), max_chunks)
    if next(text.documents(), None) is None:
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


def _records(file: Path, content: str) -> Iterator[str]:
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            raise FileError(file, f"line {number} is not JSON; each line must hold one whole record") from None
        text = _text_of(record)
        if text is None:
            has = f"has {listed(list(record))}, but" if isinstance(record, dict) and record else "has"
            raise FileError(file, f'line {number} {has} no "text" or "messages" with strings in it')
        yield text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair


def _text_of(record: Any) -> str | None:
    """A string itself, an object's "text", or the contents of its "messages" with a blank line between."""
    if not isinstance(record, dict):
        return record if isinstance(record, str) else None
    if "text" in record and isinstance(record["text"], str | None):
        return record["text"] or ""
    messages = record.get("messages")
    if not isinstance(messages, list):
        return None
    contents = [each["content"] for each in messages if isinstance(each, dict) and isinstance(each.get("content"), str)]
    return "\n\n".join(contents) if contents else None
