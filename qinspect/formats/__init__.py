"""Reading and writing a model of any format. Only the packages below this one know a format.

Each package describes itself in a `Format`, and `sniffing.FORMATS` lists them.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from qinspect.errors import FileError
from qinspect.files import refuse_lfs_pointer
from qinspect.formats.onnx.encodings import is_encodings as is_encodings
from qinspect.formats.other_files import mistaken
from qinspect.formats.sniffing import FORMATS, format_of
from qinspect.model.encoded import EncodedGraph, default_target
from qinspect.model.graph import Graph

if TYPE_CHECKING:
    from qinspect.formats.excerpt import Excerpt
    from qinspect.model.edits import Edit
    from qinspect.model.recipe import Recipe


def read(path: Path, encodings: Path | None = None) -> Graph:
    """Read a model's structure and parameters, which may be in `encodings`. Weights are loaded when needed."""
    try:
        graph = _read(path)
        return graph if encodings is None else _with_encodings(graph, encodings)
    except OSError as error:
        raise FileError(error.filename or path, error.strerror or str(error)) from error


def read_copy(graph: Graph, path: Path) -> Graph:
    """Read what `write` made of this graph, under the name of its `parameters_file`."""
    float_graph = getattr(graph, "float_graph", None)
    return read(path) if float_graph is None else _with_encodings(float_graph, path)


def _with_encodings(graph: Graph, encodings: Path) -> Graph:
    if graph.format != "onnx":
        raise FileError(graph.path, "--encodings is only for a float ONNX model; leave it out")
    from qinspect.formats.onnx.encodings import documents, reader

    return reader.apply(graph, documents.load(encodings))


def takes_encodings(path: Path) -> bool:
    """Whether the path is that of a float ONNX model."""
    try:
        return format_of(path) == "onnx" and not read(path).quantized
    except FileError:
        return False  # inspecting it will say why


def _read(path: Path) -> Graph:
    if not path.is_dir():
        refuse_lfs_pointer(path)
        if not path.stat().st_size:
            raise FileError(path, "the file is empty; download or export it again")
    try:
        if (name := "encodings" if is_encodings(path) else format_of(path)) is None:
            known = ", ".join(suffix for each in FORMATS.values() for suffix in each.suffixes)
            raise FileError(path, f"not a model format that qinspect reads; it takes {known}")
        return FORMATS[name].reader().read(path)
    except FileError as error:
        if error.path in (path, path.absolute()):
            raise FileError(path, mistaken(path) or error.cause) from error
        raise


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    """Write an edited copy, and any files that it needs beside it. Raises FileError for an edit it cannot state."""
    writer = FORMATS["encodings" if isinstance(graph, EncodedGraph) else graph.format].writer
    if writer is None:
        raise FileError(graph.path, f"qinspect does not write {graph.format} models")
    writer().write(graph, edits, path)


def takes_recipes(graph: Graph) -> bool:
    return FORMATS[graph.format].recipe_writer is not None and not isinstance(graph, EncodedGraph)


def write_recipe(reference: Graph, recipe: Recipe, like: Graph, path: Path) -> None:
    """Write the float model quantized by the recipe, with the inputs and outputs of `like`. Raises FileError."""
    writer = FORMATS[reference.format].recipe_writer
    assert writer is not None
    writer().write_recipe(reference, recipe, like, path)


def can_be_widened(graph: Graph) -> bool:
    return FORMATS[graph.format].widener is not None


def save_as_float32(graph: Graph, path: Path) -> None:
    """Write a float16 model in float32. Raises FileError."""
    widener = FORMATS[graph.format].widener
    assert widener is not None
    widener().save_as_float32(graph, path)


def can_be_cut(graph: Graph) -> bool:
    return FORMATS[graph.format].cutter is not None


def write_cut(graph: Graph, excerpt: Excerpt, folder: Path, stem: str) -> Path:
    """Write a part of the model as a model of its own, with its inputs in the excerpt's order, and return its path."""
    own = FORMATS[graph.format]
    assert own.cutter is not None
    path = folder / f"{stem}{own.suffixes[0]}"
    own.cutter().write_cut(graph, excerpt, path)
    return path


def advice(graph: Graph, edits: Iterable[Edit]) -> dict[str, object]:
    """The edits as settings for the vendor's own quantizer. Empty if the format has no adviser."""
    adviser = FORMATS[graph.format].adviser
    return {} if adviser is None or default_target(graph) != graph.target else adviser().advice(graph, edits)
