"""A part of a model that is to be written as a model of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from qinspect.errors import FileError
from qinspect.model.graph import Graph, Tensor
from qinspect_kernels.number_types import Array

_MOST_BYTES = 2**31 - 2**24
"""A protobuf and a flatbuffer end at 2 GiB, and the graph itself needs some of that."""


@dataclass(frozen=True)
class Excerpt:
    inputs: tuple[Tensor, ...]
    """The activations that the part reads. Where a layer of its own rounds one, that layer may stay in front."""
    constants: tuple[Tensor, ...]
    """The activations that it reads and that depend only on sizes. They become constants."""
    output: Tensor
    values: Mapping[Tensor, Array]
    """One run's values of all these, and of the tensors between them whose sizes the file leaves open."""


def refuse_too_large(graph: Graph, weight_bytes: int) -> None:
    if weight_bytes > _MOST_BYTES:
        raise FileError(graph.path, "this part of it has over 2 GiB of weights; choose a smaller one")
