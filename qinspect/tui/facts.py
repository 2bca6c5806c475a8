"""A finding and a tensor, as lines of text."""

from collections.abc import Iterator

import numpy as np

from qinspect.model.findings import Finding
from qinspect.model.inspection import TensorResult
from qinspect.model.storage import Storage
from qinspect.report.content.axes import finite_span
from qinspect.report.content.columns import levels_used
from qinspect.report.content.phrases import granularity, parameter_text, place
from qinspect.rules import RuleDoc
from qinspect.tui.inks import MARKS
from qinspect.tui.prose import Line
from qinspect.tui.shown import Shown
from qinspect.wording import cosine, counted, decibels, listed, number, percent, span

SOURCES = {
    "inputs": "on the inputs",
    "replay": "replayed",
    "reference": "float weights",
    "file": "from the file",
    "synthetic": "synthetic",
}
_RULER = 14


def finding_lines(finding: Finding, on: str | None = None) -> Iterator[Line]:
    """Its values are those of its first tensor, which is named unless that is the one it is shown on."""
    yield Line(f"{MARKS[finding.severity]} {finding.severity} {finding.rule}", finding.severity)
    if finding.channels or finding.tensors[:1] != (on,):
        more = len(finding.tensors) - 1
        yield Line(f"At {place(finding)}{f', and {more:,} more' if more > 0 else ''}:", "muted")
    yield Line(finding.message)
    yield Line(f"What to do: {finding.help}", "good")


def rule_lines(rule: RuleDoc) -> Iterator[Line]:
    yield Line(rule.summary, "strong")
    for paragraph in rule.text.split("\n\n"):
        yield Line()
        yield Line(" ".join(paragraph.split()), "good" if paragraph.startswith("Remedy") else "")


def tensor_lines(shown: Shown, tensor: TensorResult, channel: int | None) -> Iterator[Line]:
    yield Line(tensor.name, "strong")
    yield Line(" ".join(filter(None, (tensor.op, tensor.role, tensor.shape))), "muted")
    if shown.inspection.refuses(tensor):
        yield Line(f"⊘ Strict mode refuses it: {tensor.invalid}", "error")
    elif tensor.invalid:
        yield Line(f"Strict mode would refuse it: {tensor.invalid}", "warning")
    for finding in shown.findings_on.get(tensor.name, ()):
        yield Line()
        yield from finding_lines(finding, tensor.name)
    sections = {
        "Quantizer" if channel is None else f"Channel {channel}": _quantizer(tensor, channel),
        "Error" if channel is None else "Error of the whole tensor": _error(shown, tensor),
        "Integer replay": _replay(tensor),
        "Storage": _storage(tensor.storage) if tensor.storage else (),
        "Neighbours": _neighbours(tensor),
    }
    for heading, section in sections.items():
        if lines := list(section):
            yield from (Line(), Line(heading, "strong"), *lines)


def _quantizer(tensor: TensorResult, channel: int | None) -> Iterator[Line]:
    when = ", set on each run" if tensor.scheme == "dynamic" else ""
    yield Line(f"{tensor.dtype}, {granularity(tensor)}{when}", label="type")
    for parameter in tensor.parameters:
        yield Line(parameter_text(parameter, channel), label=parameter.name.replace("_", " "))
    if channel is None:
        yield from _ranges(tensor)
    elif (channels := tensor.channels) and channel < channels.minimum.size:
        yield Line(span(channels.minimum[channel], channels.maximum[channel]), label="observed")
        if channels.sqnr_db is not None:
            yield Line(decibels(channels.sqnr_db[channel]), label="SQNR")
        if channels.clipped is not None:
            yield Line(percent(channels.clipped[channel]), label="clipped")


def _ranges(tensor: TensorResult) -> Iterator[Line]:
    """The quantizer's, the observed and the proved range, each with a bar on one scale."""
    observed = tensor.observed and (tensor.observed.minimum, tensor.observed.maximum)
    named = ("range", tensor.range, "limit"), ("observed", observed, "first"), ("proved", tensor.proved, "")
    ranges = [(label, ends, ink) for label, ends, ink in named if ends]
    low, high = finite_span((), *(ends for _, ends, _ in ranges))
    for label, ends, ink in ranges:
        bar = ""
        if len(ranges) > 1 and high > low and ends[0] <= ends[1]:
            first, last = np.clip((np.array(ends) - low) / (high - low) * _RULER, 0, _RULER - 1).astype(int)
            bar = ("┈" * first + "━" * (last - first + 1)).ljust(_RULER, "┈") + " "
        yield Line(bar + span(*ends), ink, label)


def _error(shown: Shown, tensor: TensorResult) -> Iterator[Line]:
    local, observed = tensor.local, tensor.observed
    if local:
        yield Line(f"{decibels(local.sqnr_db)}, {SOURCES[local.source]}", label="local SQNR")
    if tensor.accumulated:
        text = f"{decibels(tensor.accumulated.sqnr_db)}, cosine {cosine(tensor.accumulated.cosine)}"
        yield Line(text, label="accumulated")
    if tensor.impact is not None:
        ranking = shown.inspection.ranking
        yield Line(number(tensor.impact) + (", estimated" if ranking and ranking.estimated else ""), label="impact")
    if local:
        if local.clipped is not None:
            part = f", {percent(local.clipping_share)} of the error" if local.clipping_share else ""
            yield Line(percent(local.clipped) + part, label="clipped")
        if local.rectified:
            yield Line(f"{percent(local.rectified)}, as by a ReLU", label="rectified")
        yield Line(percent(local.zeroed), label="zeroed")
        if local.rmse_steps is not None:
            yield Line(f"{number(local.rmse_steps)} steps", label="RMSE")
        yield Line(f"{number(local.mean_error)}, {number(local.max_error)}", label="mean, max")
    if (used := levels_used(tensor)) is not None:
        yield Line(f"{used:,} of {tensor.levels:,} used", label="levels")
    if observed and (observed.nan or observed.inf or observed.non_finite_out):
        text = f"{observed.nan:,} NaN and {observed.inf:,} Inf arrive; {observed.non_finite_out:,} more are made here"
        yield Line(text, "error", "not finite")
    if tensor.gap and not shown.inspection.refuses(tensor):
        yield Line(f"Not measured: {tensor.gap}", "muted")


def _replay(tensor: TensorResult) -> Iterator[Line]:
    if (replay := tensor.replay) is None:
        return
    if replay.mismatched:
        yield Line(f"{replay.rounding}; {replay.mismatched:,} outputs differ from the runtime's", "warning", "rounding")
    else:
        yield Line(f"{replay.rounding}; equals the runtime", label="rounding")
    if replay.accumulator_min is not None:
        yield Line(f"{replay.accumulator_min:,} to {replay.accumulator_max:,}", label="sums")
        yield Line(f"{replay.spare_bits} of {replay.accumulator_bits}", label="spare bits")
    yield Line(percent(replay.saturated), label="saturated")
    for index, (backend, share) in enumerate(replay.changed_by.items()):
        yield Line(f"{percent(share)} under {backend}", label=" " if index else "changes")


def _storage(storage: Storage) -> Iterator[Line]:
    yield Line(f"{number(storage.bits_per_weight)} a weight", label="bits")
    if storage.code_entropy_bits is not None:
        yield Line(f"{number(storage.code_entropy_bits)} bits a code", label="entropy")
    if scales := storage.scales:
        text = f"{number(scales.minimum)} to {number(scales.maximum)}, median {number(scales.median)}"
        yield Line(f"{text}; {percent(scales.zero)} zero, {percent(scales.negative)} negative", label="scales")
    if storage.outlier_row_count:
        rows = listed([f"{row.row} ({row.ratio:.0f}×)" for row in storage.outlier_rows])
        yield Line(f"{counted(storage.outlier_row_count, 'row')}: {rows}", label="outliers")
    for index, block in enumerate(storage.worst_blocks):
        text = f"row {block.row}, column {block.column}: {block.ratio:.1f}× the RMSE"
        yield Line(text, label=" " if index else "worst blocks")


def _neighbours(tensor: TensorResult) -> Iterator[Line]:
    for label, names in ("producers", tensor.producers), ("consumers", tensor.consumers):
        for index, name in enumerate(names):
            yield Line(name, label=" " if index else label)
