"""The verdict: whether a model is sound, in a sentence or two."""

from __future__ import annotations

import math

from qinspect.model.inspection import Inspection
from qinspect.report.content.phrases import new_by_severity
from qinspect.report.content.rulebook import MISMATCH
from qinspect.wording import counted


def verdict(inspection: Inspection) -> str:
    """One or two sentences on whether the model is sound, for someone who has never heard of SQNR."""
    counts = new_by_severity(inspection.findings)
    sentences = [_opening(inspection, counts["error"], counts["warning"]), _output_sentence(inspection)]
    if is_inaccurate(inspection) and not inspection.ranking and not counts["error"]:
        sentences.append("Ranking shows which quantizers cause that.")
    return " ".join(filter(None, sentences))


def _opening(inspection: Inspection, errors: int, warnings: int) -> str:
    if errors:
        return f"This model is broken: {counted(errors, 'fault')} will give wrong results or stop it loading."
    if inspection.coverage.failure:
        return "The model could not be measured. The file alone shows no error."
    unexplained = any(finding.rule == MISMATCH for finding in inspection.findings)
    if unexplained or is_inaccurate(inspection):
        cause = (
            f"{counted(warnings, 'warning')} may explain it" if warnings and not unexplained else "no rule explains it"
        )
        return f"This model strays from its reference; {cause}."
    if warnings:
        outcome = "Strict mode fails this model" if inspection.strict else "This model may work"
        return f"{outcome}: {counted(warnings, 'thing')} {'looks' if warnings == 1 else 'look'} suspect."
    return f"No fault found in {counted(len(inspection.tensors), 'quantized tensor')}."


def is_inaccurate(inspection: Inspection) -> bool:
    """Whether an output is far from the reference's. How far is too far is for the user's thresholds to say."""
    few_samples = inspection.coverage.samples < 20
    return any(
        not output.cosine >= 0.9
        or (output.top1_agreement is not None and output.top1_agreement < 0.7 and not few_samples)
        for output in inspection.outputs
    )


def _output_sentence(inspection: Inspection) -> str:
    if not inspection.outputs:
        return ""
    worst = min(inspection.outputs, key=lambda output: -math.inf if math.isnan(output.cosine) else output.cosine)
    if math.isnan(worst.cosine):
        return "Its output cannot be compared with the float model's: it is all zero, or not finite."
    if worst.top1_agreement is not None:
        return f"It picks the float model's answer on {worst.top1_agreement:.0%} of the samples."
    closeness = "is close to" if worst.cosine >= 0.99 else "drifts from" if worst.cosine >= 0.9 else "is far from"
    return f"Its output {closeness} the float model's (cosine {worst.cosine:.3f})."
