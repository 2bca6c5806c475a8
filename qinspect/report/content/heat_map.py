"""A language model's weights, arranged by layer and projection."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from qinspect.model.inspection import Inspection, TensorResult

_LAYER_NUMBER = re.compile(r"(?:^|\.)(?:blk|layers?|h|blocks?)\.(\d+)\.(.+?)(?:\.(?:q?weight\w*))?$")
_EXPERT_NUMBER = re.compile(r"\.\d+(?=\.|$)")


@dataclass(frozen=True)
class HeatMap:
    """A language model's weights, by layer and projection."""

    metric: str
    """Its name and unit. Higher is better."""
    layers: tuple[int, ...]
    projections: tuple[str, ...]
    cells: dict[tuple[int, str], tuple[float, TensorResult]]
    """The value and its tensor. Among a projection's experts, that is the worst one."""


def heat_map(inspection: Inspection) -> HeatMap | None:
    """SQNR where there is a reference, else the information in a code. None unless this is a checkpoint."""
    packed = [tensor for tensor in inspection.tensors if tensor.scheme == "packed"]
    compared = any(tensor.local for tensor in packed)
    cells: dict[tuple[int, str], tuple[float, TensorResult]] = {}
    for tensor in packed:
        value = (
            tensor.local and tensor.local.sqnr_db if compared else tensor.storage and tensor.storage.code_entropy_bits
        )
        if not isinstance(value, float) or (match := _LAYER_NUMBER.search(tensor.name)) is None:
            continue
        cell = int(match[1]), _EXPERT_NUMBER.sub("", match[2])
        if cell not in cells or math.isnan(value) or value < cells[cell][0]:
            cells[cell] = value, tensor
    if not cells:
        return None
    layers, projections = (tuple(sorted(set(part))) for part in zip(*cells, strict=True))
    return HeatMap("SQNR, dB" if compared else "code entropy, bits", layers, projections, cells)
