"""A language model's weights, arranged by layer and projection."""

from __future__ import annotations

import math
from dataclasses import dataclass

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.place import place_in_name


@dataclass(frozen=True)
class HeatMap:
    """A language model's weights, by layer and projection."""

    metric: str
    """The figure's name and unit. Higher is better."""
    layers: tuple[int, ...]
    projections: tuple[str, ...]
    cells: dict[tuple[int, str], tuple[float, TensorResult]]
    """The value and its tensor. Among a projection's experts, that is the worst one."""


def heat_map(inspection: Inspection) -> HeatMap | None:
    """The map of SQNR or, if no weight has one, of code entropy. None unless compressed weights have places."""
    weights = [tensor for tensor in inspection.tensors if _is_compressed(tensor)]
    compared = any(tensor.local for tensor in weights)
    cells: dict[tuple[int, str], tuple[float, TensorResult]] = {}
    for tensor in weights:
        value = (
            tensor.local and tensor.local.sqnr_db if compared else tensor.storage and tensor.storage.code_entropy_bits
        )
        place = tensor.place or place_in_name(tensor.name)  # a saved report may have no places
        if not isinstance(value, float) or place is None:
            continue
        cell = place.block, place.projection
        if cell not in cells or math.isnan(value) or value < cells[cell][0]:
            cells[cell] = value, tensor
    if not cells:
        return None
    layers, projections = (tuple(sorted(set(part))) for part in zip(*cells, strict=True))
    return HeatMap("SQNR, dB" if compared else "code entropy, bits", layers, projections, cells)


def _is_compressed(tensor: TensorResult) -> bool:
    return tensor.role == "weight" and (tensor.storage is not None or tensor.granularity == "block")
