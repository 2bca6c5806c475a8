"""Compares two builds of a model with each other: the study's model is the new one, and its reference the old."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from qinspect.analysis.study.study import Study
from qinspect.backends.records import TARGETS
from qinspect.engines import RunOptions
from qinspect.errors import WrongReference
from qinspect.model.builds import BuildComparison, ValueChange
from qinspect.model.encoded import default_target
from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import OutputResult
from qinspect.model.packed import Packed, row_slices
from qinspect.wording import counted, listed
from qinspect_kernels.cores import CORES
from qinspect_kernels.formulas import sqnr_db
from qinspect_kernels.number_types import Array

if TYPE_CHECKING:
    from qinspect.inputs import Batch

_VALUES_AT_ONCE = 1 << 20


def compare_builds(study: Study) -> BuildComparison:
    assert study.reference is not None
    old = _constants(study.reference)
    new = _constants(study.graph)
    shared = [name for name, tensor in new.items() if name in old and old[name].static_shape == tensor.static_shape]
    changes = {
        name: _value_change(old[name], new[name]) for name in shared if not _same_as_stored(old[name], new[name])
    }
    notes = []
    if alone := sorted((old.keys() | new.keys()) - set(shared)):
        notes.append(
            f"The other build has no equal in name and shape for {counted(len(alone), 'constant')}: {listed(alone)}."
        )
    outputs: tuple[OutputResult, ...] = ()
    if study.inputs is not None:
        outputs, uncompared = _compare_outputs(study, study.inputs)
        notes += uncompared
    return BuildComparison(
        values={name: change for name, change in changes.items() if change.changed},
        compared=len(shared),
        outputs=outputs,
        notes=tuple(notes),
    )


def _constants(graph: Graph) -> dict[str, Tensor]:
    """By name, the constants whose real values can be read. Shapes and indices are left out."""
    stored = (t for t in graph.tensors if t.is_constant and not t.misfit and (t.quantizer or "float" in t.storage))
    packed = (tensor for tensor in graph.quantized.values() if isinstance(tensor.quantizer, Packed))
    return {tensor.name: tensor for tensor in (*stored, *packed)}


def _same_as_stored(old: Tensor, new: Tensor) -> bool:
    """Whether both store the same array under the very same quantizer. That is quicker to see than their values."""
    if old.load is None or new.load is None or old.holds_codes != new.holds_codes or has_packed(old, new):
        return False
    return pickle.dumps(old.quantizer) == pickle.dumps(new.quantizer) and np.array_equal(old.load(), new.load())


def has_packed(*tensors: Tensor) -> bool:
    """Whether one of them is decoded by our kernels, which run only in a child process."""
    return any(isinstance(tensor.quantizer, Packed) for tensor in tensors)


def _pieces(tensor: Tensor) -> Iterator[Array]:
    """The real values, a run of rows at a time."""
    shape = tensor.static_shape or (1,)
    slices = row_slices(prod(shape[:-1]), shape[-1], _VALUES_AT_ONCE)
    if isinstance(tensor.quantizer, Packed):
        return map(tensor.quantizer.decode, slices)
    rows = tensor.reals().reshape(prod(shape[:-1]), shape[-1])
    return (np.asarray(rows[piece], np.float32) for piece in slices)


@np.errstate(all="ignore")
def _value_change(old: Tensor, new: Tensor) -> ValueChange:
    changed = count = 0
    signal = noise = 0.0
    for before, after in zip(_pieces(old), _pieces(new), strict=True):
        count += before.size
        signal += float(np.einsum("ij,ij", before, before, dtype=np.float64))
        differs = before != after
        if differs.any():
            differs &= ~(np.isnan(before) & np.isnan(after))
            changed += int(differs.sum())
            noise += float(np.square(after[differs] - before[differs], dtype=np.float64).sum())
    return ValueChange(changed, count, float(sqnr_db(signal, noise)))


def _compare_outputs(study: Study, inputs: Iterable[Batch]) -> tuple[tuple[OutputResult, ...], list[str]]:
    """The results, and a sentence for each output that has none."""
    from qinspect.analysis.measure.outputs.compared import model_reader, reference_reader
    from qinspect.analysis.measure.outputs.comparison import OutputComparison
    from qinspect.analysis.measure.survey import float_run, survey

    assert study.reference_engine is not None
    options = RunOptions(CORES, optimize=TARGETS[default_target(study.graph)].on_cpu)
    try:
        read = model_reader(study)
        session = study.engine.open(read.inner_keys, options)
        run_old = float_run(study, study.reference_engine.open(reference_reader(study).inner_keys, options))
        batches, plan = survey(study, run_old, inputs)
        comparison = OutputComparison(plan)
        for batch in batches:
            comparison.update(batch, read(session.run(batch.arrays)), run_old(batch))
    except WrongReference as error:
        return (), [f"The builds' outputs were not compared with each other, as {error}."]
    gaps = [
        f"Output {name} was not compared between the builds: {why}." for name, why in comparison.uncompared().items()
    ]
    return comparison.results(), gaps
