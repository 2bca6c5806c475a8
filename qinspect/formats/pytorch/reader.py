"""Reads an exported program into a Graph."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.interface import interface_values
from qinspect.formats.limits import Allowance, check_constants
from qinspect.formats.pytorch.archive import Archive
from qinspect.formats.pytorch.builder import Builder
from qinspect.formats.pytorch.operators import meaning, overwritten
from qinspect.formats.pytorch.program import Node, Program
from qinspect.formats.pytorch.qdq import read_rounding
from qinspect.formats.pytorch.quantizing import rounding_of
from qinspect.formats.unread import NotRead, Unread, compiled_error, looks_quantized
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.metadata import Metadata

_DAMAGE = (ArithmeticError, ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What reading raises when a field is absent or makes no sense."""


@np.errstate(all="ignore")
def read(path: Path) -> Graph:
    archive = Archive(path)
    try:
        program = Program(archive)
        Allowance(path, path.stat().st_size).take(_most_stored_values(program))
        builder = Builder(program)
        inputs = tuple(builder.activation(name, name) for name in program.inputs)
        builder.by_value |= zip(program.inputs, inputs, strict=True)
        unread = _read_nodes(builder)
        outputs = tuple(_output(builder, name, value) for name, value in program.outputs.items())
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(path, f"the program is damaged: {cause}") from error
    metadata = Metadata(values=interface_values(inputs, outputs))
    tensors = tuple(builder.tensors)
    layers = tuple(builder.layers)
    graph = Graph(
        path, "pytorch", "pytorch", tensors, layers, inputs, outputs, source=builder.source, metadata=metadata
    )
    check_constants(graph)
    return replace(graph, unread=unread.sentences(graph))


def _most_stored_values(program: Program) -> int:
    """The size of the largest stored tensor. With a stride of 0, a few bytes can stand for any number of values."""
    return max((stored.load().size for stored in program.stored.values()), default=0)


def _read_nodes(builder: Builder) -> Unread:
    """Add each node's tensors and layers. Returns those that were not read."""
    unread = Unread()
    builder.overwritten = overwritten(builder.program)
    for node in builder.program.nodes:
        if node.op == "executorch_call_delegate":
            raise compiled_error(builder.program.archive.path, "an ExecuTorch backend", node.op)
        if (rounding := rounding_of(node)) is not None:
            try:
                read_rounding(builder, rounding)
            except NotRead as cause:
                stored = builder.program.stored.get(rounding.source)
                name = stored.name if stored else builder.tensor(rounding.source).name
                unread.add(name, cause)
                _read_plain(builder, node, name)
        elif node.is_added:
            _read_plain(builder, node, builder.tensor(node.reads[0]).name)
        elif node in builder.layer_names:
            if looks_quantized(node.target) or node.op.endswith("pack_mm"):
                unread.add(builder.layer_names[node], "qinspect does not know it", f"{node.op} was not read")
            _read_plain(builder, node, builder.layer_names[node])
        else:  # it computes a size or a quantizer's parameters, or it asserts something
            for value in filter(builder.program.types.__contains__, node.results):
                builder.by_value[value] = builder.activation(value, value)
                reads = tuple(builder.tensor(name) for name in node.reads if name in builder.program.types)
                builder.layers.append(Layer(value, node.op, "other", reads, (builder.by_value[value],)))
    for target in filter(looks_quantized, map(str, builder.program.hidden)):
        unread.add(target, "it is inside a branch or a loop")
    return unread


def _read_plain(builder: Builder, node: Node, name: str) -> None:
    kind, inputs, fields = meaning(builder, node)
    values = [value for value in node.results if value in builder.program.types]
    names = [name if len(values) == 1 else f"{name}[{position}]" for position in range(len(values))]
    outputs = tuple(map(builder.activation, values, names))
    builder.by_value |= zip(values, outputs, strict=True)
    layer = Layer(name, node.op, kind, tuple(inputs), outputs, **fields)
    builder.layers.append(layer)
    builder.source.modules[layer] = node.module


def _output(builder: Builder, name: str, value: str) -> Tensor:
    """An output, as a tensor that has the name which users know, and holds what the program returns."""
    tensor = builder.tensor(value)
    if value in builder.codes:
        return tensor
    result = builder.activation(value, name, key=name)
    builder.layers.append(Layer(name, "output", "identity", (tensor,), (result,)))
    return result
