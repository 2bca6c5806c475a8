"""The changes that a search can propose for one weight, or for one chain of activations."""

from __future__ import annotations

import numpy as np

from qinspect.analysis.study.matching import output_axis
from qinspect.analysis.tune.calibration import CALIBRATORS
from qinspect.analysis.tune.repair.plan import Plan, Step, make_step
from qinspect.analysis.tune.repair.refit import described, extremes, fitted, type_and_symmetry
from qinspect.analysis.tune.switchboard import Group
from qinspect.model.graph import Tensor
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Fixed
from qinspect.model.repair import Action

_HEADROOM_AT_16_BITS = 2.0
_ONE_SCALE_FOR_DENSE = ("nnapi",)
"""The targets that have a scale for each channel only in convolutions."""


def recalibrated(plan: Plan, group: Group, seen: Measurement | None, calibrator: str, why: str) -> Step | None:
    """The step that gives the chain this calibrator's range. None if it has none, or nearly the same as before."""
    tensor = plan.editor.graph.quantized[group[0]]
    old = plan.quantizer(tensor)
    if old is None or not old.only_rounds or seen is None or seen.sketch is None or not seen.sketch.values.size:
        return None
    if not (plan.pinned | plan.spent).isdisjoint(group):  # a widened range has its headroom on purpose
        return None
    assert isinstance(old, Fixed)
    axis = old.grid(tensor.shape).channel_axis
    if axis is None:
        low, high = CALIBRATORS[calibrator](seen.sketch.values, seen.sketch.weights, *type_and_symmetry(plan, tensor))
    elif seen.channels is not None and calibrator == "min-max":
        low, high = seen.channels.minimum, seen.channels.maximum  # type: ignore[assignment]
    else:
        return None
    edits = [fitted(plan, plan.editor.graph.quantized[name], low, high, axis=axis) for name in group]
    assert edits[0].quantizer is not None
    before, after = (np.array(q.grid(tensor.shape).output_range) for q in (old, edits[0].quantizer))
    if np.abs(before - after).max() <= 0.1 * np.ptp(after):
        return None
    return make_step("recalibrate", edits, f"{described(tensor, edits[0])}, by {calibrator}", why)


def requantized(plan: Plan, tensor: Tensor, why: str, *, is_costly: bool) -> Step | None:
    """The step that gives a weight a scale for each channel or, if it is a vector that `is_costly`, more bits."""
    graph, old = plan.editor.graph, plan.quantizer(tensor)
    values = plan.editor.unrounded(tensor)
    if values is None or old is None or old.granularity == "block" or tensor.role == "bias":
        return None
    is_dense = any(layer.kind == "dense" for layer in graph.consumers(tensor))
    if is_dense and old.granularity == "tensor" and plan.target.name in _ONE_SCALE_FOR_DENSE:
        return None
    axis = output_axis(graph, tensor)
    if axis is None and values.ndim == 2 and all(layer.kind == "pick" for layer in graph.consumers(tensor)):
        axis = 0  # a table of embeddings
    if axis is None and old.granularity == "axis" and tensor.grid is not None:
        axis = tensor.grid.channel_axis
    if axis is not None:
        edit = fitted(plan, tensor, *extremes(values, axis), axis=axis)
        action: Action = "per-channel" if old.granularity == "tensor" else "recalibrate"
        return make_step(action, [edit], described(tensor, edit), why)
    if values.squeeze().ndim > 1 or not is_costly:
        return None
    if not plan.target.sixteen_bits:  # a vector is too small to be worth its error
        return left_in_float(plan, (tensor.name,), why)
    edit = fitted(plan, tensor, *extremes(values, None), bits=16)
    return make_step("widen", [edit], described(tensor, edit), why)


def widened(plan: Plan, group: Group, seen: Measurement | None, why: str) -> Step | None:
    """The step that gives the chain 16 bits. None if it has more than 8 already, or was not seen."""
    tensor = plan.editor.graph.quantized[group[0]]
    old = plan.quantizer(tensor)
    if seen is None or seen.observed is None or old is None or not old.only_rounds or old.levels > 256:
        return None
    low, high = seen.observed.minimum * _HEADROOM_AT_16_BITS, seen.observed.maximum * _HEADROOM_AT_16_BITS
    if not plan.pinned.isdisjoint(group):
        assert isinstance(old, Fixed)
        lows, highs = old.grid(tensor.shape).output_range
        low, high = lows.min(), highs.max()
    edits = [fitted(plan, plan.editor.graph.quantized[name], low, high, bits=16) for name in group]
    return make_step("widen", edits, described(tensor, edits[0]), why)


def left_in_float(plan: Plan, group: Group, why: str) -> Step:
    edits = [plan.editor.edit(plan.editor.graph.quantized[name], None) for name in group]
    return make_step("float", edits, "left in float", why)
