"""What sort of constant a tensor is, which its role alone does not tell."""

from typing import Literal

from qinspect.model.graph import Graph, Tensor
from qinspect.model.walks import MOVES_AND_CASTS, walk_forward

Sort = Literal["matrix", "bias", "vector"]
"""A vector is any constant with one axis that is not added, such as a normalization's weight."""


def is_vector(shape: tuple[int, ...]) -> bool:
    """Whether at most one axis is longer than 1, as in a bias or a normalization's weight."""
    return sum(size > 1 for size in shape) <= 1


def sort_of(graph: Graph, constant: Tensor) -> Sort:
    """The constant's sort. One with a single axis is a bias if it is added, or if its role or its name says so."""
    if not is_vector(constant.static_shape or ()):
        return "matrix"
    *_, last = walk_forward(graph, constant, MOVES_AND_CASTS)
    is_added = any(layer.kind in ("add", "sub") or layer.input(2) is last for layer in graph.consumers(last))
    return "bias" if is_added or constant.role == "bias" or constant.name.endswith("bias") else "vector"
