"""A checkpoint's size, bits a weight and types, as phrases and as a table."""

from __future__ import annotations

from typing import NamedTuple

from qinspect.model.inspection import Inspection
from qinspect.model.weight_types import WeightType
from qinspect.report.content.columns import Column
from qinspect.wording import file_size, listed, number, percent


class TypeRow(NamedTuple):
    name: str
    share: float
    """Of all the weights."""
    found: WeightType


def type_rows(inspection: Inspection) -> list[TypeRow]:
    """A row for each of a checkpoint's types, the one with most weights first."""
    types = [each for each in inspection.weight_types if each.weights > 0]
    total = sum(each.weights for each in types)
    return [TypeRow(each.dtype, each.weights / total, each) for each in types]


def makeup(inspection: Inspection) -> str:
    """A phrase such as "91.7 MB, 134.5M weights at 5.35 bits (79.0% Q4_0, 21.0% Q8_0)". Empty for a network."""
    rows = type_rows(inspection)
    if not rows:
        return ""
    size = f"{file_size(inspection.size_bytes)}, " if inspection.size_bytes else ""
    count = _count(sum(row.found.weights for row in rows))
    is_whole = all(tensor.levels for tensor in inspection.tensors) and not inspection.coverage.unchecked
    bits = sum(row.share * row.found.bits_per_weight for row in rows)
    types = listed([f"{percent(row.share)} {row.name}" for row in rows])
    return f"{size}{count} {'weights' if is_whole else 'readable weights'} at {bits:.2f} bits ({types})"


def _count(weights: int) -> str:
    """A count as model names give it, such as "134.5M"."""
    unit, letter = next((each for each in ((1e9, "B"), (1e6, "M")) if weights >= each[0]), (0, ""))
    return f"{weights / unit:.1f}{letter}" if unit else f"{weights:,}"


TYPE_COLUMNS = (
    Column("type", lambda row: row.name),
    Column("tensors", lambda row: row.found.tensors, number),
    Column("weights", lambda row: row.found.weights, _count),
    Column("share", lambda row: row.share, percent),
    Column("bits", lambda row: row.found.bits_per_weight, number),
    Column("size", lambda row: row.found.weights * row.found.bits_per_weight / 8, file_size),
)
