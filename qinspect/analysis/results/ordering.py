"""The order "worst first", which every list of tensors follows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from qinspect.model.findings import SEVERITIES, Finding, Severity
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import Measurement

_BELL_CURVE_DB = 2.8
"""A bell curve with a small share z of its values rounded to zero has an SQNR of 2.8 dB - 20 log10(z).

The step is z * sqrt(2 pi) standard deviations, and the noise is step² / 12, so the constant is 10 log10(6 / pi).
"""


def sqnr_for_ordering_db(measurement: Measurement) -> float:
    """The local SQNR or, if lower, that of a bell curve with as many values zeroed. Infinite if not measured.

    A few huge values can carry nearly all the signal, so that SQNR stays high while everything else is lost.
    """
    local = measurement.local
    if local is None:
        return math.inf
    if math.isnan(local.sqnr_db):
        return -math.inf
    if not local.zeroed or local.source in ("file", "reference"):  # weights that round to zero are often just pruned
        return local.sqnr_db
    return min(local.sqnr_db, _BELL_CURVE_DB - 20 * math.log10(local.zeroed))


def finding_places(findings: Iterable[Finding]) -> dict[str, tuple[int, int, int]]:
    """A sort key for each tensor that has a finding: its worst severity, that finding's index, and its place in it."""
    places: dict[str, tuple[int, int, int]] = {}
    for index, finding in enumerate(findings):
        for position, name in enumerate(finding.tensors):
            place = SEVERITIES.index(finding.severity), index, position
            places[name] = min(place, places.get(name, place))
    return places


def worst_severities(findings: Iterable[Finding]) -> dict[str, Severity]:
    """The severity of each tensor's worst finding, by the tensor's name."""
    return {name: SEVERITIES[place[0]] for name, place in finding_places(findings).items()}


def worst_first(
    tensors: Iterable[TensorResult],
    findings: Sequence[Finding],
    measured: Mapping[str, Measurement],
    impacts: Mapping[str, float],
) -> tuple[TensorResult, ...]:
    """The tensors with their severities, measurements and impacts added, worst first.

    Errors come first. Then impact, warnings and local error decide.
    """
    places = finding_places(findings)
    severities = worst_severities(findings)
    results = []
    for tensor in tensors:
        changes = structs.asdict(measured[tensor.name]) if tensor.name in measured else {}
        if tensor.name in severities:
            changes["severity"] = severities[tensor.name]
        if tensor.name in impacts:
            changes["impact"] = impacts[tensor.name]
        results.append(structs.replace(tensor, **changes) if changes else tensor)

    def order(tensor: TensorResult) -> tuple[float, ...]:
        if tensor.severity == "error":
            return 0, -(tensor.impact or 0), *places[tensor.name]
        return 1, -(tensor.impact or 0), tensor.severity != "warning", sqnr_for_ordering_db(tensor), tensor.depth

    return tuple(sorted(results, key=order))


def worst_tensors(inspection: Inspection, count: int | None) -> list[TensorResult]:
    """The `count` tensors that most deserve a closer look, or all of them, worst first.

    Each error or warning gets only its first two tensors in ahead of the rest, so that one cause crowds out no other.
    """
    if count is None or count >= len(inspection.tensors):
        return list(inspection.tensors)
    known = {tensor.name for tensor in inspection.tensors}
    faults = [finding.tensors for finding in inspection.findings if finding.severity != "note"]
    firsts = [names[0] for names in faults if names]
    seconds = [names[1] for names in faults if len(names) > 1]
    rest = sorted(inspection.tensors, key=lambda t: t.severity in ("error", "warning") or t.role == "bias")
    candidates = dict.fromkeys([*firsts, *seconds, *(tensor.name for tensor in rest)])
    chosen = [name for name in candidates if name in known][:count]
    return [tensor for tensor in inspection.tensors if tensor.name in chosen]
