"""The sentences that the terminal UI and the reports share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection
from qinspect.report.content.rulebook import MISMATCH
from qinspect.wording import counted

GUIDE = {
    "sqnr": "SQNR is signal over error. Above 30 dB is good for 8 bits; under 20 dB is trouble. 6 dB is one bit.",
    "local": "Local error is what this one quantizer adds. The tensors where it is worst are causes.",
    "accumulated": "Accumulated error is the distance from the float model. Look just before a sudden drop.",
    "impact": "Impact is how much of the error at the outputs this quantizer causes. A few usually dominate.",
    "clipped": "Clipped values lie outside the range. Under 0.1% is usual.",
    "zeroed": "Zeroed values were not zero, but rounded to it. A few percent is usual.",
    "levels": "A range that fits the data uses most of its levels.",
    "input": "Ideally: the values fill the range, with little beyond its limits.",
    "output": "Ideally: the same shape as the input, with no spike at a limit or at zero.",
    "error": "Ideally: flat, and within half a step of zero. Anything beyond is clipping.",
    "real_error": "Ideally: narrow, and centred on zero. A long tail is clipping.",
    "transfer": "Ideally: an even staircase that rises from one limit to the other.",
    "channels": "Ideally: channels of similar size. One wide channel takes levels from all the others.",
    "accumulators": "Ideally: the sums stay well inside their type, with bits to spare.",
    "storage": "Ideally: a code carries nearly as many bits as it takes up.",
    "heat_map": "Ideally: an even colour. A stripe is one layer or projection that suffers more than the rest.",
}


def _new_by_severity(findings: Iterable[Finding]) -> Counter[str]:
    return Counter(finding.severity for finding in findings if not finding.known)


def tally(findings: Iterable[Finding]) -> str:
    """Such as "1 error, 2 warnings". Those known from a baseline do not count."""
    counts = _new_by_severity(findings)
    return (
        ", ".join(counted(counts[severity], severity) for severity in SEVERITIES if counts[severity]) or "no findings"
    )


def verdict(inspection: Inspection) -> str:
    """One or two sentences on whether the model is sound, for someone who has never heard of SQNR."""
    counts = _new_by_severity(inspection.findings)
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


def looked_at(inspection: Inspection) -> str:
    """What the result rests on."""
    coverage = inspection.coverage
    parts = [counted(len(inspection.tensors), "quantized tensor")]
    parts.append(f"run on {counted(coverage.samples, 'sample')}" if coverage.samples else "not run on any inputs")
    if coverage.matched is not None:
        parts.append(f"{coverage.matched:,} matched in the reference")
    return ", ".join(parts)
