"""Functions that are flat outside a span of their input: sigmoid, tanh, clips and, on one side, swishes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import Observed, Sketch
from qinspect.model.quantizers import Limits
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES, is_hard_swished, is_swished, walk_forward
from qinspect.rules.facts.quantized import fit
from qinspect_kernels.formulas import sigmoid, sqnr_db
from qinspect_kernels.number_types import Array

_FLAT = 0.01  # of a function's results, which is two or three steps of 8 bits


class Saturating(NamedTuple):
    op: str
    curve: Callable[[Array], Array]
    span: Limits
    """The inputs that it tells apart."""


def _hard_sigmoid(x: Array) -> Array:
    return np.clip(x / 6 + 0.5, 0, 1)


# Beyond these spans, each curve is within 1/2,500 of its height from its limit.
_CURVES: dict[str, tuple[Callable[[Array], Array], Limits]] = {
    "sigmoid": (sigmoid, (-8.0, 8.0)),
    "tanh": (np.tanh, (-4.0, 4.0)),
}


def saturating_reader(graph: Graph, tensor: Tensor) -> Saturating | None:
    """The saturating function through which all of the tensor's values go, if nothing else reads them."""
    seen: set[Tensor] = set()
    while tensor not in seen and tensor not in graph.outputs and len(readers := graph.consumers(tensor)) == 1:
        seen.add(tensor)
        layer = readers[0]
        if layer.kind in _CURVES:
            return Saturating(layer.op, *_CURVES[layer.kind])
        if layer.kind == "clamp" and layer.clamp is not None:
            return Saturating(layer.op, partial(np.clip, a_min=layer.clamp[0], a_max=layer.clamp[1]), layer.clamp)
        if layer.kind not in MOVES or not layer.outputs:
            break
        tensor = layer.outputs[0]
    return None


def clips_only_the_flat_part(graph: Graph, tensor: Tensor, seen: Observed) -> bool:
    """Whether the function that reads the tensor gives nearly the same result for the clipped values."""
    function = saturating_reader(graph, tensor)
    quantized = fit(tensor)
    if function is None or quantized is None:
        return False
    narrowest = np.max(quantized.input_range.low), np.min(quantized.input_range.high)
    extremes = np.array([seen.minimum, seen.maximum])
    wanted = function.curve(extremes)
    given = function.curve(extremes.clip(*narrowest))
    return bool(np.abs(given - wanted).max() <= _FLAT * np.ptp(wanted))


def clipping_sqnr_after_swish_db(graph: Graph, tensor: Tensor, sketch: Sketch) -> float | None:
    """What clipping alone costs the swish or hard-swish that reads the tensor. Both ignore very negative values."""
    *_, x = walk_forward(graph, tensor, CASTS_AND_CLAMPS)
    gate = sigmoid if is_swished(graph, x) else _hard_sigmoid if is_hard_swished(graph, x) else None
    quantized = fit(tensor)
    if gate is None or quantized is None:
        return None
    values = sketch.values.astype(np.float64)
    clipped = values.clip(np.max(quantized.input_range.low), np.min(quantized.input_range.high))
    wanted = values * gate(values)
    return float(sqnr_db(sketch.weights @ wanted**2, sketch.weights @ (clipped * gate(clipped) - wanted) ** 2))
