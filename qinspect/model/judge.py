"""The one judge of outputs. The verdict's words, the rules, ranking, `diff` and `fix` all ask it.

docs/outputs.md gives the limits, and the models that they were tuned on.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from qinspect.model.language import LOGITS_BASIS
from qinspect.model.measurements import OutputResult, noise
from qinspect.model.request import ScoreName, Thresholds
from qinspect.wording import cosine, counted, decibels, number, percent

Grade = Literal["close", "worse", "far"]
GRADES: tuple[Grade, ...] = ("close", "worse", "far")

FEWEST_ROWS = 30
"""With fewer rows, a model that changes one answer in ten can still agree on all of them by luck (4% of the time)."""


class GradeLimits(NamedTuple):
    """The values past which a figure makes an output worse, and far."""

    worse: float
    far: float

    def grade(self, value: float) -> Grade:
        """The grade that this value of the figure earns. NaN is far."""
        sign = 1 if self.worse > self.far else -1
        if sign * value >= sign * self.worse:
            return "close"
        return "worse" if sign * value >= sign * self.far else "far"


SQNR_DB = GradeLimits(worse=15, far=10)
LOOSE_SQNR_DB = GradeLimits(worse=10, far=6.5)
"""For the kinds other than plain values, in which much of the error does no harm.

Scores and embeddings have better measures, and this catches what those are blind to. Most of a detector's box offsets
belong to the background, and are never used.
"""
KL = GradeLimits(worse=0.1, far=0.5)
ROW_COSINE = GradeLimits(worse=0.98, far=0.9)
GAIN_DB = GradeLimits(worse=1, far=3)
CLASS_RECALL = GradeLimits(worse=0.75, far=0.5)
INDEX_AGREEMENT = GradeLimits(worse=0.85, far=0.6)


def judged_sqnr_db(output: OutputResult) -> float:
    """The SQNR that the output's grade rests on."""
    return output.sqnr_db if output.judged_sqnr_db is None else output.judged_sqnr_db


def firm_agreement(output: OutputResult) -> float | None:
    """The top-1 agreement, with a near tie that flips counted as agreeing."""
    return None if output.top1_agreement is None else min(output.top1_agreement + (output.near_ties or 0), 1)


def _grades(output: OutputResult) -> Iterator[Grade]:
    if output.labels:
        yield INDEX_AGREEMENT.grade(output.cosine)
        return
    if output.basis == LOGITS_BASIS and output.kl is not None:  # most of their error is in tokens that never come
        yield KL.grade(output.kl)
        return
    yield (SQNR_DB if output.kind == "values" else LOOSE_SQNR_DB).grade(judged_sqnr_db(output))
    if output.detail_sqnr_db is not None:
        yield LOOSE_SQNR_DB.grade(output.detail_sqnr_db)
    if output.weakest_class_recall is not None:
        yield CLASS_RECALL.grade(output.weakest_class_recall)
    if output.kl is not None:
        yield KL.grade(output.kl)
    if output.row_cosine is not None:
        yield ROW_COSINE.grade(output.row_cosine)
    if output.pooled_cosine is not None:
        yield ROW_COSINE.grade(output.pooled_cosine)
    if output.gain is not None:
        yield GAIN_DB.grade(abs(20 * math.log10(output.gain)) if output.gain > 0 else math.inf)


def grade(output: OutputResult) -> Grade:
    """The worst grade that any of the output's figures earns. Far is an error, and worse a warning."""
    return max(_grades(output), key=GRADES.index)


def worst_output(outputs: Iterable[OutputResult]) -> OutputResult | None:
    """The output with the worst grade and, among those, the largest error."""
    return max(outputs, key=lambda output: (GRADES.index(grade(output)), _output_loss(output, "sqnr")), default=None)


def worst_grade(outputs: Iterable[OutputResult]) -> Grade:
    """The grade of the worst output. With no outputs, nothing is known to be off, so that is "close"."""
    return max(map(grade, outputs), key=GRADES.index, default="close")


def has_too_few_rows(output: OutputResult) -> bool:
    """Whether its figures are too uncertain to call it close. With 0 rows, they were not counted."""
    return 0 < output.rows < FEWEST_ROWS


def graded(outputs: Sequence[OutputResult]) -> Sequence[OutputResult]:
    """The outputs whose error comes in degrees. Indices are only right or wrong, so they count only if alone."""
    return [output for output in outputs if not output.labels] or outputs


def loss(outputs: Sequence[OutputResult], score: ScoreName) -> float:
    """One number for a run: 0 for equal outputs, more for worse ones, and Inf for those that are not numbers."""
    outputs = graded(outputs)
    total = sum(_output_loss(output, score) for output in outputs) / max(len(outputs), 1)
    return math.inf if math.isnan(total) else total


def _output_loss(output: OutputResult, score: ScoreName) -> float:
    """One output's loss by this score. Without a KL that is its error, and without answers it only breaks ties."""
    error = noise(judged_sqnr_db(output))
    if score == "cosine":
        return 1 - output.cosine
    if score == "kl" and output.kl is not None:
        return output.kl
    if score == "top1":  # most quantizers change no answer, so their error breaks the ties
        return 1 - (1 if output.top1_agreement is None else output.top1_agreement) + min(error, 1) / 1000
    return error


def describe(output: OutputResult) -> str:
    """The figures that matter for the output's kind, such as "KL 0.38, top-1 agreement 58.0%"."""
    figures = []
    if output.kl is not None:
        figures.append(f"KL {output.kl:.2g}")
    if output.top1_agreement is not None:
        figures.append(f"top-1 agreement {percent(output.top1_agreement)}")
    if output.weakest_class_recall is not None and CLASS_RECALL.grade(output.weakest_class_recall) != "close":
        figures.append(f"{percent(output.weakest_class_recall)} of class {output.weakest_class} found")
    if output.row_cosine is not None:
        figures.append(f"cosine {cosine(output.row_cosine)}")
    if output.pooled_cosine is not None:
        figures.append(f"{cosine(output.pooled_cosine)} after pooling")
    if output.gain is not None and not abs(output.gain - 1) < 0.05:
        figures.append(f"gain {number(output.gain)}")
    if not output.labels:
        on = f" on {output.judged_on}" if output.judged_on else ""
        figures.append(f"SQNR {decibels(judged_sqnr_db(output))}{on}")
    if output.detail_sqnr_db is not None and LOOSE_SQNR_DB.grade(output.detail_sqnr_db) != "close":
        figures.append(f"{decibels(output.detail_sqnr_db)} on {output.detail}")
    unit = "chunk" if output.basis == LOGITS_BASIS else "sample"
    over = f", over {counted(output.samples, unit)}" if output.samples else ""
    return ", ".join(figures) + over


def summarize(output: OutputResult) -> str:
    """The output's name, grade and figures, such as "logits is worse: KL 0.38, top-1 agreement 58.0%"."""
    return f"{output.name} is {grade(output)}: {describe(output)}"


class Miss(NamedTuple):
    """One of the user's limits that an output does not meet."""

    output: str
    """Empty if no output has the figure."""
    figure: str
    value: float | None
    """None if it was not measured."""
    limit: float


def misses(outputs: Sequence[OutputResult], thresholds: Thresholds) -> Iterator[Miss]:
    """Each limit on the outputs that is missed. A limit applies to every output whose kind has that figure."""
    checks = (
        ("cosine", thresholds.min_cosine, 1, [output.cosine for output in outputs]),
        ("KL", thresholds.max_kl, -1, [output.kl for output in outputs]),
        ("top-1 agreement", thresholds.min_agreement, 1, [firm_agreement(output) for output in outputs]),
    )
    for figure, limit, sign, values in checks:
        if limit is None:
            continue
        if all(value is None for value in values):
            yield Miss("", figure, None, limit)
        for output, value in zip(outputs, values, strict=True):
            if value is not None and not sign * value >= sign * limit:
                yield Miss(output.name, figure, value, limit)


def describe_shortfall(outputs: Sequence[OutputResult], thresholds: Thresholds) -> str | None:
    """A phrase for the first limit that is missed, or else for the worst output if that is not close."""
    for miss in misses(outputs, thresholds):
        if miss.value is None:
            return f"no output has a {miss.figure} to hold to {miss.limit:g}"
        side = "over" if miss.value > miss.limit else "short of"
        return f"the {miss.figure} of {miss.output} is {miss.value:.6g}, {side} {miss.limit:g}"
    worst = worst_output(outputs)
    return None if worst is None or grade(worst) == "close" else f"{worst.name} is still off ({describe(worst)})"


FAULTLESS = 0.001
"""An error of 30 dB. A model with less, and with a KL under `HEALTHY_KL`, has nothing to gain from a repair."""
HEALTHY_KL = KL.worse / 10


def is_within(outputs: Sequence[OutputResult], error: float) -> bool:
    """Whether no output has a larger error than this, or a KL over `HEALTHY_KL`."""
    return largest_error(outputs) <= error and all((output.kl or 0) <= HEALTHY_KL for output in graded(outputs))


def largest_error(outputs: Sequence[OutputResult]) -> float:
    """The worst output's squared error over its squared signal."""
    return max((_output_loss(output, "sqnr") for output in graded(outputs)), default=0.0)
