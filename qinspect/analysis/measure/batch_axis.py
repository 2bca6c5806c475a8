"""Tests whether the first axis of the user's arrays counts samples, or something else such as time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from qinspect.analysis.measure.outputs.compared import random_tensors, reordered_tensors
from qinspect.analysis.measure.outputs.plan import FloatRun
from qinspect.analysis.study.study import Study
from qinspect.errors import FileError, RunError, WrongReference
from qinspect.inputs import Batch
from qinspect.model.graph import Values
from qinspect.model.measurements import noise
from qinspect_kernels.number_types import Array

NOTE = "Rows along the inputs' first axis affect each other, so they are no samples: each array was run whole."
_SAME_DB = 40
_SAME_DB_IF_QUANTIZED = 6
"""A quantized model may round a joined batch differently. A dynamic one takes another range for it."""
_MOST_WHOLE_BYTES = 256 << 20


def as_the_model_needs(study: Study, run: FloatRun, batches: Iterator[Batch]) -> tuple[Iterator[Batch], bool]:
    """The batches, and whether each array's rows were joined again because the model does not keep them apart."""
    first = list(islice(batches, 2))
    batches = chain(first, batches)
    if [batch.row for batch in first] == [0, 1] and _rows_mix(study, run, first):
        return _whole_arrays(study, batches), True
    return batches, False


def _rows_mix(study: Study, run: FloatRun, rows: Sequence[Batch]) -> bool:
    try:
        together = run(_joined(rows))
    except (RunError, WrongReference):
        return False  # the model takes one row at a time, whatever its input's shape says
    apart = [run(row) for row in rows]
    unsteady = {tensor.key for tensor in reordered_tensors(study.graph) | random_tensors(study.graph)}
    keys = [key for key, x in together.items() if key not in unsteady and x.dtype.kind == "f" and x.size]
    is_float = study.reference is not None and not study.reference.quantized
    tolerance = noise(_SAME_DB if is_float else _SAME_DB_IF_QUANTIZED)
    by_row = {key: joined for key in keys if (joined := _side_by_side(apart, key, together[key].shape)) is not None}
    if not by_row:  # every output is pooled over the rows
        return bool(keys)
    return any(_differs(together[key], joined, tolerance) for key, joined in by_row.items())


def _side_by_side(runs: Sequence[Values], key: str, shape: tuple[int, ...]) -> Array | None:
    """The runs' outputs, joined on the one axis that grows with the rows. None if there is no such axis."""
    parts = [np.atleast_1d(values[key]) for values in runs]
    if parts[0].shape != parts[1].shape or 2 * parts[0].size != np.prod(shape):
        return None
    grown = (axis for axis, (size, joined) in enumerate(zip(parts[0].shape, shape, strict=False)) if size != joined)
    return np.concatenate(parts, next(grown, 0) if parts[0].ndim == len(shape) else 0).reshape(shape)


@np.errstate(all="ignore")
def _differs(x: Array, y: Array, tolerance: float) -> bool:
    return bool(np.square(x - y, dtype=np.float64).sum() > tolerance * np.square(y, dtype=np.float64).sum())


def _whole_arrays(study: Study, batches: Iterator[Batch]) -> Iterator[Batch]:
    rows: list[Batch] = []
    for batch in batches:
        if rows and not batch.row:
            yield _joined(rows)
            rows = []
        rows.append(batch)
        if len(rows) * batch.nbytes > _MOST_WHOLE_BYTES:
            raise FileError(
                study.graph.path,
                "rows along its inputs' first axis affect each other, and the array is too large to run whole; "
                "add an axis for the samples in front",
            )
    yield _joined(rows)


def _joined(rows: Sequence[Batch]) -> Batch:
    """The rows as one sample."""
    labels = None if rows[0].labels is None else np.concatenate([np.atleast_1d(row.labels) for row in rows])  # type: ignore[arg-type]
    return replace(joined(rows, rows[0].cut), samples=1, labels=labels)


def joined(batches: Sequence[Batch], keys: Collection[str]) -> Batch:
    """One batch, without labels, in which these inputs are joined on their first axis. The others are the first's."""

    def join(parts: Sequence[Values]) -> dict[str, Array]:
        return {key: np.concatenate([part[key] for part in parts]) if key in keys else x for key, x in parts[0].items()}

    samples = sum(batch.samples for batch in batches)
    return Batch(join([batch.arrays for batch in batches]), join([batch.reals for batch in batches]), samples)
