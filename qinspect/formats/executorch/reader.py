"""Refuses a .pte file."""

from pathlib import Path

from qinspect.errors import FileError
from qinspect.model.graph import Graph


def read(path: Path) -> Graph:
    raise FileError(path, "qinspect does not read .pte files; export the model to ONNX")
