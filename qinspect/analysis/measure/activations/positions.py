"""Parts a tensor's real positions from its padding, whose distance from the reference means nothing."""

from __future__ import annotations

from qinspect.model.graph import Values
from qinspect_kernels.number_types import Array

REAL_POSITIONS = "/real positions"
"""Where a run's values hold a boolean array of [samples, positions], if the model's inputs are padded."""


def padded_axis(x: Array, values: Values) -> int | None:
    """The axis of `x` that runs over positions, or None if it has none or this batch has no padding.

    It is the first axis of that length after the samples' or, where samples and positions are flattened together, 0.
    """
    real = values.get(REAL_POSITIONS)
    if real is None or x.ndim < 2 or real.all() or not real.any():
        return None
    samples, positions = real.shape
    if x.ndim > 2 and len(x) == samples and positions in x.shape[1:]:
        return x.shape.index(positions, 1)
    return 0 if len(x) == real.size else None


def at_positions(x: Array, chosen: Array, axis: int) -> Array:
    """The values at the chosen positions, as one long sample. The other axes stay where they are."""
    places = chosen.ravel().nonzero()[0]
    is_one_stretch = places[-1] - places[0] + 1 == len(places)
    if is_one_stretch and (axis == 0 or len(chosen) == 1):  # the usual case, which needs no copy
        return x[(slice(None),) * axis + (slice(places[0], places[-1] + 1),)]
    if axis == 0:
        return x[places]
    return x.swapaxes(axis, 1)[chosen][None].swapaxes(1, axis)


def without_padding(x: Array, twin: Array, values: Values) -> tuple[Array, Array]:
    """A tensor and its twin at the real positions."""
    axis = padded_axis(x, values)
    if axis is None:
        return x, twin
    return at_positions(x, values[REAL_POSITIONS], axis), at_positions(twin, values[REAL_POSITIONS], axis)
