"""Judges what saturating pairs were measured to do to a model's outputs."""

from collections.abc import Iterable
from math import sqrt

from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.saturation import Saturation

_HARMFUL_GROWTH = 2.0
"""Saturation is blamed only if it adds as much error as all rounding does. Flipped roundings alone add less."""
_GROWTH_PAST_A_LIMIT = 1.25
"""So much is enough if it earns the output a worse grade."""


def named(outputs: Iterable[OutputResult], name: str) -> OutputResult | None:
    return next((output for output in outputs if output.name == name), None)


def _loss(output: OutputResult) -> float:
    return judge.loss([output], "sqnr")


def harmed_outputs(saturation: Saturation) -> list[OutputResult]:
    """The outputs that are worse or far with saturation, and that rounding alone would not make so."""
    harmed = []
    for output in saturation.saturated:
        baseline = named(saturation.baseline, output.name)
        if baseline is None or judge.grade(output) == "close":
            continue
        is_demoted = judge.GRADES.index(judge.grade(output)) > judge.GRADES.index(judge.grade(baseline))
        if _loss(output) > _loss(baseline) * (_GROWTH_PAST_A_LIMIT if is_demoted else _HARMFUL_GROWTH):
            harmed.append(output)
    return harmed


def explains(saturation: Saturation | None, name: str) -> bool:
    """Whether saturation harms this output, and this host's run of the same batches is nearer to that than to exact."""
    if saturation is None:
        return False
    runs = harmed_outputs(saturation), saturation.baseline, saturation.deployed
    harmed, baseline, deployed = (named(outputs, name) for outputs in runs)
    return bool(harmed and baseline and deployed and _loss(deployed) > sqrt(_loss(harmed) * _loss(baseline)))
