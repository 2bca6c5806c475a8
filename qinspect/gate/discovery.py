"""Finding the models in a folder."""

import os
from pathlib import Path

from qinspect.formats.sniffing import models_among

_NOT_THE_USERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}


def models_at(path: Path) -> list[Path]:
    """The models that a path stands for: those in it if it is a folder, and otherwise itself."""
    return models_in(path) if path.is_dir() else [path]


def models_in(folder: Path) -> list[Path]:
    """Every model file and checkpoint folder at or under `folder`, in a fixed order. Hidden ones are left out.

    A folder that cannot be listed counts as a model, so that checking it says why.
    """
    models: list[Path] = []
    for root, folders, names in os.walk(folder, onerror=lambda error: models.append(Path(error.filename))):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_THE_USERS)
        models.extend(models_among(Path(root), sorted(name for name in names if not name.startswith("."))))
    return models
