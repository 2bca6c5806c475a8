"""Decides whether each stretch of a device's run is within rounding, and looks for the cause if it is not."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from qinspect.analysis.measure.device.patterns import channel_axis_of, describe_errors
from qinspect.analysis.measure.device.rounding_noise import NoisyModel
from qinspect.analysis.measure.device.steps import Difference, StepMeter, difference
from qinspect.analysis.measure.device.stretches import Stretch, find_stretches
from qinspect.engines import Engine, RunOptions
from qinspect.model.device import DeviceCause, DeviceDifference, Verdict
from qinspect.model.graph import Layer, Tensor, Values
from qinspect_kernels.cores import CORES

_NOISE_MARGIN = 2.0
"""A stretch is wrong once it differs by this many times what flipped roundings did, at the most or on average."""
_NOISE_RUNS = 4
_STANDS_OUT = 2.5
"""A stretch within rounding is still looked into if it differs this many times more than the device's usual one."""
_LEANS_OUT = 6.0
"""Or if it leans this many times more. Healthy stretches of convolutions seldom do."""
_USUAL_QUANTILE = 0.75
"""Of the stretches. Many only move values, and are exact on any device."""
_ONE_ROUNDING = 0.05
"""The mean squared difference, in steps, to which one stretch's is compared before any noise is added."""
_FAINT_SEARCHES = 16
"""For all batches together. A stretch takes one for each of its layers, up to `_LONG_SEARCH`."""
_LONG_SEARCH = 4
_MOST_EXPLAINED = 12


@dataclass(eq=False)
class _Case:
    """All that is known of one stretch so far."""

    stretch: Stretch
    meter: StepMeter = field(default_factory=StepMeter)
    noise_steps: int = 0
    noise_square: float = 0.0
    noise_leaning: float | None = None
    looked_at_steps: int = 0
    is_wrong: bool = False
    is_inherited: bool = False
    cause: DeviceCause | None = None
    pattern: str | None = None
    channels: tuple[int, ...] = ()

    @property
    def allowed_steps(self) -> int:
        return self.stretch.own_steps + math.ceil(_NOISE_MARGIN * self.noise_steps)

    def is_rounding(self, found: Difference) -> bool:
        allowed_rms = self.stretch.own_steps + _NOISE_MARGIN * math.sqrt(self.noise_square)
        return found.largest <= self.allowed_steps and found.mean_square <= allowed_rms**2

    def may_learn_from(self, found: Difference) -> bool:
        """Whether this batch may change the verdict, or show a cause that earlier ones were too faint for."""
        is_unexplained = self.cause is None and not self.is_inherited
        return not self.is_wrong or (is_unexplained and found.largest > 2 * self.looked_at_steps)

    def unusualness(self, found: Difference) -> float:
        """The mean squared difference, over what rounding would give in this stretch."""
        return found.mean_square / (_ONE_ROUNDING * self.stretch.own_steps**2 + self.noise_square)


class LayerJudge:
    """Computes every known tensor again from the device's values of those before it, in one run for each batch."""

    def __init__(self, engine: Engine, known: Collection[Tensor]) -> None:
        self._engine = engine
        self._known = {tensor.key for tensor in known}
        stretches = find_stretches(engine.graph, known)
        self._cases = [_Case(stretch) for stretch in stretches if stretch.is_comparable]
        self._session = engine.open_cut(self._known, {case.stretch.end.key for case in self._cases}, RunOptions(CORES))
        self._explained = 0
        self._searches_left = _FAINT_SEARCHES

    @cached_property
    def _noisy(self) -> NoisyModel:
        return NoisyModel(self._engine, [case.stretch for case in self._cases], self._known)

    def add(self, values: Values, first_sample: int) -> None:
        """Judge each stretch on one batch. `values` holds one batch's inputs, and the device's tensors for it."""
        expected = self._session.run(values) if self._cases else {}
        found = {}
        for case in self._cases:
            end = case.stretch.end
            if end.key in expected and expected[end.key].size == values[end.key].size:
                found[case] = difference(end, values[end.key], expected[end.key])
                case.meter.add(found[case], first_sample)
        undecided = {case: each for case, each in found.items() if case.may_learn_from(each)}
        if any(case.stretch.roundings and case.noise_leaning is None and found[case].largest for case in undecided):
            self._measure_noise(values, expected)
        for _ in range(_NOISE_RUNS):
            if any(case.stretch.spreads_rounding and not case.is_rounding(each) for case, each in undecided.items()):
                self._measure_noise(values, expected)
        standing_out = self._standing_out(undecided, is_first=first_sample == 0)
        for case, each in undecided.items():
            if not case.is_rounding(each) or case in standing_out:
                self._look_into(case, each, values, expected)

    def _standing_out(self, found: dict[_Case, Difference], *, is_first: bool) -> list[_Case]:
        """The stretches within rounding that are unlike this device's others, as a small fault can hide there.

        A fault that leans does so in every batch. A rare overflow may come in a later one, and stands out by its size.
        """
        if self._searches_left <= 0:
            return []
        scores = _over_the_usual({case: case.unusualness(each) for case, each in found.items()})
        scores = {case: score / (_STANDS_OUT if is_first else _STANDS_OUT**2) for case, score in scores.items()}
        if is_first:
            leanings = {case: self._leaning(each) / (case.noise_leaning or 1) for case, each in found.items()}
            scores = {case: max(scores[case], score / _LEANS_OUT) for case, score in _over_the_usual(leanings).items()}
        unusual = [case for case, each in found.items() if scores[case] > 1 and each.largest > 2 * case.looked_at_steps]
        faint = [case for case in unusual if case.cause is None and case.is_rounding(found[case])]
        chosen = []
        for case in sorted(faint, key=lambda case: -scores[case]):
            if self._searches_left > 0:
                self._searches_left -= min(len(case.stretch.working_layers), _LONG_SEARCH)
                chosen.append(case)
        return chosen

    def _leaning(self, found: Difference) -> float:
        return found.leaning(channel_axis_of(self._engine.graph, len(found.shape)))

    def _measure_noise(self, values: Values, expected: Values) -> None:
        noisy = self._noisy.run(values)
        for case in self._cases:
            end = case.stretch.end
            is_first = case.noise_leaning is None
            case.noise_leaning = case.noise_leaning or 1.0
            if end.key in noisy and end.key in expected and noisy[end.key].size == expected[end.key].size:
                noise = difference(end, noisy[end.key], expected[end.key])
                case.noise_steps = max(case.noise_steps, noise.largest)
                case.noise_square = max(case.noise_square, noise.mean_square)
                if is_first:  # the later runs lean on purpose
                    case.noise_leaning = self._leaning(noise)

    def _look_into(self, case: _Case, found: Difference, values: Values, expected: Values) -> None:
        is_beyond = case.is_wrong or not case.is_rounding(found)
        case.looked_at_steps = found.largest
        if self._shares_layers_with_a_fault(case):
            case.is_wrong = case.is_inherited = is_beyond
            return
        if self._explained < _MOST_EXPLAINED or not is_beyond:
            from qinspect.analysis.measure.device.explaining import Explainer  # it loads the integer kernels

            self._explained += is_beyond
            case.cause = Explainer(self._engine, self._known).explain(
                case.stretch, values, found, case.allowed_steps, case.is_rounding
            )
        if case.cause is not None and case.cause.kind == "skipped-quantizer" and not is_beyond:
            case.cause = None  # a fused kernel may leave a rounding out
        case.is_wrong = is_beyond if case.cause is None else case.cause.kind != "rounding"
        if case.is_wrong and case.cause is None:
            key = case.stretch.end.key
            case.pattern, case.channels = describe_errors(
                self._engine.graph, case.stretch, found, case.allowed_steps, values[key], expected[key]
            )

    def _shares_layers_with_a_fault(self, case: _Case) -> bool:
        """Whether it runs through a layer that may be at fault in an earlier stretch, as a skip connection can."""
        earlier = self._cases[: self._cases.index(case)]
        suspects = {layer for other in earlier if not other.is_inherited for layer in _suspect_layers(other)}
        return not suspects.isdisjoint(case.stretch.layers)

    def results(self) -> Iterator[tuple[Tensor, DeviceDifference]]:
        for position, case in enumerate(case for case in self._cases if case.meter.size):
            yield case.stretch.end, _result(case, position)


def _over_the_usual(scores: dict[_Case, float]) -> dict[_Case, float]:
    """Each stretch's score, divided by that of a usual stretch of this device."""
    usual = sorted(scores.values())[int(_USUAL_QUANTILE * (len(scores) - 1))] if scores else 0
    return {case: score / max(usual, sys.float_info.epsilon) for case, score in scores.items()}


def _suspect_layers(case: _Case) -> list[Layer]:
    if case.cause is not None:
        return [layer for layer in case.stretch.layers if layer.name == case.cause.layer]
    return list(case.stretch.layers) if case.is_wrong else []


def _verdict(case: _Case) -> Verdict:
    if case.is_inherited:
        return "inherited"
    if case.is_wrong:
        return "cpu" if case.cause and case.cause.kind == "cpu-runtime" else "wrong"
    return "rounding" if case.meter.largest else "exact"


def _result(case: _Case, position: int) -> DeviceDifference:
    meter = case.meter
    return DeviceDifference(
        position=position,
        verdict=_verdict(case),
        max_steps=meter.largest,
        different=meter.different,
        mean_steps=meter.mean,
        allowed_steps=case.allowed_steps,
        histogram=meter.histogram(),
        worst_sample=meter.worst_sample,
        sources=tuple(tensor.name for tensor in case.stretch.sources),
        layers=tuple(layer.name for layer in case.stretch.working_layers),
        cause=case.cause,
        pattern=case.pattern,
        channels=case.channels,
    )
