"""Tells the findings that an earlier result already had from those that are new, graver or have spread."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import structs

from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection
from qinspect.wording import counted

Flagged = dict[str, dict[str, str]]
"""By rule and tensor, the worst severity. The empty name stands for the whole model."""


ChannelCounts = dict[str, dict[str, int]]
"""By rule and tensor, how many channels have the fault. It lacks the tensors that have it as a whole."""


def flagged_tensors(findings: Iterable[Finding]) -> Flagged:
    flagged: Flagged = {}
    for finding in sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)):
        flagged.setdefault(finding.rule, {}).update(dict.fromkeys(finding.tensors or ("",), finding.severity))
    return flagged


def channel_counts(findings: Iterable[Finding]) -> ChannelCounts:
    counts: ChannelCounts = {}
    for finding in findings:
        for name, count in finding.channel_counts.items():
            by_tensor = counts.setdefault(finding.rule, {})
            by_tensor[name] = max(count, by_tensor.get(name, 0))
    return counts


def split_known(finding: Finding, flagged: Flagged, counts: ChannelCounts) -> tuple[Finding | None, Finding | None]:
    """The part of a finding that is new, and the part that is known.

    A tensor is known if the same rule flagged it at least as severely, and on at least as many channels.
    """
    severities = flagged.get(finding.rule, {})
    as_bad = SEVERITIES[: SEVERITIES.index(finding.severity) + 1]
    if not finding.tensors:
        return (None, finding) if severities.get("") in as_bad else (finding, None)
    before = counts.get(finding.rule, {})
    spread = {name for name, count in before.items() if finding.channel_counts.get(name, count + 1) > count}
    is_known = {name: severities.get(name) in as_bad and name not in spread for name in finding.tensors}
    new = narrow(finding, [name for name in is_known if not is_known[name]])
    if new is not None and new.tensors[0] in spread:
        earlier = counted(before[new.tensors[0]], "channel")
        new = structs.replace(new, message=f"{new.message}; it has spread from {earlier}")
    return new, narrow(finding, [name for name in is_known if is_known[name]])


def only_in(side: Inspection, other: Inspection) -> tuple[Finding, ...]:
    """The parts of one result's findings that the other lacks, or has less gravely."""
    flagged = flagged_tensors(other.findings)
    counts = channel_counts(other.findings)
    return tuple(new for finding in side.findings if (new := split_known(finding, flagged, counts)[0]))


def narrow(finding: Finding, tensors: list[str]) -> Finding | None:
    """The finding on some of its tensors only. Its channels and values are those of its first."""
    if not tensors:
        return None
    counts = {name: finding.channel_counts[name] for name in tensors if name in finding.channel_counts}
    narrowed = structs.replace(finding, tensors=tuple(tensors), channel_counts=counts)
    if tensors[0] == finding.tensors[0]:
        return narrowed
    return structs.replace(narrowed, channels=(), message=f"as on {finding.tensors[0]}, where: {finding.message}")
