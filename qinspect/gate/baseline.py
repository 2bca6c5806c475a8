"""Baselines: the findings and figures that a team has accepted, as a JSON file with one fact a line."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from qinspect.analysis.results.figures import FIGURES, figure_changes, figures
from qinspect.analysis.results.known import ChannelCounts, Flagged, channel_counts, flagged_tensors, split_known
from qinspect.errors import FileError, QinspectError
from qinspect.files import read_text, staged
from qinspect.gate.config import CheckSettings, known_name
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import OutputResult
from qinspect.model.request import sample_name
from qinspect.model.synthetic import without_synthetic_figures
from qinspect.report.content.phrases import figure_change
from qinspect.report.content.rulebook import REGRESSION, THRESHOLD, rule_docs
from qinspect.report.document import plain
from qinspect.wording import counted

VERSION = 1

Figures = dict[str, dict[str, float]]
"""Values by figure, then by tensor or output, so that a changed line shows the name and the value together."""


class Accepted(Struct, frozen=True, forbid_unknown_fields=True):
    """One model's entry."""

    findings: Flagged = {}
    tensors: Figures = {}
    outputs: Figures = {}
    channels: ChannelCounts | None = None
    """None in baselines of the first release."""


class _Versioned(Struct):
    baseline_version: int


class _Baseline(_Versioned, forbid_unknown_fields=True):
    models: dict[str, Accepted]
    """By path from the baseline's folder."""


def read_baseline(path: Path) -> dict[str, Accepted]:
    if not path.exists():
        raise FileError(path, "there is no such baseline; make it with --write-baseline")
    text = read_text(path)
    try:
        document = json.loads(text)  # its errors give the line
        version = msgspec.convert(document, _Versioned, strict=False).baseline_version
        if version > VERSION:
            raise QinspectError(f"it has version {version}, and this qinspect reads up to {VERSION}; upgrade qinspect")
        models = msgspec.convert(document, _Baseline, strict=False).models  # lax: "inf" is a number
        return {model: _respelled(accepted) for model, accepted in models.items()}
    except (json.JSONDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise FileError(path, f"not a baseline, as --write-baseline writes one: {error}") from None
    except QinspectError as error:
        raise FileError(path, str(error)) from None


def _respelled(accepted: Accepted) -> Accepted:
    """The entry with its rules and severities in their usual spelling. Raises QinspectError for an unknown name."""
    if unknown := (accepted.tensors.keys() | accepted.outputs.keys()) - FIGURES.keys():
        raise QinspectError(f"unknown figure {min(unknown)!r}; the choices are {', '.join(FIGURES)}")
    findings = {
        known_name("rule", rule, rule_docs()): {
            name: known_name("severity", s, SEVERITIES) for name, s in found.items()
        }
        for rule, found in accepted.findings.items()
    }
    if accepted.channels is None:
        return structs.replace(accepted, findings=findings)
    channels = {known_name("rule", rule, rule_docs()): counts for rule, counts in accepted.channels.items()}
    return structs.replace(accepted, findings=findings, channels=channels)


def write_baseline(path: Path, inspections: Iterable[Inspection]) -> None:
    """Accept these models as they are. The file's entries for other models stay."""
    models = read_baseline(path) if path.exists() else {}
    for inspection in inspections:
        # A threshold that could not be measured names no tensor, and can never be accepted.
        findings = [finding for finding in inspection.findings if finding.tensors or finding.rule != THRESHOLD]
        models[model_key(path, inspection.model)] = Accepted(
            flagged_tensors(findings),
            _figures(without_synthetic_figures(inspection).tensors),
            _figures(inspection.outputs),
            channel_counts(findings),
        )
    text = json.dumps(plain(_Baseline(VERSION, models)), indent=2, sort_keys=True)
    with staged(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8", newline="\n")


def model_key(baseline: Path, model: Path | str) -> str:
    """The name under which the baseline lists the model."""
    key = str(model) if sample_name(model) else _path_from(baseline.parent, model).as_posix()
    return key.encode(errors="backslashreplace").decode()  # as the file spells a name that is not UTF-8


def _path_from(folder: Path, file: Path | str) -> Path:
    """The file's path relative to the folder, or its absolute path if the two are on different Windows drives."""
    try:
        return Path(os.path.relpath(file, folder))
    except ValueError:
        return Path(file).absolute()


def _figures(results: Sequence[TensorResult | OutputResult]) -> Figures:
    table: Figures = {}
    for result in results:
        for figure, value in figures(result).items():
            table.setdefault(figure, {})[result.name] = _rounded(figure, value)
    return table


def _rounded(figure: str, value: float) -> float:
    return round(value, 2 if FIGURES[figure].unit == "dB" else 4)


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
    now = {result.name: {name: _rounded(name, x) for name, x in figures(result).items()} for result in results}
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
