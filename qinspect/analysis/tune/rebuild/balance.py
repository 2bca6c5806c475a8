"""Chooses how much of an input's unevenness its weights take over, by the noise that each choice would add.

A channel is multiplied by a gain, and its weights are divided by it. That is SmoothQuant (Xiao et al., 2023), here
with the strength that suits each layer. Rounding to a step adds noise of a twelfth of its square.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qinspect.analysis.tune.rebuild.rounding import Headroom, steps
from qinspect.analysis.tune.rebuild.statistics import SeenValues, pooled_rows, row_shares
from qinspect.model.recipe import RANGE_STEPS, Range, Ranging
from qinspect_kernels.number_types import Array

_STRENGTHS = (0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
_MOST_ROWS = 256
_MOST_OUTPUTS = 256
_FEEDBACK_LEAVES = 0.5
"""About this share of the weights' noise is left after rounding with error feedback."""
_QUIET = 0.5
"""No channel is taken for quieter than this share of the median one, since other inputs may wake it."""


class GainChoice(NamedTuple):
    noise: float
    """Over the energy of the layer's result."""
    gain: Array
    strength: float


@dataclass
class Balance:
    """The inputs and the weights of the layers that read one activation."""

    channels: Sequence[SeenValues]
    filters: Sequence[Array]
    """Each is [outputs, channels, *kernel]."""
    headroom: Headroom

    def __post_init__(self) -> None:
        self.rows = pooled_rows(self.channels)
        self.shares = row_shares(self.rows)
        self.mean = self.shares @ self.rows
        self._variance = self.shares @ np.square(self.rows - self.mean, dtype=np.float64)
        self._low = np.min([each.low for each in self.channels], axis=0)
        self._high = np.max([each.high for each in self.channels], axis=0)
        self._extremes = np.array([pair for each in self.channels for pair in each.extremes])
        stacked = [each.reshape(*each.shape[:2], -1) for each in self.filters]
        self._energy = sum(np.einsum("oik,oik->i", each, each).astype(np.float64) for each in stacked)
        self._some = [(np.ascontiguousarray(each[:: -(-len(each) // _MOST_OUTPUTS)]), len(each)) for each in stacked]

    def best(self, ranging: Ranging, shift: Array | float = 0) -> GainChoice:
        """The gains with the least noise, for an input from which `shift` is taken first."""
        every = -(-len(self.rows) // _MOST_ROWS)
        rows = self.rows[::every] - shift
        shares = self.shares[::every] / self.shares[::every].sum()
        signal = float(np.sum(self._variance * self._energy)) or 1.0
        choices = []
        for gain, strength in self._gains(shift):
            if ranging == "row":
                squared_width = shares @ _row_widths(rows * gain) ** 2
            else:
                extremes = self._extremes if ranging == "tensor" else np.array([[self._low, self._high]])
                moved = ((extremes - shift) * gain).reshape(len(extremes), -1).astype(np.float64)
                squared_width = np.mean((moved.max(1, initial=0) - moved.min(1, initial=0)) ** 2)
            input_noise = squared_width / RANGE_STEPS**2 * np.sum(self._energy / gain**2)
            choices.append(GainChoice(float(input_noise + self._weight_noise(gain)) / 12 / signal, gain, strength))
        return min(choices, key=lambda choice: choice.noise)

    def _gains(self, shift: Array | float) -> Iterator[tuple[Array, float]]:
        yield np.ones(len(self.mean), np.float32), 0.0
        peak = np.maximum(self._high - shift, shift - self._low)
        typical = np.sqrt(self._variance + np.square(self.mean - shift, dtype=np.float64))
        weight = _floored(np.sqrt(self._energy))
        for size in (_floored(peak), _floored(typical)):
            for strength in _STRENGTHS:
                gain = weight ** (1 - strength) / size**strength
                yield (gain / np.median(gain)).astype(np.float32), strength

    def _weight_noise(self, gain: Array) -> float:
        noise = 0.0
        for some, outputs in self._some:
            step = steps((some / gain[:, None]).reshape(len(some), -1), self.headroom)
            noise += np.mean(np.square(step, dtype=np.float64)) * outputs * some.shape[2]
        return float(_FEEDBACK_LEAVES * noise * np.sum(self._variance * gain**2))


def _row_widths(rows: Array) -> Array:
    """The range that each row gets, if all are scaled to a peak of 1 and then share one range."""
    low, high = rows.min(1).astype(np.float64), rows.max(1).astype(np.float64)
    peak = np.maximum(np.maximum(high, -low), 1e-30)
    return peak * np.maximum(np.quantile(high / peak, 0.95) - np.quantile(low / peak, 0.05), 1)


def _floored(sizes: Array) -> Array:
    alive = sizes[sizes > 0]
    return np.maximum(sizes, _QUIET * np.median(alive)).astype(np.float64) if alive.size else np.ones(len(sizes))


def range_between(low: float, high: float) -> Range:
    """The uint8 parameters that hold these values, and 0 exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32((high - low) / RANGE_STEPS)) or 1.0
    return Range(scale, min(round(-low / scale), RANGE_STEPS))
