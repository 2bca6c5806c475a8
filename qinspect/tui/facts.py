"""A finding and a tensor, as lines of text."""

from collections.abc import Iterable, Iterator

import numpy as np

from qinspect.model.findings import Finding
from qinspect.model.inspection import TensorResult
from qinspect.report.content.axes import finite_span
from qinspect.report.content.bulk import bulk_sentence
from qinspect.report.content.phrases import brief_place, title
from qinspect.report.content.tensor_facts import (
    Fact,
    channel_facts,
    device_facts,
    error_facts,
    quantizer_facts,
    ranges,
    replay_facts,
    storage_facts,
)
from qinspect.rules import RuleDoc
from qinspect.tui.inks import MARKS
from qinspect.tui.prose import Line
from qinspect.tui.shown import Shown
from qinspect.wording import span

_RANGE_INKS = {"range": "limit", "observed": "first", "proved": ""}
_RULER = 14


def finding_lines(finding: Finding, on: str | None = None) -> Iterator[Line]:
    """A finding as lines. Its first tensor is named, unless the lines are shown `on` that tensor."""
    yield Line(f"{MARKS[finding.severity]} {title(finding)}", finding.severity)
    if finding.channels or finding.tensors[:1] != (on,):
        yield Line(f"At {brief_place(finding)}:", "muted")
    yield Line(finding.message)
    yield Line(f"What to do: {finding.help}", "good")


def rule_lines(rule: RuleDoc) -> Iterator[Line]:
    yield Line(rule.summary, "strong")
    for paragraph in rule.text.split("\n\n"):
        yield Line()
        yield Line(" ".join(paragraph.split()), "good" if paragraph.startswith("Remedy") else "")


def tensor_lines(shown: Shown, tensor: TensorResult, channel: int | None) -> Iterator[Line]:
    yield Line(tensor.title, "strong")
    if tensor.label:
        yield Line(tensor.name, "muted")
    yield Line(" ".join(filter(None, (tensor.op, tensor.role, tensor.shape))), "muted")
    if shown.inspection.refuses(tensor):
        yield Line(f"⊘ Strict mode refuses it: {tensor.invalid}", "error")
    elif tensor.invalid:
        yield Line(f"Strict mode would refuse it: {tensor.invalid}", "warning")
    for finding in shown.findings_on.get(tensor.name, ()):
        yield Line()
        yield from finding_lines(finding, tensor.name)
    if sentence := bulk_sentence(tensor):
        yield from (Line(), Line(sentence))
    sections = {
        "Quantizer" if channel is None else f"Channel {channel}": _quantizer(tensor, channel),
        "Error" if channel is None else "Error of the whole tensor": _error(shown, tensor),
        "On the device": _lines(device_facts(tensor.device)),
        "Integer replay": _lines(replay_facts(tensor)),
        "Storage": _lines(storage_facts(tensor)),
    }
    for heading, section in sections.items():
        lines = list(section)
        if lines:
            yield from (Line(), Line(heading, "strong"), *lines)


def _lines(facts: Iterable[Fact]) -> Iterator[Line]:
    """A line for each fact. The items of a list are labelled once."""
    previous = None
    for fact in facts:
        yield Line(fact.text, fact.severity, " " if fact.label == previous else fact.label)
        previous = fact.label


def _quantizer(tensor: TensorResult, channel: int | None) -> Iterator[Line]:
    yield from _lines(quantizer_facts(tensor, channel))
    yield from _range_bars(tensor) if channel is None else _lines(channel_facts(tensor, channel))


def _range_bars(tensor: TensorResult) -> Iterator[Line]:
    """The quantizer's, the observed and the proved range, each with a bar on one scale."""
    known = ranges(tensor)
    low, high = finite_span((), *known.values())
    for label, ends in known.items():
        bar = ""
        if len(known) > 1 and high > low and ends[0] <= ends[1]:
            first, last = np.clip((np.array(ends) - low) / (high - low) * _RULER, 0, _RULER - 1).astype(int)
            bar = ("┈" * first + "━" * (last - first + 1)).ljust(_RULER, "┈") + " "
        yield Line(bar + span(*ends), _RANGE_INKS[label], label)


def _error(shown: Shown, tensor: TensorResult) -> Iterator[Line]:
    yield from _lines(error_facts(shown.inspection, tensor, shown.shares))
    if tensor.gap and not shown.inspection.refuses(tensor):
        yield Line(f"Not measured: {tensor.gap}", "muted")
