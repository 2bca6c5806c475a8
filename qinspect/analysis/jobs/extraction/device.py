"""Takes an extracted part's inputs and output from a device, on the sample where it differs most from the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from qinspect.analysis.jobs.extraction.command import ExtractSpec
from qinspect.analysis.jobs.extraction.values import PartInputs
from qinspect.analysis.measure.device.steps import Difference, difference, stored_as
from qinspect.analysis.measure.device.witness import Witness, open_witness
from qinspect.analysis.study.study import Study
from qinspect.engines.base import ONE_DEPLOYED_THREAD, ONE_THREAD, CutSession
from qinspect.engines.devices import device_engine
from qinspect.errors import FileError, RunError
from qinspect.formats.excerpt import Excerpt
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.wording import counted, listed
from qinspect_kernels.number_types import Array


@dataclass(frozen=True)
class _Run:
    """The part's inputs and output on the device for one batch, and how the output differs from the CPU's."""

    number: int
    """Of the batch's first sample, counted from 0."""
    values: Values
    output: Array
    difference: Difference
    given: frozenset[str]
    """The keys of the tensors that the device gave."""


def worst_sample(
    study: Study,
    spec: ExtractSpec,
    part: CutSession,
    inputs: Sequence[Tensor],
    output: Tensor,
    on_batch: Callable[[], object],
) -> PartInputs:
    """The device's own values for the batch on which its output is furthest from the part's. Raises FileError."""
    batches = iter(study.inputs or ())
    first = next(batches)
    witness = open_witness(study, spec.device, spec.dumps, first)
    runs = _runs(study, witness, chain([first], batches), part, output, on_batch)
    worst = max(runs, key=lambda run: (run.difference.largest, run.difference.mean_square))
    notes = [
        f"The inputs are the device's own for sample {worst.number}, where it differs most ({witness.name}).",
        f"In the whole model, its output {_describe(worst.difference)}.",
    ]
    if missing := [repr(tensor.name) for tensor in inputs if tensor.key not in worst.given]:
        notes.append(
            f"It did not give {listed(missing)}, which the CPU computed from earlier tensors. "
            "The fault may lie before this part; --from takes in more layers."
        )
    return PartInputs(worst.values, (*notes, *filter(None, [witness.doubt])), worst.output)


def _runs(
    study: Study,
    witness: Witness,
    batches: Iterator[Batch],
    part: CutSession,
    output: Tensor,
    on_batch: Callable[[], object],
) -> Iterator[_Run]:
    before = None
    number = 0
    for batch in batches:
        tensors = witness.run(batch)
        if tensors is None:
            return
        known = {**tensors, **batch.arrays}
        if before is None and (missing := part.needs - known.keys()):
            before = study.engine.open_cut(known.keys(), missing, ONE_THREAD)
        values = known | dict(before.run(known) if before else {})
        expected = part.run(values)[output.key]
        got = _device_output(study.graph, witness, tensors, output, expected)
        needed = {key: values[key] for key in part.needs}
        yield _Run(number, needed, got, difference(output, got, expected), frozenset(known))
        number += batch.samples
        on_batch()


def _device_output(graph: Graph, witness: Witness, tensors: Values, output: Tensor, like: Array) -> Array:
    """The device's values of the tensor, which it may have given only as one of the model's dequantized outputs."""
    if output.key in tensors:
        return tensors[output.key].reshape(like.shape)
    for layer in graph.consumers(output):
        if layer.kind == "identity" and layer.outputs[0].key in tensors:
            return stored_as(output, tensors[layer.outputs[0].key], like)
    given = listed([repr(tensor.name) for tensor in witness.tensors if tensor.key in tensors])
    raise FileError(graph.path, f"the device did not give {output.name!r}; it gave {given}")


def describe_run_alone(device: str, small: Graph, feed: Values, excerpt: Excerpt) -> str:
    """A sentence on whether the small model, by itself, shows the difference on the device."""
    result = small.outputs[0]
    try:
        got = device_engine(small, device).open((), ONE_DEPLOYED_THREAD).run(feed)[result.key]
    except RunError as error:
        return f"The device refuses the small model: {str(error).replace(str(small.path), small.path.name)}"
    expected = excerpt.values[excerpt.output]
    if excerpt.output.holds_codes and not result.holds_codes:
        got = stored_as(excerpt.output, got, expected)
    return f"In the small model, its output {_describe(difference(excerpt.output, got, expected))}."


def _describe(found: Difference) -> str:
    if not found.largest:
        return "is the CPU's"
    share = f"{found.steps.size:,} of {found.size:,} values"
    return f"differs from the CPU's on {share}, by up to {counted(found.largest, 'step')}"
