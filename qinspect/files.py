"""Reading and writing files safely: memory maps, text, scratch folders and atomic writes."""

import atexit
import gc
import mmap
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from qinspect.errors import FileError

_LFS_POINTER = b"version https://git-lfs"

scratch_in_use: set[str] = set()
"""A child process removes these folders if it outlives this one."""


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new folder, and remove it afterwards. If a file in it is still in use, it goes when the process ends."""
    folder = mkdtemp(dir=parent, prefix=".qinspect-")
    scratch_in_use.add(folder)
    try:
        yield Path(folder)
    finally:
        if not _remove_scratch(folder):
            atexit.register(_remove_scratch, folder)


def _remove_scratch(folder: str) -> bool:
    """Remove the folder, and return whether it has gone. Windows cannot delete a file that is mapped into memory."""
    shutil.rmtree(folder, ignore_errors=True)
    if Path(folder).exists():
        gc.collect()  # a Graph has reference cycles, so only this unmaps the files of one that is no longer used
        shutil.rmtree(folder, ignore_errors=True)
    if Path(folder).exists():
        return False
    scratch_in_use.discard(folder)
    return True


@contextmanager
def staged(path: Path, protect: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Yield a path of the same name in a scratch folder. On success, move all that was written there beside `path`.

    Refuses to replace any of the files in `protect`.
    """
    try:
        with scratch_folder(path.parent) as folder:
            yield folder / path.name
            written = sorted(folder.iterdir(), key=lambda file: file.name == path.name)  # the main file last
            refuse_overwriting([path.with_name(file.name) for file in written], protect)
            for file in written:
                file.replace(path.with_name(file.name))
    except OSError as error:
        raise FileError(path, f"cannot write it: {error.strerror or error}") from error


def refuse_overwriting(outputs: Iterable[Path], protect: Iterable[Path | str]) -> None:
    inputs = [file for file in protect if os.path.exists(file)]  # noqa: PTH110
    for output in outputs:
        if output.exists() and any(output.samefile(file) for file in inputs):
            raise FileError(output, "this is one of the job's input files; choose another name for the output")


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FileError(path, "this is a Git LFS pointer, not the file itself; run `git lfs pull`")


def mapped(path: Path) -> mmap.mmap | bytes:
    """Return the file's bytes as a read-only memory map, so that only the parts in use are loaded."""
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.read(1) else b""


def read_text(path: Path | str) -> str:
    """The text of a UTF-8 file, without a byte order mark. Raises FileError if it cannot be read."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except UnicodeDecodeError:
        raise FileError(path, "this is not UTF-8 text; save it as UTF-8") from None
