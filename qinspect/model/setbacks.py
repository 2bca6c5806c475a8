"""The judge's comparison of two models: whether one is shown to be no worse than the other, at every output."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Score

STUDENT_T = {2: 6.31, 3: 2.92, 4: 2.35, 5: 2.13, 6: 2.02, 7: 1.94, 8: 1.89}
"""By the number of groups, how many standard errors give 95% confidence on one side."""
MOST_GROUPS = max(STUDENT_T)
_NEGLIGIBLE = 1e-5
"""A rise of a loss that is no harm: an error 50 dB under the signal, or a ten-thousandth of the KL that is close."""
_DECISIVE = 0.5
_DECISIVE_ON_FEW_ROWS = 0.25
"""A loss cut to such a share needs no other margin. A few samples can hold most of a loss, which widens its spread."""


class Setback(NamedTuple):
    output: str
    why: str
    """A phrase that names the output and the figure."""


def setbacks(before: Score, after: Score, outputs: Sequence[str]) -> Iterator[Setback]:
    """Each of these outputs at which `after` is not shown to be as good as `before`. Both ran on the same samples."""
    for name in outputs:
        old = _named(before.outputs, name)
        new = _named(after.outputs, name)
        if old is None or new is None:
            yield Setback(name, f"{name} could not be compared")
        elif figure := _worse_figure(old, new):
            yield Setback(name, f"{name} scores worse in {figure}")
        elif figure := _uncertain_figure(old, new, _paired_groups(before, after, name)):
            yield Setback(name, f"{name} is not clearly better in {figure}, which more samples may show")


def clear_losses(before: Score, after: Score) -> Iterator[Setback]:
    """Each output at which `after` is shown to be worse than `before`, by the same margin."""
    for old, new in _pairs(before, after):
        if new is None:
            yield Setback(old.name, f"{old.name} could not be compared")
            continue
        swapped = _paired_groups(after, before, old.name)
        for figure in _risen_losses(old, new):
            if _holds_elsewhere(new, old, swapped, figure):
                yield Setback(old.name, f"{old.name} scores worse in {figure}")
                break


def is_level(before: Score, after: Score) -> bool:
    """Whether `after` is within noise of `before`, or better, at every output.

    Its error is at most doubled, no share of right answers falls, and no loss rises in the paired test. A loss that
    only a sample or two raise, as those near a decision do to KL, is noise.
    """
    for old, new in _pairs(before, after):
        if new is None or not _DECISIVE * judge.largest_error([new]) <= judge.largest_error([old]) + _NEGLIGIBLE:
            return False
        swapped = _paired_groups(after, before, old.name)
        has_clear_rise = any(_holds_in_groups(swapped, figure) for figure in _risen_losses(old, new))
        if _fallen_share(old, new) or len(swapped) < 2 or has_clear_rise:
            return False
    return True


def is_as_useful(before: Score, after: Score) -> bool:
    """Whether `after` is level with `before`, or else keeps its right answers and has too little error to repair."""
    keeps_answers = all(new is not None and _fallen_share(old, new) is None for old, new in _pairs(before, after))
    return is_level(before, after) or (keeps_answers and judge.is_within(after.outputs, judge.FAULTLESS))


def is_ahead(before: Score, after: Score) -> bool:
    """Whether `after` is no worse in any figure on these very samples, which may be luck."""
    return all(new is not None and _worse_figure(old, new) is None for old, new in _pairs(before, after))


def is_close_on_few_rows(outputs: Sequence[OutputResult]) -> bool:
    """Whether one group's outputs are close. Class scores go by KL, since those near a tie leave SQNR no signal."""
    return all((judge.grade(each) if each.kl is None else judge.KL.grade(each.kl)) == "close" for each in outputs)


def halves_a_loss(before: Score, after: Score) -> bool:
    """Whether the largest error falls, and it or the largest of another loss, such as KL, is halved."""
    old, new = ([_losses(output) for output in judge.graded(score.outputs)] for score in (before, after))

    def largest(outputs: Sequence[dict[str, float]], figure: str) -> float:
        return max((losses.get(figure, 0) for losses in outputs), default=0)

    old_error, new_error = (judge.largest_error(score.outputs) for score in (before, after))
    figures = {figure for losses in old for figure, loss in losses.items() if loss > _NEGLIGIBLE}
    is_halved = any(largest(new, figure) <= _DECISIVE * largest(old, figure) for figure in figures)
    return new_error <= _DECISIVE * old_error or (new_error < old_error and is_halved)


def _named(outputs: Sequence[OutputResult], name: str) -> OutputResult | None:
    return next((output for output in outputs if output.name == name), None)


def _pairs(before: Score, after: Score) -> list[tuple[OutputResult, OutputResult | None]]:
    """Each output of `before`, with that of the same name in `after`."""
    return [(old, _named(after.outputs, old.name)) for old in before.outputs]


def _paired_groups(before: Score, after: Score, name: str) -> list[tuple[OutputResult, OutputResult]]:
    """One output's results before and after, on each group of the samples that has both."""
    pairs = ((_named(old, name), _named(new, name)) for old, new in zip(before.groups, after.groups, strict=True))
    return [(old, new) for old, new in pairs if old and new]


def _losses(output: OutputResult) -> dict[str, float]:
    """By name, the figures of the output's kind that come in degrees. Each is 0 at best, and Inf in place of NaN."""
    losses = {
        "SQNR": None if output.labels else judge.largest_error([output]),
        "KL": output.kl,
        "cosine": None if output.row_cosine is None else 1 - output.row_cosine,
        "pooled cosine": None if output.pooled_cosine is None else 1 - output.pooled_cosine,
    }
    return {name: math.inf if math.isnan(loss) else loss for name, loss in losses.items() if loss is not None}


def _risen_losses(old: OutputResult, new: OutputResult) -> list[str]:
    """The names of the losses that rose by more than is negligible. One that is gone has risen."""
    after = _losses(new)
    return [figure for figure, loss in _losses(old).items() if after.get(figure, math.inf) > loss + _NEGLIGIBLE]


def _shares(output: OutputResult) -> dict[str, float]:
    """By name, the shares of right answers. Accuracy above the float model's is luck, which a repair need not keep."""
    shares = {"top-1 agreement": judge.firm_agreement(output)}
    if output.accuracy is not None and output.reference_accuracy is not None:
        shares["accuracy"] = min(output.accuracy, output.reference_accuracy)
    return {name: share for name, share in shares.items() if share is not None}


def _worse_figure(old: OutputResult, new: OutputResult) -> str | None:
    """The first figure that is worse on these very samples. One that is not a number is worse than anything."""
    for figure, loss in _losses(old).items():
        new_loss = _losses(new).get(figure, math.inf)
        if new_loss > loss + _NEGLIGIBLE or math.isinf(new_loss):
            return figure
    if share := _fallen_share(old, new):
        return share
    return "its grade" if judge.GRADES.index(judge.grade(new)) > judge.GRADES.index(judge.grade(old)) else None


def _fallen_share(old: OutputResult, new: OutputResult) -> str | None:
    """The name of the first share of right answers that fell."""
    after = _shares(new)
    return next((figure for figure, share in _shares(old).items() if after.get(figure, 0) < share - _NEGLIGIBLE), None)


def _uncertain_figure(
    old: OutputResult, new: OutputResult, groups: Sequence[tuple[OutputResult, OutputResult]]
) -> str | None:
    """The name of the first loss that may be higher on other samples."""
    return next((figure for figure in _losses(old) if not _holds_elsewhere(old, new, groups, figure)), None)


def _holds_elsewhere(
    old: OutputResult, new: OutputResult, groups: Sequence[tuple[OutputResult, OutputResult]], figure: str
) -> bool:
    """Whether the new loss can be relied on to be no higher on other samples, by a paired test over the groups."""
    before, after = (_losses(output).get(figure, math.inf) for output in (old, new))
    decisive = _DECISIVE_ON_FEW_ROWS if new.samples < judge.FEWEST_ROWS else _DECISIVE
    return after <= max(before * decisive, _NEGLIGIBLE) or after == before or _holds_in_groups(groups, figure)


def _holds_in_groups(groups: Sequence[tuple[OutputResult, OutputResult]], figure: str) -> bool:
    """Whether each pair's second loss is no higher than its first, with 95% confidence."""
    rises = [_rise(_losses(a).get(figure, math.inf), _losses(b).get(figure, math.inf)) for a, b in groups]
    return len(rises) > 1 and fmean(rises) + STUDENT_T[len(rises)] * stdev(rises) / math.sqrt(len(rises)) <= 0


def _rise(before: float, after: float) -> float:
    """How much a loss grew past the negligible, in -1..1. As a ratio, one large gain does not widen the spread."""
    if math.isinf(before) or math.isinf(after):
        return 1 if math.isinf(after) else -1
    allowed = max(before, 0) + _NEGLIGIBLE
    return (after - allowed) / (after + allowed)
