"""Reads the text files that hold saved results and settings."""

from pathlib import Path

from qinspect.errors import FileError


def read_text(path: Path | str) -> str:
    """The text of a UTF-8 file, without a byte order mark. Raises FileError if it cannot be read."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except UnicodeDecodeError:
        raise FileError(path, "this is not UTF-8 text; save it as UTF-8") from None
