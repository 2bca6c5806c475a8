"""What a copy of a model consists of, and which version of its format it needs."""

from __future__ import annotations

from pathlib import Path

from qinspect.errors import FileError
from qinspect.formats.sniffing import FORMATS
from qinspect.model.graph import Graph


def places_of_side_files(graph: Graph, path: Path) -> dict[Path, Path]:
    """For each of the model's other files, where an exact copy of the main file at `path` looks for it.

    An IR's weights are named after it. The other formats state their files' names, which therefore stay.
    """
    if FORMATS[graph.format].writer is None:
        raise FileError(graph.path, f"qinspect does not write {graph.format} models")
    if graph.format == "openvino":
        return dict.fromkeys(graph.files, path.with_suffix(".bin"))
    folder = graph.path.parent.resolve() if graph.format == "layers" else graph.path.parent
    return {file: path.parent / file.relative_to(folder) for file in graph.files}


def opset(graph: Graph) -> int | None:
    """An ONNX model's version of the standard operators. None for other formats, whose writers keep their version."""
    if graph.format != "onnx":
        return None
    from qinspect.formats.onnx.protos import opset_of

    return opset_of(graph.source.model)
