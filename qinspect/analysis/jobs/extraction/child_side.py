"""The child process's side of `extract`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from qinspect import formats
from qinspect.analysis.jobs.asking import open_in_child
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.extraction.command import ExtractSpec
from qinspect.analysis.jobs.extraction.device import describe_run_alone, worst_sample
from qinspect.analysis.jobs.extraction.folder import STEM, Small, write_beside
from qinspect.analysis.jobs.extraction.region import Region, find_region
from qinspect.analysis.jobs.extraction.values import (
    PartInputs,
    before_rounding,
    first_sample,
    made_up_sample,
    real_values,
)
from qinspect.analysis.jobs.messages import Progress
from qinspect.analysis.study.study import Study
from qinspect.engines import engine_for
from qinspect.engines.base import ONE_THREAD, CutSession
from qinspect.errors import FileError
from qinspect.formats.excerpt import Excerpt
from qinspect.inputs.demands import storage_type
from qinspect.model.extraction import Extraction
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Fixed
from qinspect.model.walks import layers_between
from qinspect_kernels.number_types import Array

_FLOAT_NOISE = 2.0**-17
"""As a share of the largest value. It is below one step of a 16-bit grid."""


def extract(link: Link, spec: ExtractSpec) -> None:
    study = open_in_child(link, spec)
    graph = study.graph
    region = find_region(graph, spec.tensor, spec.starts)
    read = _tensors_read(graph, _open(study, region.stops, [region.output]))
    inputs = tuple(tensor for tensor in read if tensor not in region.sizes)
    constants = tuple(tensor for tensor in read if tensor in region.sizes)
    _check_inputs(graph, region, inputs)
    # The sizes are computed and not fed, since OpenVINO 2026.5 misapplies per-channel constants along an open axis.
    part = _open(study, region.stops - region.sizes, [region.output, *constants, *_open_sized(graph, region)])
    needed = _tensors_read(graph, part)
    if spec.device is not None or spec.dumps is not None:
        sample = worst_sample(study, spec, part, inputs, region.output, lambda: link.tell(Progress("comparing")))
    elif spec.has_inputs:
        sample = first_sample(study, needed)
    else:
        sample = made_up_sample(study, needed, inputs)
    results = part.run(sample.values)
    values = {tensor: sample.values[tensor.key] for tensor in inputs}
    values |= {tensor: results[tensor.key] for tensor in graph.tensors if tensor.key in results}
    link.tell(_write(study, Excerpt(inputs, constants, region.output, values), sample, spec))


def _open(study: Study, given: Iterable[Tensor], wanted: Iterable[Tensor]) -> CutSession:
    return study.engine.open_cut([tensor.key for tensor in given], [tensor.key for tensor in wanted], ONE_THREAD)


def _tensors_read(graph: Graph, part: CutSession) -> list[Tensor]:
    return [tensor for tensor in graph.tensors if tensor.key in part.needs]


def _open_sized(graph: Graph, region: Region) -> list[Tensor]:
    """The tensors inside the region whose sizes only a run can tell."""
    inner = {tensor for layer in layers_between(graph, region.stops, [region.output]) for tensor in layer.outputs}
    return [tensor for tensor in inner - region.stops if tensor.static_shape is None and tensor.storage]


def _check_inputs(graph: Graph, region: Region, inputs: Sequence[Tensor]) -> None:
    name = region.output.name
    for start in region.starts:
        if start not in inputs:
            raise FileError(
                graph.path, f"{start.name!r} does not lead to {name!r}, or does only through another --from"
            )
    if not inputs:
        raise FileError(graph.path, f"{name!r} is computed from no activation, so there is nothing to feed its layer")


def _write(study: Study, excerpt: Excerpt, sample: PartInputs, spec: ExtractSpec) -> Extraction:
    """Write the small model, run it as it is read back, and write what goes with it."""
    graph = study.graph
    small = formats.read(formats.write_cut(graph, excerpt, spec.folder, STEM))
    ends = zip(small.inputs, excerpt.inputs, strict=True)
    feed = {end.key: _as_input(graph, source, excerpt.values[source], end) for end, source in ends}
    result = small.outputs[0]
    session = engine_for(small, study.spec.resolver).open_cut((), [result.key], ONE_THREAD)
    expected = session.run(feed)[result.key]
    notes = list(sample.notes)
    if spec.device is not None:
        notes.append(describe_run_alone(spec.device, small, feed, excerpt))
    in_place = _as_output(graph, excerpt.output, excerpt.values[excerpt.output], result)
    if changed := np.count_nonzero(_differs(expected, in_place)):
        notes.append(f"In the whole model, the CPU gives other results for {changed:,} of {expected.size:,} values.")
    on_device = sample.device_output
    if on_device is not None:
        on_device = _as_output(graph, excerpt.output, on_device, result).astype(expected.dtype)
    return write_beside(excerpt, Small(small, feed, expected, session.runtime, on_device), notes)


def _differs(one: Array, other: Array) -> Array:
    """Where two results differ by more than the order of a float sum can explain."""
    largest = np.abs(one, dtype=np.float64).max(where=np.isfinite(one), initial=0)
    return ~np.isclose(one, other, rtol=0, atol=_FLOAT_NOISE * largest, equal_nan=True)


def _as_input(graph: Graph, source: Tensor, stored: Array, end: Tensor) -> Array:
    """A tensor's values as the small model's input for it takes them, which may be in front of the quantizer."""
    if isinstance(source.quantizer, Fixed) and end.quantizer is None and "float" in end.storage:
        stored = before_rounding(graph, source, stored)
    return np.asarray(stored, storage_type(graph.path, end))


def _as_output(graph: Graph, source: Tensor, stored: Array, end: Tensor) -> Array:
    """A tensor's values as the small model's output gives them, which may be dequantized."""
    return stored if end.holds_codes or "int" in end.storage else real_values(graph, source, stored)
