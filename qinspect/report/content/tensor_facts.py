"""Which tensors the written reports show in full, and their figures in words."""

from __future__ import annotations

from collections.abc import Iterator

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import Replay
from qinspect.model.storage import Storage
from qinspect.report.content.phrases import granularity, parameter_text
from qinspect.wording import cosine, decibels, listed, number, percent, span

Facts = Iterator[tuple[str, str]]
"""Labelled figures, without those that were not measured."""


def worst_tensors(inspection: Inspection, count: int | None) -> list[TensorResult]:
    """The worst `count`, or all. A finding gets its first two tensors in, so that one cause crowds out no other."""
    if count is None or count >= len(inspection.tensors):
        return list(inspection.tensors)
    faults = [finding.tensors for finding in inspection.findings if finding.severity != "note"]
    by_name = {tensor.name: tensor for tensor in inspection.tensors}
    names = [name for place in (0, 1) for tensors in faults for name in tensors[place : place + 1] if name in by_name]
    rest = sorted(inspection.tensors, key=lambda t: t.severity in ("error", "warning") or t.role == "bias")
    chosen = list(dict.fromkeys([*names, *(tensor.name for tensor in rest)]))[:count]
    return [tensor for tensor in inspection.tensors if tensor.name in chosen]


def tensor_facts(tensor: TensorResult) -> Facts:
    yield tensor.role, f"{tensor.dtype} {tensor.shape}, {granularity(tensor)}"
    for parameter in tensor.parameters:
        yield parameter.name.replace("_", " "), parameter_text(parameter)
    yield from ((label, span(*ends)) for label, ends in (("range", tensor.range), ("proved", tensor.proved)) if ends)
    yield from _measured(tensor)
    if tensor.replay:
        yield from _replay(tensor.replay)
    if tensor.storage:
        yield from _storage(tensor.storage)
    if tensor.impact is not None:
        yield "impact", number(tensor.impact)


def _measured(tensor: TensorResult) -> Facts:
    if seen := tensor.observed:
        yield "observed", span(seen.minimum, seen.maximum)
        yield from ((label, number(count)) for label, count in (("NaN", seen.nan), ("Inf", seen.inf)) if count)
    if local := tensor.local:
        yield "SQNR", decibels(local.sqnr_db)
        yield "zeroed", percent(local.zeroed)
        if local.clipped is not None:
            yield "clipped", percent(local.clipped)
        if local.levels_used is not None:
            yield "levels used", f"{local.levels_used} of {tensor.levels}"
    if total := tensor.accumulated:
        yield "accumulated", decibels(total.sqnr_db)
        yield "cosine", cosine(total.cosine)


def _replay(replay: Replay) -> Facts:
    yield "saturated", percent(replay.saturated)
    if replay.spare_bits is not None:
        yield "spare accumulator bits", number(replay.spare_bits)
    if replay.mismatched:
        yield "outputs unlike the runtime's", number(replay.mismatched)
    yield from ((f"changed by {name}", percent(share)) for name, share in replay.changed_by.items() if share)


def _storage(storage: Storage) -> Facts:
    yield "bits per weight", number(storage.bits_per_weight)
    if storage.scales:
        yield "scales", span(storage.scales.minimum, storage.scales.maximum)
    if rows := [f"{row.row} ({row.ratio:.0f}x)" for row in storage.outlier_rows]:
        yield f"outlier rows ({storage.outlier_row_count:,})", ", ".join(rows[:3])
    if blocks := [f"row {block.row} column {block.column} ({block.ratio:.1f}x)" for block in storage.worst_blocks]:
        yield "worst blocks", listed(blocks[:2])
