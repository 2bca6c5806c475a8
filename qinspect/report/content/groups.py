"""A model's tensors folded into blocks or into operator types, each with its share of the loss and of the time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from qinspect.model.findings import SEVERITIES, Severity
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.columns import Column, filled
from qinspect.report.content.shares import counted_once, loss_shares
from qinspect.wording import decibels, number, percent

Folding = Literal["block", "op"]
"""The field of a tensor, and of a runtime's step, that a group has in common."""
FOLDINGS: dict[Folding, str] = {"block": "Blocks", "op": "Operators"}
_UNNAMED = {"block": "(in no block)", "op": "(no operator)"}


class Group(NamedTuple):
    name: str
    tensors: tuple[TensorResult, ...]
    """In the inspection's order. Empty for an operator that only takes time."""
    severity: Severity | None
    loss: float | None
    """Its share of the loss at the outputs. None without a ranking."""
    time: float | None
    """Its share of the time that the runtime's profile accounts for."""
    lowest_sqnr_db: float | None
    last_accumulated_db: float | None


def groups(inspection: Inspection, folding: Folding) -> list[Group]:
    """The blocks in the model's order, or the operators by their share of the loss and then of the time."""
    members: dict[str, list[TensorResult]] = {
        _group_name(tensor, folding): [] for tensor in sorted(inspection.tensors, key=attrgetter("depth"))
    }
    for tensor in inspection.tensors:
        members[_group_name(tensor, folding)].append(tensor)
    shares = counted_once(inspection, loss_shares(inspection))
    times = _time_shares(inspection, folding)
    rows = [
        _group(name or _UNNAMED[folding], members.get(name, []), shares, times.get(name, 0.0) if times else None)
        for name in {**members, **times}
    ]
    if folding == "block":
        return sorted(rows, key=lambda row: row.name == _UNNAMED[folding])
    return sorted(rows, key=lambda row: (-(row.loss or 0), -(row.time or 0)))


def _group_name(tensor: TensorResult, folding: Folding) -> str:
    """The tensor's block or operator. A checkpoint has no operators, so its weights go by their projections."""
    if folding == "block":
        return tensor.block
    return tensor.op or (tensor.place.projection if tensor.place else "")


def _time_shares(inspection: Inspection, folding: Folding) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    for step in inspection.speed.layers if inspection.speed else ():
        if step.time_ms:
            times[getattr(step, folding)] += step.time_ms
    total = sum(times.values())
    return {name: time / total for name, time in times.items()}


def _group(name: str, tensors: Sequence[TensorResult], shares: dict[str, float], time: float | None) -> Group:
    severities = {tensor.severity for tensor in tensors}
    sqnrs = [tensor.local.sqnr_db for tensor in tensors if tensor.local and tensor.role != "bias"]
    compared = {tensor.depth: tensor.accumulated.sqnr_db for tensor in tensors if tensor.accumulated}
    return Group(
        name=name,
        tensors=tuple(tensors),
        severity=next((severity for severity in SEVERITIES if severity in severities), None),
        loss=sum(shares.get(tensor.name, 0.0) for tensor in tensors) if shares else None,
        time=time,
        lowest_sqnr_db=min((sqnr for sqnr in sqnrs if not math.isnan(sqnr)), default=None),
        last_accumulated_db=compared[max(compared)] if compared else None,
    )


_COLUMNS = (
    Column("finding", lambda group: group.severity),
    Column("tensors", lambda group: len(group.tensors), number),
    Column("loss", lambda group: group.loss, percent, "Its share of the loss at the outputs."),
    Column("time", lambda group: group.time, percent, "Its share of the time that the runtime's steps take."),
    Column("lowest SQNR", lambda group: group.lowest_sqnr_db, decibels, "That of its noisiest quantizer."),
)
_AT_THE_END = Column(
    "accum.", lambda group: group.last_accumulated_db, decibels, "Its last tensor's distance from the float model's."
)


def group_columns(rows: Sequence[Group], folding: Folding) -> list[Column]:
    """The columns that have a value."""
    name = Column("block" if folding == "block" else "operator", lambda group: group.name)
    return [name, *filled((*_COLUMNS, _AT_THE_END) if folding == "block" else _COLUMNS, rows)]


def missing_shares(inspection: Inspection, ranking: str = "--rank") -> str:
    """Sentences on how to get the shares that this result lacks. `ranking` is the way to rank where it is shown."""
    sentences = []
    if inspection.ranking is None:
        sentences.append(f"{ranking} adds each one's share of the loss.")
    if not inspection.is_checkpoint and not inspection.coverage.samples:
        sentences.append("--inputs adds its share of the time.")
    return " ".join(sentences)
