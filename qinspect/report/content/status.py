"""The word on a report's badge, and the few figures that stand under its verdict."""

from __future__ import annotations

from typing import NamedTuple

from qinspect.model import judge
from qinspect.model.inspection import Inspection
from qinspect.report.content.speed import milliseconds
from qinspect.report.content.verdict import tone
from qinspect.wording import decibels, file_size, number, percent


class KeyFigure(NamedTuple):
    label: str
    text: str
    beside: str = ""
    """What to compare it with."""


def status(inspection: Inspection) -> str:
    """A few words such as "Failed". A model whose accuracy is unknown never has a bare "Passed"."""
    unknown = "Passed in part" if inspection.outputs else "Accuracy not measured"
    words = {"failed": "Failed", "suspect": "Passed, with doubts", "unmeasured": unknown, "passed": "Passed"}
    return words[tone(inspection)]


def key_figures(inspection: Inspection) -> list[KeyFigure]:
    """How right, how fast and how large the model is, as far as that was measured."""
    figures = []
    if worst := judge.worst_output(inspection.outputs):
        if worst.accuracy is not None:
            figures.append(
                KeyFigure("accuracy", percent(worst.accuracy), f"float: {percent(worst.reference_accuracy)}")
            )
        if worst.perplexity is not None:
            float_figure = number(worst.reference_perplexity)
            figures.append(KeyFigure("perplexity", number(worst.perplexity), f"float: {float_figure}"))
        if worst.top1_agreement is not None:
            figures.append(KeyFigure("top-1 agreement", percent(worst.top1_agreement), "with the float model"))
        else:
            figures.append(KeyFigure("output SQNR", decibels(judge.judged_sqnr_db(worst)), "against the float model"))
    speed = inspection.speed
    if speed and speed.latency_ms is not None:
        beside = f"float: {milliseconds(speed.reference_latency_ms)}" if speed.reference_latency_ms else ""
        figures.append(KeyFigure("CPU latency", milliseconds(speed.latency_ms), beside))
    if speed and speed.integer_share is not None:
        figures.append(KeyFigure("in integers", percent(speed.integer_share), "of the multiply-adds"))
    if figures and inspection.size_bytes:
        figures.append(KeyFigure("size", file_size(inspection.size_bytes)))
    return figures
