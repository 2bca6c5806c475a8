"""Finds the models in a folder, and names what it passes over."""

import os
from collections.abc import Iterator
from pathlib import Path

from qinspect.formats.other_files import is_other_model
from qinspect.formats.sniffing import FORMATS, format_of, models_among
from qinspect.model.checked import LeftOut
from qinspect.model.weight_types import CHECKPOINT_FORMATS

_NOT_THE_USERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}
_APPLE_DOUBLE = "._"
"""How the name starts of a file in which macOS keeps another file's attributes."""

_OTHER_FORMAT = "in a format that qinspect does not read"
_LINK = "behind a link, which is followed only if you name it"
_HIDDEN = "hidden or vendored, and checked only if you name it"


def models_at(path: Path) -> list[Path]:
    """The models that a path stands for: those in it if it is a folder, and otherwise itself."""
    return [each for each in search(path) if isinstance(each, Path)]


def is_checkpoint(model: Path) -> bool:
    return format_of(model) in CHECKPOINT_FORMATS


def search(path: Path) -> Iterator[Path | LeftOut]:
    """Every model file and checkpoint folder at or under `path`, and all that is left out, in a fixed order.

    A folder that cannot be listed counts as a model, so that checking it says why.
    """
    if not path.is_dir():
        yield path
        return
    unlisted: list[Path] = []
    for root, folders, names in os.walk(path, onerror=lambda error: unlisted.append(Path(error.filename))):
        here = Path(root)
        names = sorted(name for name in names if not name.startswith(_APPLE_DOUBLE))
        yield from models_among(here, [name for name in names if not name.startswith(".")])
        yield from _files_left_out(here, names)
        entered = []
        for name in sorted(folders):
            folder = here / name
            if folder.is_symlink():
                if not folder.resolve().is_relative_to(path.resolve()):  # or else the search gets there anyway
                    yield LeftOut(str(folder), _LINK)
            elif is_other_model(name) and not _holds_models(folder, others=False):
                yield LeftOut(str(folder), _OTHER_FORMAT)
            elif not name.startswith(".") and name not in _NOT_THE_USERS:
                entered.append(name)
            elif _holds_models(folder, others=True):
                yield LeftOut(str(folder), _HIDDEN)
        folders[:] = entered
    yield from unlisted


def _files_left_out(folder: Path, names: list[str]) -> Iterator[LeftOut]:
    for model in models_among(folder, [name for name in names if name.startswith(".")]):
        yield LeftOut(str(model), _HIDDEN)
    for name in names:
        if is_other_model(name):
            yield LeftOut(str(folder / name), _OTHER_FORMAT)
        elif not _is_named_like_a_model(name) and _is_broken_link(folder / name):  # it may have led to a folder
            yield LeftOut(str(folder / name), "behind a broken link")


def _is_named_like_a_model(name: str) -> bool:
    return any(name.lower().endswith(each.suffixes) for each in FORMATS.values())


def _is_broken_link(file: Path) -> bool:
    return os.path.islink(file) and not os.path.exists(file)  # noqa: PTH110, PTH114 - Path's raise PermissionError


def _holds_models(folder: Path, *, others: bool) -> bool:
    """Whether there is a model under the folder. With `others`, one in a format that is not read counts too.

    Among packages and in caches, .json files are too many to open, and a .pth file is Python's list of paths.
    """
    for root, folders, names in os.walk(folder):
        parts = Path(root).relative_to(folder.parent).parts
        is_installed = any(part in _NOT_THE_USERS or part.endswith("_cache") for part in parts)
        ignored = (".json", ".pth") if is_installed else ()
        names = [name for name in names if not name.startswith(_APPLE_DOUBLE) and not name.endswith(ignored)]
        if models_among(Path(root), names) or (others and any(map(is_other_model, (*names, *folders)))):
            return True
    return False
