"""The order "worst first", which every list of tensors follows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from msgspec import structs

from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import TensorResult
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


def worst_first(
    tensors: Iterable[TensorResult],
    findings: Iterable[Finding],
    measured: Mapping[str, Measurement],
    impacts: Mapping[str, float],
) -> tuple[TensorResult, ...]:
    """Add severities, measurements and impacts. Errors come first, then impact, warnings and local error decide."""
    places: dict[str, tuple[int, int, int]] = {}
    for index, finding in enumerate(findings):
        for position, name in enumerate(finding.tensors):
            place = SEVERITIES.index(finding.severity), index, position
            places[name] = min(place, places.get(name, place))
    results = []
    for tensor in tensors:
        changes = structs.asdict(measured[tensor.name]) if tensor.name in measured else {}
        if tensor.name in places:
            changes["severity"] = SEVERITIES[places[tensor.name][0]]
        if tensor.name in impacts:
            changes["impact"] = impacts[tensor.name]
        results.append(structs.replace(tensor, **changes) if changes else tensor)

    def order(tensor: TensorResult) -> tuple[float, ...]:
        if tensor.severity == "error":
            return 0, -(tensor.impact or 0), *places[tensor.name]
        return 1, -(tensor.impact or 0), tensor.severity != "warning", sqnr_for_ordering_db(tensor), tensor.depth

    return tuple(sorted(results, key=order))
