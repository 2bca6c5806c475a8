"""Finds how far rounding alone can move the end of a stretch that has quantizers inside it.

A healthy device rounds some values of each inner tensor the other way, and the layers after it spread and magnify
that. So the model is run with such flips made on purpose.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import cycle

import numpy as np

from qinspect.analysis.measure.device.steps import step_of
from qinspect.analysis.measure.device.stretches import Stretch
from qinspect.analysis.measure.outputs.compared import is_real
from qinspect.engines import Engine, RunOptions, Session
from qinspect.model.graph import Tensor, Values
from qinspect_kernels.cores import CORES
from qinspect_kernels.number_types import Array

_FLIPPED = 0.2
"""The share of values that move by a step. Qualcomm's emulator flips up to a tenth, and most devices far fewer."""
_LEANINGS = (0.5, 0.5, 0.75, 0.25)
"""The share of the flips that go up, run by run. A device's may lean one way, which an average does not cancel."""
_MOST_WAVES = 8
"""A longer stretch gets flips in only some of its tensors. They have reached every later rounding by then."""


class NoisyModel:
    """Runs stretches with some values moved by a step: in inner tensors, and in the inputs of approximated layers.

    An approximation is right if it is exact for inputs that are a step away, as Qualcomm's softmax is.
    """

    def __init__(self, engine: Engine, stretches: Sequence[Stretch], known: Collection[str]) -> None:
        self._random = np.random.default_rng(0)
        self._leanings = cycle(_LEANINGS)
        self._groups = []
        for is_approximated in (False, True):
            group = [each for each in stretches if each.spreads_rounding and each.is_approximated == is_approximated]
            sources = {tensor: None for each in group for tensor in each.sources if is_approximated and is_real(tensor)}
            if group:
                self._groups.append((sources, list(_sessions(engine, group, known))))

    def run(self, known: Values) -> Values:
        """Each stretch's end, from the known values. Each call flips other values."""
        leaning = next(self._leanings)
        ends: dict[str, Array] = {}
        for sources, sessions in self._groups:
            values = {**known, **self._nudged(sources, known, leaning)}
            for wave, session in sessions:
                computed = session.run(values)
                values |= self._nudged(wave, computed, leaning)
            ends |= computed
        return ends

    def _nudged(self, tensors: Iterable[Tensor], values: Values, leaning: float) -> dict[str, Array]:
        """The tensors with some values moved by a step. The lowest and highest stay, as they are mostly clamped."""
        nudged = {}
        for tensor in tensors:
            stored = nudged[tensor.key] = values[tensor.key]
            if stored.size:
                draws = self._random.random(stored.shape, np.float32)
                flips = (draws < _FLIPPED * leaning).astype(np.float32) - (draws > 1 - _FLIPPED * (1 - leaning))
                flips *= (stored > stored.min()) & (stored < stored.max())
                step = 1 if stored.dtype.kind in "iu" else step_of(tensor, stored)
                nudged[tensor.key] = np.asarray(stored + flips * step, stored.dtype)
        return nudged


def _sessions(
    engine: Engine, stretches: Sequence[Stretch], known: Collection[str]
) -> Iterator[tuple[list[Tensor], Session]]:
    """A session for each wave of inner tensors, and a last one for the ends, which has no tensors to nudge."""
    given = set(known)
    for wave in _waves(stretches):
        keys = {tensor.key for tensor in wave}
        yield wave, engine.open_cut(given, keys, RunOptions(CORES))
        given = given | keys
    yield [], engine.open_cut(given, {stretch.end.key for stretch in stretches}, RunOptions(CORES))


def _waves(stretches: Sequence[Stretch]) -> list[list[Tensor]]:
    """The inner roundings, in groups such that none depends on another of its group, or on a later group."""
    depth: dict[Tensor | None, int] = {}
    roundings = {tensor: None for stretch in stretches for tensor in stretch.roundings}
    ends = {stretch.end for stretch in stretches}
    for layer in (layer for stretch in stretches for layer in stretch.layers):
        before = max((depth.get(tensor, 0) for tensor in layer.inputs), default=0)
        depth |= {tensor: before + (tensor in roundings) for tensor in layer.outputs if tensor not in ends}
    deepest = max(depth.values(), default=0)
    every = math.ceil(deepest / _MOST_WAVES) or 1
    return [[tensor for tensor in roundings if depth[tensor] == level] for level in range(1, deepest + 1, every)]
