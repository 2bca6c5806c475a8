"""The record that describes a file format, and the protocols that its modules follow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from qinspect.formats.excerpt import Excerpt
    from qinspect.model.edits import Edit
    from qinspect.model.graph import Graph
    from qinspect.model.recipe import Recipe


class Reader(Protocol):
    def read(self, path: Path) -> Graph: ...


class Writer(Protocol):
    def write(self, graph: Graph, edits: Iterable[Edit], path: Path) -> None: ...


class Adviser(Protocol):
    def advice(self, graph: Graph, edits: Iterable[Edit]) -> dict[str, object]: ...


class RecipeWriter(Protocol):
    def write_recipe(self, reference: Graph, recipe: Recipe, like: Graph, path: Path) -> None: ...


class Widener(Protocol):
    def save_as_float32(self, graph: Graph, path: Path) -> None: ...


class Cutter(Protocol):
    def write_cut(self, graph: Graph, excerpt: Excerpt, path: Path) -> None: ...


@dataclass(frozen=True)
class Format:
    """What qinspect can do with one format. Each function imports and returns a module, when it is needed."""

    name: str
    """The `format` of its graphs."""
    suffixes: tuple[str, ...]
    reader: Callable[[], Reader]
    writer: Callable[[], Writer] | None = None
    adviser: Callable[[], Adviser] | None = None
    recipe_writer: Callable[[], RecipeWriter] | None = None
    cutter: Callable[[], Cutter] | None = None
    widener: Callable[[], Widener] | None = None
    """Only a format whose recipe writer cannot take float16 needs one."""
