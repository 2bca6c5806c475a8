"""Writes the files that go with an extracted model: its arrays, and a README."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qinspect.analysis.jobs.extraction.values import real_values
from qinspect.errors import FileError
from qinspect.formats.excerpt import Excerpt
from qinspect.inputs import open_inputs
from qinspect.model.extraction import Extraction
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.quantizers import Affine, FakeRange
from qinspect.model.walks import CASTS
from qinspect.wording import listed, printable
from qinspect_kernels.number_types import Array

STEM = "small"
_MOST_LISTED_OPS = 12


@dataclass(frozen=True)
class Small:
    """An extracted model as it was read back, and one run of it."""

    graph: Graph
    feed: Values
    expected: Array
    runtime: str
    on_device: Array | None


def write_beside(excerpt: Excerpt, small: Small, notes: Sequence[str]) -> Extraction:
    """Write the arrays and the README to the small model's folder."""
    graph = small.graph
    inputs = {end.name: small.feed[end.key] for end in graph.inputs}
    if _passes_for_pixels(graph, inputs):
        inputs = {end.name: real_values(graph, end, small.feed[end.key]) for end in graph.inputs}
        notes = [*notes, "The input codes are saved as their real values, since they could be taken for pixels."]
    written = Extraction(
        model=graph.path,
        inputs=graph.path.with_name("inputs.npz"),
        expected=graph.path.with_name("expected.npz"),
        device_output=None if small.on_device is None else graph.path.with_name("device.npz"),
        tensor=excerpt.output.name,
        starts=tuple(tensor.name for tensor in excerpt.inputs),
        notes=tuple(notes),
    )
    _save_arrays(written.inputs, inputs)
    _save_arrays(written.expected, {graph.outputs[0].name: small.expected})
    if written.device_output is not None and small.on_device is not None:
        _save_arrays(written.device_output, {graph.outputs[0].name: small.on_device})
    lines = _readme(written, excerpt, small, inputs)
    graph.path.with_name("README.txt").write_text("".join(f"{printable(line)}\n" for line in lines), encoding="utf-8")
    return written


def _save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz. `np.savez` would take some names for its own arguments, and cannot name bfloat16 or float8."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(
                    member, array if np.issubdtype(array.dtype, np.number) or array.dtype == bool else np.float32(array)
                )


def _passes_for_pixels(graph: Graph, inputs: Mapping[str, Array]) -> bool:
    """Whether `--inputs` would refuse these codes, as it does where they could as well be an image's pixels."""
    try:
        open_inputs(graph, inputs)
    except FileError:
        return any(tensor.holds_codes for tensor in graph.inputs)
    return False


def _readme(written: Extraction, excerpt: Excerpt, small: Small, inputs: Mapping[str, Array]) -> Iterator[str]:
    ops = [layer.op for layer in small.graph.layers if layer.kind not in CASTS]
    yield f"This part of a larger model computes {written.tensor!r} from {listed([*map(repr, written.starts)], None)}."
    yield from written.notes
    yield ""
    yield f"{written.model.name}: the model, with {listed(ops, _MOST_LISTED_OPS) or 'only a quantizer'}."
    yield f"{written.inputs.name}: its inputs."
    for (name, array), source in zip(inputs.items(), excerpt.inputs, strict=True):
        yield _describe_array(name, array, source)
    yield f"{written.expected.name}: its output in {small.runtime}."
    yield _describe_array(small.graph.outputs[0].name, small.expected, excerpt.output)
    if len(small.graph.outputs) > 1:
        yield "    The other outputs stand for readers in the larger model, which change what onnxruntime fuses."
    if written.device_output is not None:
        yield f"{written.device_output.name}: the device's output in the whole model, in the same form."
    yield ""
    yield "To compare a device with the CPU on it:"
    yield f"    qinspect check {written.model.name} --inputs {written.inputs.name} --device NAME"


def _describe_array(name: str, array: Array, source: Tensor) -> str:
    """A line with the array's type and sizes, and the parameters of the whole model's tensor that it stands for."""
    line = f"    {name}: {array.dtype.name} {list(array.shape)}"
    quantizer = source.quantizer
    if isinstance(quantizer, Affine) and quantizer.granularity == "tensor":
        scale = np.float32(quantizer.scale.item())
        line += f", for {quantizer.type_name} codes with scale {scale!s} and zero point {quantizer.zero_point.item():g}"
    elif isinstance(quantizer, FakeRange):
        line += f", for {quantizer.levels} levels"
    return line
