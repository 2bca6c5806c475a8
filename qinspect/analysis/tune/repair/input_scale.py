"""Looks in a convolutional classifier for evidence that the samples are scaled as in use.

Pictures come in 0..1, in -1..1, standardized, or as bytes. Each test below rules out some ways to mistake them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.model import judge
from qinspect.model.measurements import OutputResult

_LEAST_PEAK = 1.5
"""Values within -1..1 may be only two to four times too small, which no other test shows."""
_LEAST_BYTE_PEAK = 32
"""No standardized picture comes near it."""
_MOST_MISMATCH = 7.0
"""Bytes are 58 times standardized values, so no model fits both within this factor either way."""
_LEAST_KL = 0.01
"""Inputs that are far too small give flat class scores, which no rounding moves by this much."""


def may_fix_ranges(calibration: Calibration, outputs: Sequence[OutputResult]) -> bool:
    """Whether ranges may rest on the samples, on which the original gave these outputs.

    A broken original has nothing to lose, unless it only seems so because it got bytes that it does not take.
    """
    sums_over_biases, peak = _first_layer(calibration)
    if judge.worst_grade(outputs) == "far":
        return not (sums_over_biases > _MOST_MISMATCH and peak > _LEAST_BYTE_PEAK)
    is_decisive = any((output.kl or 0) > _LEAST_KL for output in outputs)
    return 1 / _MOST_MISMATCH < sums_over_biases < _MOST_MISMATCH and peak > _LEAST_PEAK and is_decisive


def _first_layer(calibration: Calibration) -> tuple[float, float]:
    """The spread of the first layer's sums over the size of its biases, and the peak of its input.

    The first is about 1 where a batch normalization was folded in: 0.3 to 1.2 in ResNets. Both are NaN unless the layer
    is a plain convolution with biases.
    """
    first = next(iter(calibration.sites), None)
    if first is None or first not in calibration.patches or not calibration.usable([first]):
        return np.nan, np.nan
    seen, patches, filters = calibration.spatial[first.x], calibration.patches[first].rows, first.filters()
    bias = float(np.median(np.abs(first.biases())))
    if not bias or patches.shape[1] != filters[0].size:
        return np.nan, np.nan
    spread = float(np.median((patches @ filters.reshape(len(filters), -1).T).std(0)))
    return spread / bias, float(max(seen.high.max(), -seen.low.min()))
