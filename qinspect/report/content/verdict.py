"""The verdict: whether a model is sound, in a sentence or two."""

from __future__ import annotations

from typing import Literal

from qinspect.model import judge
from qinspect.model.inspection import Inspection
from qinspect.model.measurements import OutputResult
from qinspect.model.synthetic import without_synthetic_figures
from qinspect.report.content.device import device_verdict
from qinspect.report.content.phrases import new_by_severity
from qinspect.report.content.rulebook import DEVICE_MISMATCH, REFUSALS, REGRESSION, THRESHOLDS
from qinspect.report.content.speed import slowdown
from qinspect.wording import counted, decibels, listed, number, percent

_DISTANCES = {"close": "is close to", "worse": "drifts from", "far": "is far from"}


def verdict(inspection: Inspection) -> str:
    """A few sentences on whether the model is sound, and on what that rests."""
    sentences = [part(inspection) for part in (_opening, device_verdict, _partly_checked_sentence, accuracy_sentence)]
    if ratio := slowdown(inspection):
        sentences.append(f"It is slow: on this CPU it takes {ratio:.1f} times as long as the float model.")
    return " ".join(filter(None, sentences))


def _opening(inspection: Inspection) -> str:
    counts = new_by_severity(inspection.findings)
    errors = counts["error"]
    warnings = counts["warning"]
    grade = judge.worst_grade(inspection.outputs)
    failing = {each.rule for each in inspection.findings if each.severity == "error" and not each.known}
    if failing == {DEVICE_MISMATCH}:
        return f"This model is wrong on the device: {counted(errors, 'error')} found."
    if failing and failing <= REFUSALS:
        return f"This model will not run on {inspection.target}: {counted(errors, 'error')} found."
    if failing and failing <= {*THRESHOLDS, REGRESSION}:
        limit = "a limit that you set" if THRESHOLDS & failing else "its baseline's figures"
        return f"This model misses {limit}: {counted(errors, 'error')} found."
    if errors:
        return f"This model is broken: {counted(errors, 'error')} found."
    if inspection.coverage.failure:
        return "Measuring failed, so this model does not pass. No rule found the cause."
    if grade != "close":  # the settings or the baseline may have accepted that
        return f"{'This model' if inspection.passed else 'Strict mode fails this model: it'} is inaccurate."
    if warnings:
        outcome = "Strict mode fails this model" if inspection.strict else "This model may work"
        return f"{outcome}: {counted(warnings, 'thing')} {'looks' if warnings == 1 else 'look'} suspect."
    if noisiest := _noisiest(without_synthetic_figures(inspection)):
        return f"No rule found a fault, but {noisiest}."
    known = sum(finding.known and finding.severity != "note" for finding in inspection.findings)
    return f"No {'new ' if known else ''}fault found in {counted(len(inspection.tensors), 'quantized tensor')}."


def tone(inspection: Inspection) -> Literal["failed", "suspect", "unmeasured", "passed"]:
    """How a face colours the verdict. Only a model whose outputs were compared, and are close, has "passed"."""
    if not inspection.passed:
        return "failed"
    if new_by_severity(inspection.findings)["warning"] or judge.worst_grade(inspection.outputs) != "close":
        return "suspect"
    if slowdown(inspection):
        return "suspect"
    return "passed" if inspection.outputs and not inspection.coverage.unchecked else "unmeasured"


def _noisiest(inspection: Inspection) -> str | None:
    """A phrase for the tensor with the lowest SQNR, if that would make an output far."""
    rows = [
        (figure.sqnr_db, tensor.name)
        for tensor in inspection.tensors
        for figure in (tensor.local, tensor.accumulated)
        if figure is not None and tensor.role != "bias" and figure.sqnr_db < judge.LOOSE_SQNR_DB.far
    ]
    if not rows:
        return None
    sqnr_db, name = min(rows)
    return f"{name} has an SQNR of only {decibels(sqnr_db)}"


def _partly_checked_sentence(inspection: Inspection) -> str:
    """What the verdict does not cover. Empty if it covers the whole model."""
    unchecked = inspection.coverage.unchecked
    return f"It is only partly checked, without {listed(unchecked, 2)}." if unchecked else ""


def accuracy_sentence(inspection: Inspection) -> str:
    """How close the worst output is to the reference's, or that this was not measured."""
    if inspection.coverage.synthetic:
        return "The inputs were synthetic, so ranges and accuracy were not judged."
    worst = judge.worst_output(inspection.outputs)
    if worst is None and inspection.text is not None:
        return f"Its perplexity is {number(inspection.text.perplexity)}, with no reference to compare it with."
    if worst is None and inspection.is_checkpoint:
        return "It was not run on text, so how much it has lost is unknown."
    if worst is None:
        return "Accuracy was not measured."
    subject = "Its output" if len(inspection.outputs) == 1 else f"Its worst output, {worst.name},"
    sentences = [f"{subject} {_DISTANCES[judge.grade(worst)]} the float model's: {judge.describe(worst)}."]
    if judge.has_too_few_rows(worst):
        sentences.append("That is too few to rely on.")
    sentences += filter(None, map(_task_sentence, inspection.outputs))
    return " ".join(sentences)


def _task_sentence(output: OutputResult) -> str:
    if output.accuracy is not None:
        return f"Its accuracy is {percent(output.accuracy)}, against {percent(output.reference_accuracy)}."
    if output.perplexity is not None:
        return f"Its perplexity is {number(output.perplexity)}, against {number(output.reference_perplexity)}."
    return ""
