"""Tries ways of computing a stretch wrongly, until one reproduces the device's values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from qinspect.analysis.measure.device.product_suspicions import SuspectProduct
from qinspect.analysis.measure.device.steps import Difference, difference
from qinspect.analysis.measure.device.stretches import Stretch
from qinspect.analysis.measure.device.suspicions import AS_THE_FILE_SAYS, Suspicion, of_any_layer
from qinspect.backends.arithmetic import Unsupported
from qinspect.backends.records import Target
from qinspect.engines import Engine, RunOptions, Session
from qinspect.errors import RunError
from qinspect.model.device import DeviceCause
from qinspect.model.graph import Layer, Values
from qinspect.model.walks import PRODUCTS, rereadings
from qinspect.rules.subject import Subject
from qinspect_kernels.cores import CORES

MOST_PRODUCTS = 16
"""Each is tried in dozens of ways, and each way runs the rest of the stretch."""
_EXPLAINED = 0.25
"""A cause leaves at most this share of the squared differences that are beyond rounding."""
_EXPLAINED_WITHIN_ROUNDING, _EXPLAINED_WITHIN_NOISE = 0.1, 0.02
"""Less, if rounding could have made that difference, and less again if that of several layers could."""
_FEW_VALUES, _LARGE_TENSOR = 8, 1000
"""A cause may get so few flipped roundings right by chance. It must get all, and disturb none of many other values."""
_REPRODUCED = 0.002
"""One that leaves less ends the search."""
_BEATS_ROUNDING = 0.5
"""A fault is named only if it leaves less than this share of what a faultless way of computing the layer leaves."""
_LEFT_IN_NOISE = 0.75
"""On Qualcomm's emulator, no fault leaves under 0.92 of a healthy ResNet stretch's squared differences."""
_LEFT_BY_TRUNCATION = 0.5
"""Any rounding that leans looks a little like truncation. That leaves 0.84 after the emulator's additions in MiniLM."""
_FITS = 0.3, 1.7
"""What a fault takes from the squared differences, over the squares of what it changes. That is at most 0 if the device
does not have it, and 1 if it does, or less where the change flips roundings of its own."""
_DEVIATIONS = 6.0
"""By how many standard deviations a fault must bring the values nearer. Chance gives up to 3."""
_ABRUPT = ("wrapped-accumulator", "float16")
"""One flipped rounding before such a fault can tip a sum over the limit, so it leaves a few large differences."""


class Explainer:
    def __init__(self, engine: Engine, known: Collection[str]) -> None:
        self._engine = engine
        self._known = set(known)

    @cached_property
    def _subject(self) -> Subject:
        return Subject(self._engine.graph, Target("", ""))

    @np.errstate(all="ignore")
    def explain(
        self,
        stretch: Stretch,
        known: Values,
        found: Difference,
        allowed_steps: int,
        is_rounding: Callable[[Difference], bool],
    ) -> DeviceCause | None:
        """The cause that leaves the least difference, if what it leaves is far less than `found`, and only rounding."""
        if sum(layer.kind in PRODUCTS for layer in stretch.layers) > MOST_PRODUCTS:
            return None
        is_faint = is_rounding(found)
        most = _most_left(stretch, found, allowed_steps, is_faint)
        best: dict[bool, tuple[float, DeviceCause]] = {}
        with suppress(RunError):  # the mismatch stands, with no cause
            for layer, suspicion, left in self._trials(stretch, known):
                is_fault = suspicion.kind != "rounding"
                if is_fault in best and left.mean_square >= best[is_fault][0]:
                    continue
                if not is_rounding(left) and not (stretch.roundings and suspicion.kind in _ABRUPT):
                    continue
                if left.mean_square < most or (is_faint and _shows_through_noise(suspicion, found, left)):
                    best[is_fault] = left.mean_square, DeviceCause(suspicion.kind, layer.name, suspicion.description)
                    if not is_fault and not left.mean_square:
                        break
                    if is_fault and not is_faint and left.mean_square <= _REPRODUCED * found.mean_square:
                        break
        if True in best and (False not in best or best[True][0] < _BEATS_ROUNDING * best[False][0]):
            return best[True][1]
        if False not in best:
            return None
        cause = best[False][1]
        if not is_faint:
            return DeviceCause(
                "cpu-runtime", cause.layer, f"{AS_THE_FILE_SAYS}, and it is this CPU's runtime that does not"
            )
        is_only_a_tie = found.steps.size < 3  # which many roundings would settle in the device's way
        return None if is_only_a_tie or cause.description == AS_THE_FILE_SAYS else cause

    def _trials(self, stretch: Stretch, known: Values) -> Iterator[tuple[Layer, Suspicion, Difference]]:
        """Each suspicion, with the device's difference from the stretch's end under it."""
        end = stretch.end
        inside = {t.key for layer in stretch.layers for t in layer.outputs if t.storage and not t.scope}
        unrounded = map(self._engine.graph.unrounded, stretch.sources)
        inside |= {tensor.key for tensor in unrounded if tensor and tensor.quantizer is None}
        aliases = {read.key: written.key for written, read in rereadings(self._engine.graph)}
        values = {**known, **self._open(self._known, {end.key} | (inside - self._known - aliases.keys())).run(known)}
        values |= {read: values[written] for read, written in aliases.items() if written in values}
        unfused = Suspicion("rounding", AS_THE_FILE_SAYS, end, values[end.key])
        yield stretch.layers[-1], unfused, difference(end, known[end.key], unfused.stored)
        rests: dict[str, Session] = {}
        for layer in stretch.layers:
            for suspicion in self._suspicions(layer, values):
                key = suspicion.tensor.key
                stored = suspicion.stored
                if key in aliases or np.array_equal(stored, values[key]):
                    continue
                if key != end.key:
                    if key not in rests:
                        rests[key] = self._open({*self._known, key}, {end.key})
                    stored = rests[key].run({**known, key: stored})[end.key]
                if stored.size == known[end.key].size:
                    yield layer, suspicion, difference(end, known[end.key], stored)

    def _open(self, given: Collection[str], wanted: Collection[str]) -> Session:
        return self._engine.open_cut(given, wanted, RunOptions(CORES))

    def _suspicions(self, layer: Layer, values: Values) -> Iterator[Suspicion]:
        graph = self._engine.graph
        product = self._subject.products.get(layer)
        if product is not None and {product.x.key, layer.outputs[0].key} <= values.keys():
            with suppress(Unsupported, ValueError):
                yield from SuspectProduct(graph, product, values).suspicions()
        yield from of_any_layer(graph, layer, values)


def _shows_through_noise(suspicion: Suspicion, found: Difference, left: Difference) -> bool:
    """Whether the device's values have this fault's changes in them, under the rounding noise of the other layers."""
    most = _LEFT_BY_TRUNCATION if suspicion.kind == "truncation" else _LEFT_IN_NOISE
    if suspicion.kind == "rounding" or left.mean_square > most * found.mean_square:
        return False
    before = found.dense()
    after = left.dense()
    gains = np.square(before) - np.square(after)
    fit = gains.sum() / np.square(before - after).sum()
    return bool(_FITS[0] < fit < _FITS[1] and gains.sum() > _DEVIATIONS * np.linalg.norm(gains))


def _most_left(stretch: Stretch, found: Difference, allowed_steps: int, is_rounding: bool) -> float:
    """The mean squared difference that a cause may leave."""
    if not is_rounding:
        excess = found.beyond(allowed_steps).mean_square or found.mean_square
        return found.mean_square - (1 - _EXPLAINED) * excess
    if found.steps.size < _FEW_VALUES:
        return sys.float_info.min if found.size >= _LARGE_TENSOR else 0.0
    share = _EXPLAINED_WITHIN_NOISE if stretch.spreads_rounding else _EXPLAINED_WITHIN_ROUNDING
    return share * found.mean_square
