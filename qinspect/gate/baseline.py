"""Baselines: the findings and figures that a team has accepted, as a JSON file with one fact a line."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from qinspect.analysis.results.figures import FIGURES, figures
from qinspect.analysis.results.known import ChannelCounts, Flagged, channel_counts, flagged_tensors
from qinspect.errors import FileError, QinspectError
from qinspect.files import read_text, staged
from qinspect.gate.config import known_name
from qinspect.model.findings import SEVERITIES
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import OutputResult
from qinspect.model.request import sample_name
from qinspect.model.synthetic import without_synthetic_figures
from qinspect.report.content.rulebook import THRESHOLDS, rule_docs
from qinspect.report.document import plain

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
        findings = [finding for finding in inspection.findings if finding.tensors or finding.rule not in THRESHOLDS]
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
            table.setdefault(figure, {})[result.name] = rounded(figure, value)
    return table


def rounded(figure: str, value: float) -> float:
    """The figure with the digits that a baseline keeps of it."""
    return round(value, 2 if FIGURES[figure].unit == "dB" else 4)
