"""A Graph whose quantizers come from an encodings file, and not from the model's own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from qinspect.model.graph import Graph


class Flaw(NamedTuple):
    """A place where an encodings file does not fit its model, or its own format."""

    kind: Literal["unmatched", "missing", "invalid"]
    tensor: str
    message: str


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedGraph(Graph):
    """A float model under its encodings.

    `path` is the float model. If the encodings are opened alone, it is their file, and there are no layers.
    """

    encodings: Path
    meant_for: str
    """The target that the encodings' producer stands for. `target` stays the runtime that measures the model."""
    flaws: tuple[Flaw, ...] = ()
    assumption: str = ""
    """A sentence on what the file leaves to its runtime, and what was taken for that."""
    maybe_float: frozenset[str] = frozenset()
    """The tensors that the runtime may never round, as far as the files show. A bad range there proves no harm."""

    @property
    def all_files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((*super().all_files, self.encodings)))


def default_target(graph: Graph) -> str:
    """The target for which the graph is judged unless the user names another."""
    return graph.meant_for if isinstance(graph, EncodedGraph) else graph.target


def may_stay_float(graph: Graph, name: str) -> bool:
    """Whether the tensor has parameters that the runtime may never use."""
    return isinstance(graph, EncodedGraph) and name in graph.maybe_float


def parameters_file(graph: Graph) -> Path:
    """The file that holds the graph's quantizers, of which an edit makes a copy."""
    return graph.encodings if isinstance(graph, EncodedGraph) else graph.path
