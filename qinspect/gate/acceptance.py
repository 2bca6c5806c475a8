"""Applying the settings and the baseline to an Inspection."""

from __future__ import annotations

from pathlib import Path

from msgspec import structs

from qinspect.analysis.results.known import narrow
from qinspect.analysis.results.ordering import worst_severities
from qinspect.gate.baseline import Accepted, model_key
from qinspect.gate.config import CheckSettings
from qinspect.gate.regressions import against_baseline
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection
from qinspect.report.content.rulebook import REGRESSION, THRESHOLDS
from qinspect.wording import counted

_ASKED_FOR = (*THRESHOLDS, REGRESSION)
"""The rules of thresholds and baselines. They apply whatever `select` says, since the user asked for them too."""


def apply_settings(
    inspection: Inspection, settings: CheckSettings, baseline: dict[str, Accepted] | None = None, *, alone: bool = False
) -> Inspection:
    """The inspection without ignored findings, and with known ones marked.

    `alone` says that no other model is being checked, so a baseline of one model applies under any name.
    """
    findings = list(inspection.findings)
    notes = []
    if baseline is not None:
        key = model_key(Path(settings.baseline or ""), inspection.model)
        if key not in baseline and alone and len(baseline) == 1:
            [key] = baseline
            notes.append(f"Compared with the baseline's only model, {key}.")
        if key in baseline:
            findings = against_baseline(inspection, baseline[key], settings)
            if baseline[key].channels is None and any(each.known and each.channel_counts for each in findings):
                notes.append(
                    "The baseline does not say how many channels its faults have; write it again to see them spread."
                )
        else:
            notes.append("The baseline has no entry for this model, so every finding is new.")
    kept = [left for finding in findings if (left := _not_ignored(finding, settings))]
    if len(kept) < len(findings):
        notes.append(f"The settings ignore {counted(len(findings) - len(kept), 'finding')}.")
    if not notes and kept == list(inspection.findings):
        return inspection
    kept.sort(key=lambda finding: (finding.known, SEVERITIES.index(finding.severity)))
    worst = worst_severities(kept)
    return structs.replace(
        inspection,
        findings=tuple(kept),
        tensors=tuple(structs.replace(tensor, severity=worst.get(tensor.name)) for tensor in inspection.tensors),
        coverage=structs.replace(inspection.coverage, notes=(*inspection.coverage.notes, *notes)),
    )


def _not_ignored(finding: Finding, settings: CheckSettings) -> Finding | None:
    if settings.select and finding.rule not in (*settings.select, *_ASKED_FOR):
        return None
    if not finding.tensors:
        return None if finding.rule in settings.ignore else finding
    return narrow(finding, [name for name in finding.tensors if not settings.ignores(finding.rule, name)])
