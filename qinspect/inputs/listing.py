"""The kind of data in each file, and which kind to read where a folder holds several."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from qinspect.errors import FileError
from qinspect.inputs.arrays import ARRAY_SUFFIXES, open_arrays
from qinspect.inputs.images import IMAGE_SUFFIXES, image_layout
from qinspect.inputs.layout import fits_somehow
from qinspect.inputs.memory import TORCH_SUFFIXES
from qinspect.inputs.paths import files_at
from qinspect.inputs.raw_files import RAW_SUFFIXES
from qinspect.inputs.roles import token_input
from qinspect.inputs.sound import SOUND_SUFFIXES
from qinspect.inputs.tables import TABLE_SUFFIXES
from qinspect.model.graph import Tensor

_KINDS = {
    "array": ARRAY_SUFFIXES,
    "raw": RAW_SUFFIXES,
    "sound": SOUND_SUFFIXES,
    "torch": TORCH_SUFFIXES,
    "text": (".txt", ".jsonl"),
    "table": TABLE_SUFFIXES,
    "image": IMAGE_SUFFIXES,
}
_EXPECTED_OUTPUT = re.compile(r"output_\d+\.pb")


def kind_of(path: Path) -> str | None:
    return next((kind for kind, suffixes in _KINDS.items() if path.suffix.lower() in suffixes), None)


def list_files(path: Path, inputs: Sequence[Tensor], labels_file: Path | None) -> tuple[list[Path], list[Path]]:
    """The files to read, and those skipped. In a folder or a glob, only the kind of data that fits counts."""
    path = path.expanduser()
    if path.is_file():
        if kind_of(path) is None:
            known = ", ".join(suffix for kind, suffixes in _KINDS.items() if kind != "image" for suffix in suffixes)
            raise FileError(path, f"not a kind of input that qinspect reads; it takes images, {known}")
        return [path], []
    by_kind = defaultdict(list)
    for file in files_at(path):
        is_labels = labels_file is not None and file.exists() and file.samefile(labels_file)
        by_kind[None if is_labels or _EXPECTED_OUTPUT.fullmatch(file.name) else kind_of(file)].append(file)
    chosen = _choose(path, by_kind, inputs)
    if not chosen:
        raise FileError(path, "it holds no images or array files, and no sound, text or tables for this model")
    return chosen, [file for files in by_kind.values() if files is not chosen for file in files]


def _choose(path: Path, by_kind: Mapping[str | None, list[Path]], inputs: Sequence[Tensor]) -> list[Path]:
    """The files of one kind. Text and tables come last, since they often only describe the others."""
    images = by_kind["image"]
    text = by_kind["text"] if token_input(inputs) else []
    others = by_kind["sound"] or by_kind["torch"] or text or by_kind["table"]
    if others and (len(by_kind["sound"]) >= len(images) or not any(map(image_layout, inputs))):
        images = []
    return _arrays_or_images(path, by_kind["array"], images, inputs) or by_kind["raw"] or others


def _arrays_or_images(path: Path, arrays: list[Path], images: list[Path], inputs: Sequence[Tensor]) -> list[Path]:
    """The kind that the model can take. Any picture can be resized to fit, so pictures never outvote an array."""
    if not (arrays and images):
        return arrays or images
    if not any(map(image_layout, inputs)):
        return arrays
    if not any(_holds_an_input(file, inputs) for file in arrays):
        return images
    if len(arrays) > len(images):
        return arrays
    pattern = f"*{arrays[0].suffix} or *{images[0].suffix}"
    raise FileError(path, f"it holds both arrays and images that fit the model; choose with a pattern: {pattern}")


def _holds_an_input(path: Path, inputs: Sequence[Tensor]) -> bool:
    return any(fits_somehow(array, tensor) for array in open_arrays(path).values() for tensor in inputs)
