"""ReLUs and clips that quantizers fold into a range, where they leave no layer behind."""

from __future__ import annotations

from math import inf

import numpy as np

from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.walks import sole_clamp
from qinspect_kernels.grids import Grid

_USUAL_CLIPS = ((0.0, 6.0), (0.0, 1.0), (-1.0, 1.0))


def _limits(grid: Grid) -> tuple[float, float, float]:
    """The range over all channels, and its largest step."""
    low, high = grid.input_range
    with np.errstate(invalid="ignore"):
        return float(low.min()), float(high.max()), float(np.max(high - low)) / max(grid.levels - 1, 1)


def keeps_within(grid: Grid, bounds: Limits) -> bool:
    """Whether the grid's range lies within the bounds, give or take a step. A NaN range counts as within."""
    low, high, step = _limits(grid)
    return not (low < bounds[0] - (step if bounds[0] else 0) or high > bounds[1] + step)


def can_stand_for(tensor: Tensor, bounds: Limits) -> bool:
    """Whether the tensor's range cuts values off where this ReLU or clip does from below."""
    return tensor.grid is not None and keeps_within(tensor.grid, (bounds[0], inf))


def rectifier(graph: Graph, tensor: Tensor, reference: Graph | None, twin: Tensor | None) -> Limits | None:
    """The bounds of a ReLU or clip whose job this quantizer's range does, so that cutting values off there is no error.

    A float twin shows whether there was one. Without it, a range from zero is assumed to be a ReLU, and one that ends
    where a usual clip does to be that clip. A repair must keep those too, and the rule `relu-assumed` reports them.
    """
    if clamp := sole_clamp(graph, tensor):
        return clamp.clamp
    origin = graph.origin(tensor)
    grid = tensor.grid
    if origin is None or origin.kind == "clamp" or grid is None:
        return None
    if reference is not None and twin is not None:
        producer = reference.producer(twin)
        if producer and producer.clamp and can_stand_for(tensor, producer.clamp):
            return producer.clamp
        if twin.quantizer is None:
            return None
    low, high, step = _limits(grid)
    for bounds in _USUAL_CLIPS:
        if max(abs(low - bounds[0]), abs(high - bounds[1])) <= min(0.55 * step, 0.1):
            return bounds
    return (0.0, inf) if grid.starts_at_zero else None
