"""The child process's side of `extract`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from qinspect import formats
from qinspect.analysis.jobs import extract_folder as folder
from qinspect.analysis.jobs.asking import open_in_child
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.extract import ExtractSpec
from qinspect.analysis.jobs.extract_region import Region, find_region
from qinspect.analysis.jobs.extract_values import (
    OPTIONS,
    Sample,
    before_rounding,
    first_sample,
    made_up_sample,
    real_values,
)
from qinspect.analysis.study.study import Study
from qinspect.engines import engine_for
from qinspect.engines.base import CutSession
from qinspect.errors import FileError
from qinspect.formats.excerpt import Excerpt
from qinspect.inputs.arrays import storage_type
from qinspect.model.extraction import Extraction
from qinspect.model.graph import Graph, Tensor
from qinspect.model.parts import layers_between
from qinspect.model.quantizers import Fixed
from qinspect.wording import listed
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
    sample = first_sample(study, needed) if spec.has_inputs else made_up_sample(study, needed, inputs)
    results = part.run(sample.values)
    values = {tensor: sample.values[tensor.key] for tensor in inputs}
    values |= {tensor: results[tensor.key] for tensor in graph.tensors if tensor.key in results}
    link.tell(_write(study, Excerpt(inputs, constants, region.output, values), sample, spec.folder))


def _open(study: Study, given: Iterable[Tensor], wanted: Iterable[Tensor]) -> CutSession:
    return study.engine.open_cut([tensor.key for tensor in given], [tensor.key for tensor in wanted], OPTIONS)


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


def _write(study: Study, excerpt: Excerpt, sample: Sample, place: Path) -> Extraction:
    """Write the small model, run it as it is read back, and write what goes with it."""
    graph = study.graph
    small = formats.read(formats.write_cut(graph, excerpt, place, folder.STEM))
    sources = dict(zip(small.inputs, excerpt.inputs, strict=True))
    feed = {end: _as_input(graph, source, excerpt.values[source], end) for end, source in sources.items()}
    (result,) = small.outputs
    session = engine_for(small, study.spec.resolver).open_cut((), [result.key], OPTIONS)
    expected = session.run({end.key: array for end, array in feed.items()})[result.key]
    notes = [sample.origin]
    in_place = _as_output(graph, excerpt.output, excerpt.values[excerpt.output], result)
    if changed := np.count_nonzero(_differs(expected, in_place)):
        notes.append(f"In the whole model, the CPU gives other results for {changed:,} of {expected.size:,} values.")
    inputs = {end.name: array for end, array in feed.items()}
    if folder.passes_for_pixels(small, inputs):
        inputs = {end.name: real_values(small, end, array) for end, array in feed.items()}
        notes.append("The input codes are saved as their real values, since they could be taken for pixels.")
    folder.save_arrays(place / folder.INPUTS, inputs)
    folder.save_arrays(place / folder.EXPECTED, {result.name: expected})
    ops = listed(
        [layer.op for layer in small.layers if layer.kind not in ("quantize", "identity")] or ["a quantizer"], 8
    )
    files = {
        small.path.name: [f"The model: {ops}."],
        folder.INPUTS: [
            "Its inputs.",
            *(folder.describe_array(end.name, inputs[end.name], source) for end, source in sources.items()),
        ],
        folder.EXPECTED: [
            f"Its output in {session.runtime}.",
            folder.describe_array(result.name, expected, excerpt.output),
        ],
    }
    starts = tuple(tensor.name for tensor in excerpt.inputs)
    summary = f"This part of a larger model computes {excerpt.output.name!r} from {listed([*map(repr, starts)], None)}."
    command = f"qinspect check {small.path.name} --inputs {folder.INPUTS} --device NAME"
    folder.write_readme(place / folder.README, [summary, *notes], files, command)
    return Extraction(
        small.path, place / folder.INPUTS, place / folder.EXPECTED, None, excerpt.output.name, starts, tuple(notes)
    )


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
