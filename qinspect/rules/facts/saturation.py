"""Judges what saturating pairs were measured to do to a model's outputs."""

from collections.abc import Iterable, Iterator
from math import inf, sqrt

from qinspect.model import judge
from qinspect.model.measurements import Measurements, OutputResult
from qinspect.model.saturation import Saturation
from qinspect.wording import decibels

_HARMFUL_GROWTH = 2.0
"""Saturation is blamed only if it adds as much error as all rounding does. Flipped roundings alone add less."""
_GROWTH_PAST_A_LIMIT = 1.25
"""So much is enough if it earns the output a worse grade."""
_MARGIN_DB = 3.0  # the predicted error is within 1 dB of the real one, and rounding adds to that
_NOTICED_DB = 6.0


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


def accounts_for(saturation: Saturation | None, optimized: OutputResult) -> bool:
    """Whether optimizing changed this output by no more than a CPU without VNNI does."""
    return _beyond_prediction_db(saturation, optimized) < _MARGIN_DB


def _beyond_prediction_db(saturation: Saturation | None, optimized: OutputResult) -> float:
    predicted = named(saturation.against_exact, optimized.name) if saturation else None
    return inf if predicted is None else predicted.sqnr_db - optimized.sqnr_db


def describe_harmless_losses(measured: Measurements) -> Iterator[str]:
    """A sentence for each output that stays close on this CPU, but has far more error than the layers' figures show."""
    for optimized in measured.optimized:
        deployed, exact = (named(outputs, optimized.name) for outputs in (measured.outputs, measured.unoptimized))
        if not (deployed and exact and abs(_beyond_prediction_db(measured.saturation, optimized)) < _MARGIN_DB):
            continue
        if judge.grade(deployed) == "close" and deployed.sqnr_db < exact.sqnr_db - _NOTICED_DB:
            yield (
                f"This CPU's kernels saturate pairs of products, which lowers the SQNR of {deployed.name} from "
                f"{decibels(exact.sqnr_db)} to {decibels(deployed.sqnr_db)}. It stays close. "
                "The tensors' figures are for exact sums."
            )
