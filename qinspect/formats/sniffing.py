"""Telling what a file is from its name and content, without reading it as a model."""

import re
from collections.abc import Sequence
from pathlib import Path

from qinspect.formats import executorch, gguf, layers, onnx, openvino, pytorch, safetensors, tflite
from qinspect.formats.onnx import encodings

FORMATS = {
    each.name: each
    for each in (
        onnx.FORMAT,
        openvino.FORMAT,
        tflite.FORMAT,
        layers.FORMAT,
        gguf.FORMAT,
        safetensors.FORMAT,
        pytorch.FORMAT,
        executorch.FORMAT,
        encodings.FORMAT,
    )
}

_LATER_SHARD = re.compile(r"-(?!00001)\d{5}(-of-\d{5}\.gguf)$", re.IGNORECASE)
_LAYER_FILE = (rb"""layers["']?\s*(\]\]|[:=]\s*\[)""", rb"""kind["']?\s*[:=]\s*["']""")
_MARKS = {".xml": (rb"<net[\s>]",), ".toml": _LAYER_FILE, ".json": _LAYER_FILE}
"""Patterns that every model with this suffix contains, even a damaged one. Most such files are not models."""
_MOST_BYTES = 256 << 20


def format_of(path: Path) -> str | None:
    """The name of the format that the path's suffix claims. A folder is a safetensors checkpoint."""
    if path.is_dir() or path.name.lower().endswith(".safetensors.index.json"):
        return "safetensors"
    return next((name for name, each in FORMATS.items() if path.suffix.lower() in each.suffixes), None)


def models_among(folder: Path, names: Sequence[str]) -> list[Path]:
    """Which of these files of a folder are models. The folder itself stands for a checkpoint's shards."""
    files = [folder / name for name in names]
    shards = {file for file in files if file.suffix.lower() == ".safetensors"} if "config.json" in names else set()
    return [folder] * bool(shards) + [file for file in files if file not in shards and _is_model(file)]


def _is_model(file: Path) -> bool:
    first_shard = _LATER_SHARD.sub(r"-00001\1", file.name)
    if format_of(file) is None or (first_shard != file.name and file.with_name(first_shard).exists()):
        return False
    suffix = file.suffix.lower()
    if suffix not in _MARKS or (suffix == ".xml" and file.with_suffix(".bin").exists()):
        return True
    try:
        with file.open("rb") as opened:
            text = opened.read(min(file.stat().st_size, _MOST_BYTES)).lower()
    except OSError:
        return True  # it may be one, and reading it will say what is wrong
    return all(re.search(mark, text) for mark in _MARKS[suffix])
