"""Reads a text file's lines, and the text in the records of a .jsonl file."""

from __future__ import annotations

import codecs
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from qinspect.errors import FileError
from qinspect.wording import listed

_NOT_TEXT = "this is not UTF-8 text; save it as UTF-8"


def read_pieces(file: Path, next_piece: Callable[[TextIO], str]) -> Iterator[str]:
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
    return read_pieces(file, lambda stream: stream.readline())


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
