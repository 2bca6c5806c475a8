"""A language model's weights, arranged by layer and projection."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.place import place_in_name
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.order import has_kl_shares
from qinspect.wording import listed, number, percent

Cell = tuple[float, TensorResult]


@dataclass(frozen=True)
class HeatMap:
    """A language model's weights, by layer and projection."""

    metric: str
    """The figure's name and unit."""
    guide: str
    cells: dict[tuple[int, str], Cell]
    """The value and its tensor. Experts give their lowest figure or the sum of their shares, and the worst tensor."""
    holds_shares: bool = False
    """Its values are shares of the KL, where higher is worse. In any other map, higher is better."""

    @cached_property
    def layers(self) -> tuple[int, ...]:
        return tuple(sorted({layer for layer, _ in self.cells}))

    @cached_property
    def projections(self) -> tuple[str, ...]:
        return tuple(sorted({projection for _, projection in self.cells}))

    def describe(self, value: float) -> str:
        return f"{percent(value)} of the KL" if self.holds_shares else number(value)


def heat_maps(inspection: Inspection) -> list[HeatMap]:
    """The maps that the result has figures for, the most telling first."""
    return list(filter(None, [_map_of_shares(inspection), heat_map(inspection)]))


def heat_map(inspection: Inspection) -> HeatMap | None:
    """The map of SQNR or, if no weight has one, of code entropy. None unless compressed weights have places."""
    weights = [tensor for tensor in inspection.tensors if _is_compressed(tensor)]
    if any(tensor.local for tensor in weights):
        metric = "SQNR, dB"
        figures = [(t.local.sqnr_db, t) for t in weights if t.local]
    else:
        metric = "code entropy, bits"
        figures = [(bits, t) for t in weights if t.storage and (bits := t.storage.code_entropy_bits) is not None]
    placed, _ = _by_place(figures)
    cells = {at: min(each, key=lambda cell: (not math.isnan(cell[0]), cell[0])) for at, each in placed.items()}
    return HeatMap(metric, GUIDE["heat_map"], cells) if cells else None


def _map_of_shares(inspection: Inspection) -> HeatMap | None:
    if not has_kl_shares(inspection):
        return None
    placed, outside = _by_place((t.impact, t) for t in inspection.tensors if t.impact is not None)
    cells = {
        at: (sum(share for share, _ in each), max(each, key=lambda cell: cell[0])[1]) for at, each in placed.items()
    }
    guide = GUIDE["kl_map"]
    if outside:
        guide += f" Outside the layers: {listed([f'{tensor.name} {percent(share)}' for share, tensor in outside], 2)}."
    return HeatMap("share of the KL", guide, cells, holds_shares=True) if cells else None


def _by_place(figures: Iterable[Cell]) -> tuple[dict[tuple[int, str], list[Cell]], list[Cell]]:
    """The figures of each layer and projection, and those of the tensors that lie in no layer."""
    placed = defaultdict(list)
    outside = []
    for value, tensor in figures:
        place = tensor.place or place_in_name(tensor.name)  # a saved report may have no places
        if place is None:
            outside.append((value, tensor))
        else:
            placed[place.block, place.projection].append((value, tensor))
    return placed, outside


def _is_compressed(tensor: TensorResult) -> bool:
    return tensor.role == "weight" and (tensor.storage is not None or tensor.granularity == "block")
