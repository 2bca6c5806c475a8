"""Writing a report to a file, in the format that its suffix names."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

from msgspec import structs

from qinspect.errors import FileError
from qinspect.files import refuse_overwriting, staged
from qinspect.model.inspection import Inspection
from qinspect.model.sample_files import path_of

SUFFIXES = {
    ".html": ("writers.html", "to_html"),
    ".json": ("document", "to_json"),
    ".csv": ("writers.spreadsheet", "to_csv"),
    ".md": ("writers.markdown", "to_markdown"),
    ".pdf": ("writers.pages", "to_pdf"),
    ".png": ("writers.pages", "to_png"),
}
"""The module of this package that writes each format, and its function."""
SUFFIXES_WITH_HISTOGRAMS = (".html", ".pdf")
_SHOW_HASHES = (".html", ".pdf", ".md")
_ALWAYS_HASHED_BYTES = 250_000_000


def check_destination(path: Path, protect: Iterable[Path | str | None] = ()) -> None:
    """Raise FileError if no report can be written to this path, so that a long job does not fail at its end."""
    if path.suffix.lower() not in SUFFIXES:
        raise FileError(path, f"a report's name must end in one of {', '.join(SUFFIXES)}")
    if not path.parent.is_dir():
        raise FileError(path, f"cannot write it: there is no folder {path.parent}")
    refuse_overwriting([path], filter(None, protect))


def write_report(inspection: Inspection, path: Path, *, all_histograms: bool = False) -> None:
    check_destination(path)
    suffix = path.suffix.lower()
    module, function = SUFFIXES[suffix]
    options = {"all_histograms": all_histograms} if suffix in SUFFIXES_WITH_HISTOGRAMS else {}
    content = getattr(import_module(f"{__package__}.{module}"), function)(with_hashes(inspection, [path]), **options)
    with staged(path, [inspection.model, *map(path_of, inspection.provenance.files)]) as scratch:
        scratch.write_bytes(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))


def with_hashes(inspection: Inspection, reports: Iterable[Path]) -> Inspection:
    """The inspection with the SHA-256 of each file that was read. A saved report keeps its own.

    Hashing a large checkpoint takes as long as measuring it, so that is done only for a report that shows the hash.
    """
    source = inspection.provenance
    if source.sha256:
        return inspection
    shown = any(report.suffix.lower() in _SHOW_HASHES for report in reports)
    with ThreadPoolExecutor(4) as pool:
        digests = pool.map(partial(_sha256, any_size=shown), map(path_of, source.files))
        hashes = {file: digest for file, digest in zip(source.files, digests, strict=True) if digest}
    return structs.replace(inspection, provenance=structs.replace(source, sha256=hashes))


def _sha256(file: Path, any_size: bool) -> str | None:
    """The file's digest, or None if it cannot be read or is too large to be worth hashing."""
    try:
        if not any_size and file.stat().st_size > _ALWAYS_HASHED_BYTES:
            return None
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:
        return None
