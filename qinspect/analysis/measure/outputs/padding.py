"""Finds the input that marks padding, and which of its two values does, by trying it on the float model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Values
from qinspect_kernels.number_types import Array

_PROBED = 1
"""The position that is changed. In a causal model only the first has no other to look at."""
_NO_EFFECT = 1e-3
"""An effect counts as none if it is under this share of the effect with the mask's other value."""


@dataclass(frozen=True)
class Padding:
    key: str
    name: str
    value: int
    """The mask holds this at the padded positions."""

    def real_positions(self, batch: Batch, output: Array) -> Array | None:
        """Which of the output's positions are real. None if it has no row for each position."""
        mask = batch.reals[self.key]
        return mask != self.value if output.shape[:2] == mask.shape else None


class _Effect(NamedTuple):
    """How much the outputs move when the data at one position changes."""

    there: float
    elsewhere: float


def find_padding(graph: Graph, run: Callable[[Batch], Values], batch: Batch, outputs: Values) -> Padding | None:
    """An input marks padding with a value if the data at a position so marked reaches no other position.

    With the other value it must. If positions never affect each other, the data must not reach its own position either.
    """
    for tensor in sorted(graph.inputs, key=lambda tensor: "mask" not in tensor.name.lower()):
        mask = batch.reals[tensor.key]
        keys = [key for key, output in outputs.items() if output.shape[:2] == mask.shape and output.dtype.kind == "f"]
        if mask.ndim != 2 or mask.shape[1] <= _PROBED + 1 or not keys or not np.isin(mask, (0, 1)).all():
            continue
        effects = [_effect(run, batch, tensor.key, value, keys) for value in (0, 1)]
        for value in (0, 1):
            marked, unmarked = effects[value], effects[1 - value]
            if marked.elsewhere < _NO_EFFECT * unmarked.elsewhere or max(marked) < _NO_EFFECT * unmarked.there:
                return Padding(tensor.key, tensor.name, value)
    return None


def _effect(run: Callable[[Batch], Values], batch: Batch, mask_key: str, value: int, keys: list[str]) -> _Effect:
    mask = np.full(batch.reals[mask_key].shape, 1 - value)
    mask[:, _PROBED] = value

    def probe(change: Callable[[Array], Array]) -> Values:
        def changed(arrays: Values) -> dict[str, Array]:
            others = {key: change(x) if x.shape[:2] == mask.shape else x for key, x in arrays.items()}
            return others | {mask_key: mask.astype(arrays[mask_key].dtype)}

        return run(replace(batch, arrays=changed(batch.arrays), reals=changed(batch.reals)))

    before = probe(np.asarray)
    after = probe(_with_other_data)
    moves = [np.nan_to_num(np.abs(after[key] - before[key])) for key in keys]
    there = max(float(move[:, _PROBED].max()) for move in moves)
    return _Effect(there, max(float(np.delete(move, _PROBED, 1).max()) for move in moves))


def _with_other_data(x: Array) -> Array:
    """A copy whose probed position holds the data of the first position that differs, which is sure to be valid."""
    differs = (x != x[:, _PROBED, None]).reshape(*x.shape[:2], -1).any(axis=(0, 2))
    changed = x.copy()
    changed[:, _PROBED] = x[:, differs.argmax()]
    return changed
