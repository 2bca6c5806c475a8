"""Limits on how many values a model's files may stand for, since a few bytes can describe a huge constant."""

from dataclasses import dataclass
from pathlib import Path

from qinspect.errors import FileError
from qinspect.model.graph import Graph, Tensor

FREE_VALUES = 2**26
"""What any model may have, however small its files are. Checking that many takes about 1 GB."""
COMPUTED_PER_BYTE = 8
"""It leaves room for a few casts and reshapes of every stored weight."""
SHARED_PER_BYTE = 64
"""It leaves room for 32 subgraphs that share 4-bit weights, as the signatures of a language model do."""


@dataclass
class Allowance:
    """Counts the values that a reader computes, before it computes them."""

    path: Path
    file_bytes: int
    taken: int = 0

    def take(self, count: int) -> None:
        """Raise FileError if this many more values pass the limit."""
        self.taken += count
        _refuse_over(self.path, "computed constants", self.taken, FREE_VALUES + COMPUTED_PER_BYTE * self.file_bytes)


def check_constants(graph: Graph) -> None:
    """Raise FileError if the constants and parameters, counted once for each tensor that has them, pass the limit."""
    file_bytes = graph.file_bytes
    count = sum(map(_values_in_memory, graph.tensors))
    _refuse_over(graph.path, "constants", count, FREE_VALUES + SHARED_PER_BYTE * file_bytes)


def _values_in_memory(tensor: Tensor) -> int:
    if tensor.is_constant:
        return tensor.value_count
    return 0 if tensor.quantizer is None or tensor.grid is None else tensor.grid.size


def _refuse_over(path: Path, what: str, count: int, limit: int) -> None:
    if count > limit:
        raise FileError(
            path, f"its {what} are too large: {count:,} values or more, over the limit of {limit:,} for its size"
        )
