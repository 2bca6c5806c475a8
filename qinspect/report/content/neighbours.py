"""The graph around a tensor. Its edges are the quantized tensors, and each carries its error."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from qinspect.model.inspection import TensorResult
from qinspect.report.content.tensor_facts import has_sentinels
from qinspect.wording import decibels

Side = Literal["producers", "consumers"]


class Neighbour(NamedTuple):
    tensor: TensorResult
    steps: int
    """How many layers lie between it and the tensor in the middle, from 1."""


def neighbours(by_name: Mapping[str, TensorResult], tensor: TensorResult, side: Side, reach: int) -> list[Neighbour]:
    """The tensors within `reach` steps on one side, as a tree in which each is followed by those beyond it."""
    seen = {tensor.name}

    def beyond(near: TensorResult, steps: int) -> Iterator[Neighbour]:
        names = [name for name in getattr(near, side) if name in by_name and name not in seen]
        seen.update(names)
        for name in sorted(names, key=lambda name: by_name[name].role != "activation"):
            yield Neighbour(by_name[name], steps)
            if steps < reach:
                yield from beyond(by_name[name], steps + 1)

    return list(beyond(tensor, 1))


def edge_error(tensor: TensorResult) -> str:
    """The error that an edge's own quantizer adds and that it has gathered, such as "38.1 dB, 12.0 dB so far"."""
    if has_sentinels(tensor.histograms):
        return "its range is set by sentinels"
    parts = [decibels(tensor.local.sqnr_db)] if tensor.local else []
    if tensor.accumulated:
        parts.append(f"{decibels(tensor.accumulated.sqnr_db)} so far")
    return ", ".join(parts)
