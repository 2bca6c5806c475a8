"""Runs many small batches as one, where that provably changes nothing. A call costs more than a small layer does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from qinspect.analysis.measure.batch_axis import joined
from qinspect.analysis.measure.deployed import PlainRun
from qinspect.analysis.study.study import Study
from qinspect.engines.base import values_per_sample
from qinspect.inputs import Batch
from qinspect.model.graph import Values

_BYTES_PER_VALUE = 4
"""No activation of a joined run is wider than float32."""


def bytes_per_sample(study: Study) -> int | None:
    """The most that one sample's activations take in both models, or None unless both can join batches."""
    engines = list(filter(None, (study.engine, study.reference_engine)))
    if not all(engine.joins_batches for engine in engines):
        return None
    activations = (tensor for engine in engines for tensor in engine.graph.tensors if not tensor.is_constant)
    return _BYTES_PER_VALUE * sum(map(values_per_sample, activations))


def as_one(batches: list[Batch]) -> list[Batch]:
    """The batches joined into one, or as they are if some input does not have a row for each sample."""
    by_sample = all(len(x) == batch.samples for batch in batches for x in batch.arrays.values())
    return [joined(batches, batches[0].arrays.keys())] if len(batches) > 1 and by_sample else batches


def parted(runs: Sequence[PlainRun], batches: Sequence[Batch]) -> Iterator[PlainRun]:
    """The run of each of these batches, from the runs of what `as_one` made of them."""
    if len(runs) == len(batches):
        yield from runs
        return
    (whole,) = runs
    start = 0
    for batch in batches:
        rows = slice(start, start + batch.samples)
        yield PlainRun(batch, _at(whole.got, rows), whole.expected and _at(whole.expected, rows))
        start = rows.stop


def _at(values: Values, rows: slice) -> Values:
    return {key: x[rows] for key, x in values.items()}
