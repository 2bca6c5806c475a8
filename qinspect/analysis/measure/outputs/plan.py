"""Settles how a model's outputs are compared, once, from the first few batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from qinspect.analysis.measure.outputs.compared import compared_tensors, random_tensors, reordered_tensors
from qinspect.analysis.measure.outputs.kinds import Clues, Reading, least_probability, reading_of
from qinspect.analysis.measure.outputs.objects import ValuesOf, box_readings
from qinspect.analysis.measure.outputs.padding import Padding, find_padding
from qinspect.analysis.study.study import Study
from qinspect.errors import FileError, RunError
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.request import OutputKind, StatedKind
from qinspect.wording import listed
from qinspect_kernels.number_types import Array

PLANNING_BATCHES = 16

FloatRun = Callable[[Batch], Values]
"""Runs the float model, or else the nearest thing to it, and gives the compared tensors under the model's keys."""


@dataclass(frozen=True)
class OutputPlan:
    """How each output is compared. It holds no Tensor, so that it pickles."""

    readings: dict[str, tuple[Reading, ...]]
    """By output name, the tensors that stand for it. There are none if the float model gives no such output."""
    padding: Padding | None = None
    notes: tuple[str, ...] = ()
    """A sentence for each thing that users would not expect of the comparison."""
    random: tuple[str, ...] = ()
    """The outputs that change from one run of the float model to the next. They have no readings."""


def plan_outputs(study: Study, run: FloatRun, batches: Sequence[Batch]) -> OutputPlan:
    graph = study.graph
    stated = _stated_kinds(graph, dict(study.spec.output_kinds))
    first = run(batches[0])
    random = _random_keys(graph, run, batches[0], first)
    padding = None
    with suppress(RunError):  # a model that refuses a made-up mask has shown no padding
        padding = find_padding(graph, run, batches[0], first)

    @cache
    def runs() -> list[Values]:
        return [first, *map(run, batches[1:PLANNING_BATCHES])]

    def values_of(key: str) -> list[Array]:
        return [values[key] for values in runs() if values[key].shape[-1] == first[key].shape[-1]]

    def read(tensor: Tensor, kind: OutputKind | None) -> Reading:
        twin = study.pairs.get(tensor, tensor)
        clues = Clues(
            first[tensor.key],
            partial(values_of, tensor.key),
            kind,
            batches[0].labels,
            (tensor.name, *tensor.aliases, twin.name),
            least_probability(graph, tensor),
        )
        reading = reading_of(graph if twin is tensor else study.reference or graph, twin, clues)
        if (
            kind in ("classes", "tokens")
            and reading.form != "indices"
            and clues.first.shape[reading.axis :][:1] in ((), (1,))
        ):
            raise FileError(
                graph.path, f"output {tensor.name!r} has one value a row, so it cannot hold {kind}; use --min-cosine"
            )
        return replace(reading, key=tensor.key, name=tensor.name)

    readings: dict[str, tuple[Reading, ...]] = {}
    random_outputs = []
    reordered = reordered_tensors(graph)
    for output, tensors in compared_tensors(study).items():
        kind = stated.get(output)
        if kind == "unused":
            continue
        if kind not in (None, "boxes"):
            tensors = (output,)
        if not all(tensor.key in first and first[tensor.key].dtype.kind not in "OSU" for tensor in tensors):
            found: list[Reading] = []
        elif any(tensor.key in random for tensor in tensors):
            found = []
            random_outputs.append(output.name)
        elif tensors != (output,):
            basis = "it is sorted or selected, so the tensors before that are compared"
            found = [replace(read(tensor, "values"), kind="boxes", basis=basis) for tensor in tensors]
        elif output in reordered and output not in stated:
            found = [replace(read(output, "boxes"), form="unordered", basis="it is sorted or selected")]
        else:
            found = [read(output, kind)]
        readings[output.name] = tuple(found)
    if any(layer.kind == "conv" for layer in graph.layers):
        readings = _with_boxes_at_objects(readings, lambda key: [values[key] for values in runs()])
    unused = [output.name for output, kind in stated.items() if kind == "unused"]
    notes = (f"Not judged, as you stated that they are unused: {listed(unused)}.",) if unused else ()
    return OutputPlan(readings, padding, notes, tuple(random_outputs))


def _with_boxes_at_objects(
    readings: dict[str, tuple[Reading, ...]], values_of: ValuesOf
) -> dict[str, tuple[Reading, ...]]:
    boxes = box_readings([reading for found in readings.values() for reading in found], values_of)
    return {name: tuple(boxes.get(each.key, each) for each in found) for name, found in readings.items()}


def _random_keys(graph: Graph, run: FloatRun, batch: Batch, first: Values) -> set[str]:
    """The compared tensors that differ on a second run. Only a model that can draw random numbers is run again."""
    if not random_tensors(graph):
        return set()
    again = run(batch)
    return {key for key, x in first.items() if not np.array_equal(x, again[key], equal_nan=x.dtype.kind == "f")}


def _stated_kinds(graph: Graph, by_name: dict[str, StatedKind]) -> dict[Tensor, StatedKind]:
    outputs = {name: output for output in graph.outputs for name in (*output.aliases, output.name)}
    if unknown := sorted(by_name.keys() - outputs.keys()):
        names = listed([output.name for output in graph.outputs], 8)
        raise FileError(graph.path, f"it has no output named {unknown[0]!r}; its outputs are {names}")
    stated = {outputs[name]: kind for name, kind in by_name.items()}
    if stated and all(stated.get(output) == "unused" for output in graph.outputs):
        raise FileError(graph.path, "all of its outputs are stated as unused; leave at least one to judge")
    return stated
