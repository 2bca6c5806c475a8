"""Finds where a detector sees objects. It is trained to give boxes only there, so elsewhere they mean nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qinspect.analysis.measure.outputs.kinds import FEWEST_ANCHORS, MOST_DETECTED, STATED, ObjectScores, Reading
from qinspect_kernels.formulas import sigmoid
from qinspect_kernels.number_types import Array

_DETECTED = 0.5
_NEARLY_DETECTED = 0.3
"""Users set their thresholds about this low, so the boxes from here up count."""
_FIELDS = range(2, 33)
"""A position has at least an offset in two directions, and at most about a box and a dozen landmarks."""

ValuesOf = Callable[[str], Sequence[Array]]
"""Gives the float model's values of a tensor, by its key, for the first few batches."""


def box_readings(readings: Sequence[Reading], values_of: ValuesOf) -> dict[str, Reading]:
    """By key, a reading at the objects for each output that has a few values at every position of a map of scores.

    There are none if the inputs show no object, since nothing then proves that the model is a detector.
    """
    scores = [reading for reading in readings if _holds_scores(reading)]
    found: dict[str, Reading] = {}
    sees_objects = False
    for fields in filter(_may_hold_boxes, readings):
        for candidate in scores:
            objects = _scores_beside(fields, candidate, values_of)
            share = 1.0 if objects is None else _share_detected(objects, values_of(candidate.key))
            if objects is not None and share < MOST_DETECTED:
                sees_objects |= share > 0
                basis = f"it has a box for each position that {candidate.name} scores, so only objects are compared"
                found[fields.key] = replace(
                    fields, kind="boxes", basis=basis, axis=objects.axis, parts=(), objects=objects
                )
                break
    return found if sees_objects else {}


def object_positions(objects: ObjectScores, scores: Array) -> Array:
    """Which positions hold an object. If none does, the best one stands in, so that every batch is compared."""
    chances = _chances(objects, scores)
    return chances >= min(_NEARLY_DETECTED, chances.max(initial=0))


def _holds_scores(reading: Reading) -> bool:
    return reading.is_probability or reading.form == "probabilities"


def _may_hold_boxes(reading: Reading) -> bool:
    return reading.kind == "values" and not reading.is_probability and reading.basis != STATED


def _scores_beside(fields: Reading, scores: Reading, values_of: ValuesOf) -> ObjectScores | None:
    """The scores, if both tensors have the same many positions, and differ at most along the axis of the fields."""
    x = values_of(fields.key)[0]
    first = values_of(scores.key)[0]
    if x.ndim != first.ndim or x.ndim < 2:
        return None
    differing = [axis for axis in range(x.ndim) if x.shape[axis] != first.shape[axis]]
    axis = differing[0] if differing else fields.axis
    positions = np.moveaxis(x, axis, -1).shape[:-1]
    if len(differing) > 1 or x.shape[axis] not in _FIELDS or np.prod(positions[1:] or positions) < FEWEST_ANCHORS:
        return None
    if scores.form != "probabilities":
        return ObjectScores(scores.key, axis, scores.needs_sigmoid)
    if scores.axis % x.ndim != axis % x.ndim:
        return None
    return ObjectScores(scores.key, axis, background=int(np.bincount(first.argmax(axis).ravel()).argmax()))


def _share_detected(objects: ObjectScores, batches: Sequence[Array]) -> float:
    return float(np.mean([(_chances(objects, scores) > _DETECTED).mean() for scores in batches]))


def _chances(objects: ObjectScores, scores: Array) -> Array:
    """For each position, the probability that it holds an object."""
    if objects.background is not None:
        return np.asarray(1 - scores.take(objects.background, objects.axis))
    best = np.asarray(scores.max(objects.axis), np.float32)
    return np.asarray(sigmoid(best)) if objects.needs_sigmoid else best
