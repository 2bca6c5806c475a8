"""Compares a model's outputs with those of another run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qinspect.analysis.measure.readout import Readout
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.measurements import OutputResult
from qinspect_kernels.formulas import sqnr_db
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics import Distance


def mask_key(graph: Graph) -> str | None:
    """The input that marks real positions with 1 and padding with 0."""
    masks = (
        tensor for tensor in graph.inputs if any("mask" in name.lower() for name in (tensor.name, *tensor.aliases))
    )
    return next((tensor.key for tensor in masks if tensor.shape is None or len(tensor.shape) == 2), None)


def unpadded(output: Array, mask: Array | None) -> Array:
    """The output's rows at real positions, if it has one for each position. What padding gives is never used."""
    if mask is None or output.ndim < 2 or output.shape[:2] != mask.shape or not ((mask == 0) | (mask == 1)).all():
        return output
    return output[mask == 1]


@dataclass
class OutputTap:
    name: str
    port: Readout
    twin: Readout
    distance: Distance = field(default_factory=Distance)
    batches: int = 0
    answers: int = 0
    agreed: int = 0
    labels: bool = False

    def update(self, values: Values, reference: Values, mask: Array | None) -> None:
        y, expected = self.port.reals(values), self.twin.reals(reference)
        if not isinstance(y, np.ndarray) or not isinstance(expected, np.ndarray) or y.dtype.kind in "OSU":
            return
        if y.squeeze().shape != expected.squeeze().shape or not y.size:
            return
        expected = expected.reshape(y.shape)
        if y.dtype.kind in "iub":
            same = unpadded(y == expected, mask)
            self.answers, self.agreed = self.answers + same.size, self.agreed + int(same.sum())
            self.batches, self.labels = self.batches + 1, True
            return
        scores_classes = y.ndim >= 2 and sum(size > 1 for size in y.shape[1:]) == 1
        if scores_classes and (mask is None or y.shape != mask.shape):
            picks = [array.reshape(len(array), -1).argmax(axis=1) for array in (y, expected)]
            self.answers += len(y)
            self.agreed += int(((picks[0] == picks[1]) & ~np.isnan(y).reshape(len(y), -1).any(axis=1)).sum())
        self.distance.update(*(np.asarray(unpadded(array, mask), np.float32) for array in (y, expected)))
        self.batches += 1

    def merge(self, other: OutputTap) -> None:
        self.distance.merge(other.distance)
        self.batches += other.batches
        self.answers += other.answers
        self.agreed += other.agreed
        self.labels |= other.labels

    def result(self) -> OutputResult:
        if self.labels:
            wrong, share = self.answers - self.agreed, self.agreed / self.answers if self.answers else 1.0
            db, worst = float(sqnr_db(self.answers, 2 * wrong)), float(wrong > 0)
            return OutputResult(
                name=self.name, sqnr_db=db, cosine=share, max_error=worst, top1_agreement=share, labels=True
            )
        return OutputResult(
            name=self.name,
            sqnr_db=self.distance.sqnr_db,
            cosine=self.distance.cosine,
            max_error=self.distance.max_error,
            top1_agreement=self.agreed / self.answers if self.answers else None,
        )


def graded(outputs: Sequence[OutputResult]) -> Sequence[OutputResult]:
    """The outputs whose error comes in degrees, unless there are only labels."""
    return [output for output in outputs if not output.labels] or outputs


class OutputComparison:
    """Compares each of a model's outputs with its counterpart in another run. It streams, pickles and merges."""

    def __init__(self, graph: Graph, pairs: Mapping[Tensor, Tensor] | None) -> None:
        """`pairs` gives each output's counterpart. With None, both runs hold real values under the outputs' keys."""
        if pairs is None:
            self.taps = [OutputTap(out.name, Readout(out.key), Readout(out.key)) for out in graph.outputs]
        else:
            paired = [output for output in graph.outputs if output in pairs]
            self.taps = [OutputTap(out.name, Readout.of(out), Readout.of(pairs[out])) for out in paired]
        self._mask = mask_key(graph)

    def update(self, batch: Batch, values: Values, expected: Values) -> None:
        for tap in self.taps:
            tap.update(values, expected, batch.reals.get(self._mask or ""))

    def merge(self, other: OutputComparison) -> None:
        for mine, theirs in zip(self.taps, other.taps, strict=True):
            mine.merge(theirs)

    def results(self) -> tuple[OutputResult, ...]:
        return tuple(tap.result() for tap in self.taps if tap.batches)
