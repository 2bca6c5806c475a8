"""Compares all of a model's outputs between two runs, batch by batch."""

from __future__ import annotations

from msgspec import structs

from qinspect.analysis.measure.outputs.meters import Context, OutputMeter
from qinspect.analysis.measure.outputs.objects import object_positions
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.inputs import Batch
from qinspect.model import judge
from qinspect.model.graph import Values
from qinspect.model.measurements import OutputResult
from qinspect_kernels.number_types import Array


class OutputComparison:
    """The meters of all of a model's outputs.

    It streams, pickles and merges. Runs hold real values under the model's keys, as an OutputReader gives them.
    """

    def __init__(self, plan: OutputPlan) -> None:
        self._padding = plan.padding
        self._random = plan.random
        self._meters = {name: [OutputMeter(each) for each in readings] for name, readings in plan.readings.items()}

    def update(self, batch: Batch, got: Values, expected: Values) -> None:
        tokens = _tokens(batch)
        for meter in self._all_meters():
            key = meter.reading.key
            if key not in got or key not in expected:
                meter.gap = "the runtime gave no numbers for it"
                continue
            real = None if self._padding is None else self._padding.real_positions(batch, expected[key])
            objects = meter.reading.objects
            detected = None if objects is None else object_positions(objects, expected[objects.key])
            meter.update(got[key], expected[key], Context(batch.samples, real, batch.labels, tokens, detected))

    def merge(self, other: OutputComparison) -> None:
        for mine, theirs in zip(self._all_meters(), other._all_meters(), strict=True):
            mine.merge(theirs)

    def _all_meters(self) -> list[OutputMeter]:
        return [meter for meters in self._meters.values() for meter in meters]

    def results(self) -> tuple[OutputResult, ...]:
        """One for each output that was compared. If other tensors stand for it, the worst gives its figures."""
        return tuple(filter(None, (_result(name, meters) for name, meters in self._meters.items())))

    def uncompared(self) -> dict[str, str]:
        """By name, why each of the other outputs was not compared."""
        reasons = {}
        for name, meters in self._meters.items():
            if name in self._random:
                reasons[name] = "the float model draws random numbers, and gives other values on each run"
            elif not meters:
                reasons[name] = "the reference has no such output that holds numbers"
            elif _result(name, meters) is None:
                reasons[name] = next((meter.gap for meter in meters if meter.gap), "it held no values")
        return reasons


def _result(name: str, meters: list[OutputMeter]) -> OutputResult | None:
    results = [result for meter in meters if (result := meter.result(meter.reading.name))]
    worst = judge.worst_output(results)
    if worst is None or len(results) < len(meters):
        return None
    if worst.name == name:
        return worst
    return structs.replace(worst, name=name, judged_sqnr_db=judge.judged_sqnr_db(worst), judged_on=worst.name)


def _tokens(batch: Batch) -> Array | None:
    """The matrix of integers with the largest value. Those of positions and masks are smaller than a text's."""
    matrices = [x for x in batch.reals.values() if x.ndim == 2 and x.size and x.dtype.kind in "iu"]
    return max(matrices, key=lambda x: x.max(), default=None)
