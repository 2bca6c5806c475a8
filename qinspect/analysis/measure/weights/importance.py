"""A rough order of a checkpoint's weights, from llama.cpp's importance matrix and with no run."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from qinspect.analysis.study.constants.samples import open_twin
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.analysis.study.study import Study
from qinspect.model.measurements import Ranking
from qinspect.model.packed import row_slices
from qinspect.wording import listed
from qinspect_kernels.number_types import Array

_VALUES_AT_ONCE = 1 << 18


def rank_by_importance(study: Study, tick: Callable[[], object]) -> tuple[dict[str, float], Ranking]:
    """Each weight's impact: the mean over its layer's outputs of the squared error over the squared result."""
    impacts = {}
    for weight in study.constants.values():
        if weight.is_packed and weight.twins and weight.name in study.importance:
            impacts[weight.name] = _relative_error(weight, study.importance[weight.name])
            tick()
    method = "Impact is estimated from the importance matrix, as each layer's own relative error; --rank measures it."
    if unranked := [name for name in study.graph.quantized if name not in impacts]:
        method += f" It leaves out {listed(unranked)}, for want of an entry or of a twin."
    return impacts, Ranking(estimated=True, method=method, samples=0)


@np.errstate(all="ignore")
def _relative_error(weight: PairedWeight, importance: Array) -> float:
    """The mean over a weight's rows of the squared error over the squared result.

    Inputs are taken to be uncorrelated. A weight that is not finite gets Inf. Each row counts alike and at most as
    lost, since a few outlier rows would otherwise hide the rest.
    """
    assert weight.open is not None
    rows = weight.open()
    twin = open_twin(weight, rows)
    height = rows.count // len(importance)
    total = 0.0
    for piece in row_slices(rows.count, rows.columns, _VALUES_AT_ONCE):
        inputs = importance[np.arange(piece.start, piece.stop) // height]
        expected = twin(piece)
        noise = np.vecdot(np.square(rows.reals(piece) - expected), inputs)
        signal = np.vecdot(np.square(expected), inputs)
        total += float(np.sum(noise / np.maximum(signal, noise), where=noise != 0, dtype=np.float64))
    return math.inf if math.isnan(total) else total / rows.count
