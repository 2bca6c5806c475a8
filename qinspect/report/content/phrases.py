"""Phrases that describe the parts of a result. They are plain text: each format escapes them in its own way."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from qinspect.analysis.results.diff import TensorChange
from qinspect.analysis.results.figures import FIGURES, FigureChange
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection, Parameter, TensorResult
from qinspect.report.content.makeup import makeup
from qinspect.wording import FORMAT_NAMES, cosine, counted, decibels, listed, number, percent


def badge(finding: Finding) -> str:
    """A finding's severity, such as "known warning" for one that a baseline has."""
    return f"{'known ' if finding.known else ''}{finding.severity}"


def title(finding: Finding) -> str:
    """A finding's severity and rule, such as "known warning heavy-clipping"."""
    return f"{badge(finding)} {finding.rule}"


def place(finding: Finding) -> str:
    """A finding's first tensor and its channels, such as "conv1.weight, channel 7"."""
    if not finding.tensors:
        return "the whole model"
    if not finding.channels:
        return finding.tensors[0]
    noun = "channels" if len(finding.channels) > 1 else "channel"
    return f"{finding.tensors[0]}, {noun} {listed(finding.channels)}"


def brief_place(finding: Finding) -> str:
    """A finding's place with a count of the rest, such as "conv1.weight, channel 7 (and 2 other tensors)"."""
    others = len(finding.tensors) - 1
    return f"{place(finding)} (and {counted(others, 'other tensor')})" if others > 0 else place(finding)


def split_at_code(text: str) -> list[str]:
    """A help or a rule's text in pieces, of which every second one stood between backticks."""
    return re.split(r"`([^`]+)`", text)


def new_by_severity(findings: Iterable[Finding]) -> Counter[str]:
    """How many findings of each severity are not known from a baseline."""
    return Counter(finding.severity for finding in findings if not finding.known)


def tally(findings: Sequence[Finding]) -> str:
    """The counts of findings, such as "1 error, 2 warnings". If a baseline has some, it counts the others as new."""
    counts = new_by_severity(findings)
    new = "new " if any(finding.known for finding in findings) else ""
    parts = [counted(counts[severity], new + severity) for severity in SEVERITIES if counts[severity]]
    return ", ".join(parts) or f"no {new}findings"


def looked_at(inspection: Inspection) -> str:
    """How many tensors were inspected, on how many samples, and how many the reference has too."""
    coverage = inspection.coverage
    parts = [counted(len(inspection.tensors), "quantized tensor")]
    if inspection.is_checkpoint:
        parts.append(f"run on {counted(coverage.samples, 'chunk')} of text" if coverage.samples else "not run on text")
    else:
        unit = "synthetic sample" if coverage.synthetic else "sample"
        parts.append(f"run on {counted(coverage.samples, unit)}" if coverage.samples else "not run on any inputs")
    if coverage.matched is not None:
        parts.append(f"{coverage.matched:,} matched in the reference")
    return ", ".join(parts)


def backend(inspection: Inspection) -> str | None:
    """The backend that the model was checked for. None under the target `checkpoint`, which stands for no backend."""
    return None if inspection.target == "checkpoint" else inspection.target


def basis(inspection: Inspection) -> str:
    """What was looked at, and for which backend. For a checkpoint, also its size and types."""
    kind = FORMAT_NAMES.get(inspection.format, inspection.format)
    target = f" for {inspection.target}" if backend(inspection) else ""
    parts = [f"{kind}{target}{', strict' if inspection.strict else ''}", makeup(inspection), looked_at(inspection)]
    return "; ".join(filter(None, parts))


def gaps(inspection: Inspection) -> list[str]:
    """A sentence for each thing that was not looked at."""
    coverage = inspection.coverage
    sentences = []
    refused = [tensor.name for tensor in inspection.tensors if inspection.refuses(tensor)]
    if refused:
        sentences.append(f"Strict mode refuses {counted(len(refused), 'tensor')}: {listed(refused)}.")
    has_unranked_weights = inspection.is_checkpoint and any(tensor.impact is None for tensor in inspection.tensors)
    if inspection.ranking and (inspection.ranking.estimated or has_unranked_weights):
        sentences.append(inspection.ranking.method)
    sentences += coverage.notes
    if coverage.unmatched:
        sentences.append(f"Not compared with the reference: {listed(coverage.unmatched)}.")
    unmeasured = defaultdict(list)
    for tensor in inspection.tensors:
        if tensor.gap and not inspection.refuses(tensor):
            unmeasured[tensor.gap].append(tensor.name)
    for gap, names in sorted(unmeasured.items(), key=lambda item: -len(item[1])):
        sentences.append(f"{counted(len(names), 'tensor')} not fully measured ({listed(names, 1)}): {gap}")
    return sentences


def granularity(tensor: TensorResult) -> str:
    """What shares one set of parameters, such as "per axis 0"."""
    on_axis = tensor.granularity == "axis" and tensor.axis is not None
    return f"per axis {tensor.axis}" if on_axis else f"per {tensor.granularity}"


def parameter_text(parameter: Parameter, channel: int | None = None) -> str:
    """A parameter's only value or one channel's, in full, and otherwise the range of its values."""
    values = parameter.values
    if values is not None and values.size == 1:
        return f"{values.item():.7g}"
    if values is not None and channel is not None and channel < values.size:
        return f"{values.flat[channel]:.7g}"
    ends = " to ".join(dict.fromkeys(map(number, (parameter.minimum, parameter.maximum))))
    bad = f", {parameter.non_finite:,} not finite" if parameter.non_finite else ""
    return f"{ends} ({counted(parameter.count, 'value')}{bad})"


def change_status(change: TensorChange) -> tuple[str, str]:
    """A word for the change, such as "worse", and the name of its colour."""
    if not change.figures or not change.is_judged:
        return change.status, "note"
    return ("worse", "warning") if any(figure.loss > 0 for figure in change.figures) else ("better", "good")


def figure_change(change: FigureChange) -> str:
    """A figure before and after, such as "SQNR 38.1 dB -> 12.0 dB"."""
    figure = FIGURES[change.figure]
    show = {"dB": decibels, "share": percent, "cosine": cosine, "nats": number}[figure.unit]
    return f"{figure.label} {show(change.old)} -> {show(change.new)}"


def provenance(inspection: Inspection) -> list[tuple[str, str]]:
    """What is needed to get the same result again, as labelled lines."""
    source = inspection.provenance
    ranking = inspection.ranking
    options = {"target": inspection.target, "strict": str(inspection.strict).lower(), **source.options}
    rows = {
        "Model": inspection.model,
        "Reference": source.reference,
        "Inputs": source.inputs,
        "Preprocessing": source.preprocessing,
        "Runtime": source.runtime,
        "Impact": ranking and ranking.method,
        "Options": ", ".join(f"{name} = {value}" for name, value in options.items()),
        "Versions": ", ".join(f"{name} {version}" for name, version in source.versions.items()),
    }
    return [(label, text) for label, text in rows.items() if text]
