"""Finding the models in a folder, and what must be known of one before it is inspected."""

import os
from pathlib import Path

from qinspect import formats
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


def has_block_scales(model: Path) -> bool:
    """Whether any tensor of the model has a scale for each block, or is packed together with its scales."""
    quantizers = (tensor.quantizer for tensor in formats.read(model).quantized.values())
    return any(each is not None and (each.granularity == "block" or each.scheme == "packed") for each in quantizers)
