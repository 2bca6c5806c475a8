"""Functions that are flat outside a span of their input: sigmoid, tanh and clips."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.walks import MOVES
from qinspect_kernels.number_types import Array


class Saturating(NamedTuple):
    op: str
    curve: Callable[[Array], Array]
    span: Limits
    """The inputs that it tells apart."""


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


# Beyond these spans, each curve is within 1/2,500 of its height from its limit.
_CURVES: dict[str, tuple[Callable[[Array], Array], Limits]] = {
    "sigmoid": (_sigmoid, (-8.0, 8.0)),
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
