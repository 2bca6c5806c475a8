"""Compares a result with its entry in the baseline: which findings are known, and which figures became worse."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from qinspect.analysis.results.figures import FIGURES, figure_changes, figures
from qinspect.analysis.results.known import split_known
from qinspect.gate.baseline import Accepted, Figures, rounded
from qinspect.gate.config import CheckSettings
from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import OutputResult
from qinspect.model.synthetic import without_synthetic_figures
from qinspect.report.content.phrases import figure_change
from qinspect.report.content.rulebook import REGRESSION
from qinspect.wording import counted


def against_baseline(inspection: Inspection, accepted: Accepted, settings: CheckSettings) -> list[Finding]:
    """The inspection's findings with the known ones marked, and one more for figures that became worse."""
    findings = []
    for finding in inspection.findings:
        new, known = split_known(finding, accepted.findings, accepted.channels or {})
        findings += [new] if new else []
        findings += [structs.replace(known, known=True)] if known else []
    if inspection.coverage.failure is None:
        findings += _regressions(accepted.outputs, inspection.outputs, settings, all_needed=True)
        tensors = without_synthetic_figures(inspection).tensors
        findings += _regressions(accepted.tensors, tensors, settings, all_needed=False)
    return findings


def _regressions(
    accepted: Figures, results: Sequence[TensorResult | OutputResult], settings: CheckSettings, *, all_needed: bool
) -> list[Finding]:
    """Findings for the figures that became worse than the baseline's, or that were not measured.

    With `all_needed`, as for outputs, a name that has left the model counts as not measured. A tensor may leave it.
    """
    now = {result.name: {name: rounded(name, x) for name, x in figures(result).items()} for result in results}
    before: Figures = {}
    for figure, values in accepted.items():
        for name, value in values.items():
            if figure == "top1_agreement" and name in now and figure not in now[name]:
                continue  # the output was measured, and holds no class scores
            if all_needed or name in now:
                before.setdefault(name, {})[figure] = value
    worse = [
        (name, change)
        for name, old in before.items()
        for change in figure_changes(old, now.get(name, {}))
        if change.loss > (settings.tolerance_db if FIGURES[change.figure].unit == "dB" else settings.tolerance_share)
    ]
    worse.sort(key=lambda pair: pair[1].rank)
    unmeasured = tuple(name for name, old in before.items() if old.keys() - now.get(name, {}).keys())
    kind = "output" if all_needed else "tensor"
    findings = []
    if worse:
        names = tuple(dict.fromkeys(name for name, _ in worse))
        message = f"{figure_change(worse[0][1])}; {counted(len(names), kind)} worse than in the baseline"
        remedy = "find the cause with `qinspect diff`, or accept the change with --write-baseline"
        findings.append(Finding(REGRESSION, "error", names, (), message, remedy))
    if unmeasured:
        message = f"the baseline has figures for {counted(len(unmeasured), kind)} that this run did not measure"
        remedy = f"give the --inputs and --reference that the baseline had, or --ignore {REGRESSION}"
        findings.append(Finding(REGRESSION, "error", unmeasured, (), message, remedy))
    return findings
