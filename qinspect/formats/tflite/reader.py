"""Reads a TFLite file into a Graph. A tensor's key is `subgraph:index`."""

from __future__ import annotations

import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qinspect.errors import FileError
from qinspect.files import mapped
from qinspect.formats.flatbuffer import Buffer, Damaged, Table, item, refusing_damage
from qinspect.formats.interface import interface_values
from qinspect.formats.limits import Allowance, check_constants
from qinspect.formats.tflite import schema
from qinspect.formats.tflite.operators import BIAS_OPERANDS, describe
from qinspect.formats.tflite.options import settings
from qinspect.formats.tflite.schema import (
    BufferField,
    CodeField,
    ModelField,
    OperatorField,
    SignatureField,
    SubgraphField,
    TensorMapField,
)
from qinspect.formats.tflite.tensors import Entry
from qinspect.formats.unread import NotRead, Unread, compiled_error, looks_quantized
from qinspect.model.graph import Graph, Layer, Role, Tensor, unique_name
from qinspect.model.metadata import Metadata
from qinspect_kernels.number_types import Array

_CONVERTER_SUFFIX = re.compile(r"_(u?int8|int16|quantized)$")
_COMPILED = {
    "CUSTOM edgetpu-custom-op": "an Edge TPU",
    "CUSTOM ethos-u": "an Ethos-U",
    "CUSTOM DISPATCH_OP": "an NPU",
    "CUSTOM NeutronGraph": "NXP's Neutron",
    "CUSTOM vsi-npu": "a VeriSilicon NPU",
}
"""The operators that compilers put in place of the layers, and what each is compiled for."""


class _Operator(NamedTuple):
    op: str
    inputs: tuple[int, ...]
    """-1 stands for an optional operand that is left out."""
    outputs: tuple[int, ...]
    options: Table | None


@dataclass
class _Model:
    """What the subgraphs share, and what they add up to."""

    buffers: list[Array]
    ops: list[str]
    signatures: list[Table]
    allowance: Allowance
    tensors: list[Tensor] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    operators: list[Layer] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    unread: Unread = field(default_factory=Unread)


def read(path: Path) -> Graph:
    data = mapped(path)
    if data[4:8] != schema.IDENTIFIER:
        raise FileError(path, "not a TFLite model: it lacks the TFL3 mark")
    with refusing_damage(path):
        root = Buffer.of(data).root()
        model = _Model(
            [_buffer(table, data) for table in root.tables(ModelField.BUFFERS)],
            [_op_name(table) for table in root.tables(ModelField.OPERATOR_CODES)],
            root.tables(ModelField.SIGNATURES),
            Allowance(path, len(data)),
        )
        ends = [_add_subgraph(model, number, table) for number, table in enumerate(root.tables(ModelField.SUBGRAPHS))]
        if not ends:
            raise Damaged("it has no graph")
    for layer in model.layers:
        if layer.op in _COMPILED:
            raise compiled_error(path, _COMPILED[layer.op], layer.op.removeprefix("CUSTOM "))
    graph = Graph(path, "tflite", "litert", tuple(model.tensors), tuple(model.layers), *ends[0])
    check_constants(graph)
    metadata = Metadata(values=interface_values(graph.inputs, graph.outputs))
    return replace(graph, unread=model.unread.sentences(graph), metadata=metadata, operators=tuple(model.operators))


def location(key: str) -> tuple[int, int]:
    """The subgraph and the index in it."""
    subgraph, index = key.split(":")
    return int(subgraph), int(index)


def _buffer(table: Table, data: mmap.mmap | bytes) -> Array:
    offset = table.scalar(BufferField.OFFSET, "<Q")
    size = table.scalar(BufferField.SIZE, "<Q")
    if offset <= 1:
        return table.array(BufferField.DATA, np.uint8)
    if offset + size > len(data):
        raise Damaged(f"its weights end at byte {offset + size:,}, and the file has {len(data):,}")
    return np.frombuffer(data, np.uint8, size, offset)


def _op_name(table: Table) -> str:
    code = max(table.scalar(CodeField.OLD_BUILTIN, "<b"), table.scalar(CodeField.BUILTIN, "<i"))
    name = schema.OPERATORS[code] if 0 <= code < len(schema.OPERATORS) else f"BUILTIN_{code}"
    return f"CUSTOM {table.text(CodeField.CUSTOM)}" if name == "CUSTOM" else name


def _add_subgraph(model: _Model, number: int, table: Table) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Add its tensors and layers to the model, and return its inputs and outputs."""
    entries = [
        Entry.read(each, index, model.buffers, model.allowance)
        for index, each in enumerate(table.tables(SubgraphField.TENSORS))
    ]
    inputs, outputs = (_indices(table, end, len(entries)) for end in (SubgraphField.INPUTS, SubgraphField.OUTPUTS))
    operators = [_operator(model, each, len(entries)) for each in table.tables(SubgraphField.OPERATORS)]
    _check_order(entries, inputs, operators)
    aliases = _aliases(model, number, entries, operators)
    biases = _biases(operators)
    scope = (table.text(SubgraphField.NAME) or f"subgraph {number}") if number else ""
    fed = set(inputs)
    returned = set(outputs)
    tensors = []
    for index, entry in enumerate(entries):
        name = unique_name(f"{entry.name}#{index}" if entry.name in model.names else entry.name, model.names)
        try:
            quantizer = entry.quantizer(entries)
        except NotRead as reason:
            quantizer = None
            model.unread.add(name, reason)
        role: Role = "activation" if entry.load is None else "bias" if index in biases else "weight"
        others = tuple(dict.fromkeys(alias for alias in aliases[index] if alias and alias != name))
        tensors.append(
            Tensor(
                f"{number}:{index}", name, entry.shape(index in fed), entry.type_name, quantizer, role,
                None if index in fed else entry.load, quantizer is not None, others, scope,
            )
        )  # fmt: skip
    seen = list(tensors)  # what consumers read: the quantized tensor itself, in place of its dequantized copy
    layers = []
    for operator in operators:
        layer = _layer(operator, tensors, seen)
        model.operators.append(_as_stored(layer, operator, tensors))
        source = layer.input(0)
        only_unpacks = layer.kind == "identity" or (operator.op == "DENSIFY" and source and source.is_constant)
        if only_unpacks and source is not None and len(operator.outputs) == 1:
            seen[operator.outputs[0]] = source
            if operator.outputs[0] not in returned:
                continue
        if operator.op == "FAKE_QUANT":
            model.unread.add(layer.name, "FAKE_QUANT is an operator for training")
        elif operator.op.startswith("CUSTOM ") and looks_quantized(operator.op.removeprefix("CUSTOM ")):
            model.unread.add(layer.name, f"qinspect does not know {operator.op}")
        layers.append(layer)
    in_order = [tensors[index] for index in inputs]
    in_order += [tensor for layer in layers for tensor in (*layer.inputs, *layer.outputs) if tensor is not None]
    in_order += [tensor for index, tensor in enumerate(tensors) if tensor.quantizer is not None or index in returned]
    model.tensors += dict.fromkeys(in_order)
    model.layers += layers
    return tuple(tensors[index] for index in inputs), tuple(tensors[index] for index in outputs)


def _indices(table: Table, field: int, count: int, lowest: int = 0) -> tuple[int, ...]:
    indices = table.integers(field)
    if indices and (min(indices) < lowest or max(indices) >= count):
        raise Damaged(f"it refers to a tensor outside the {count} that its graph has")
    return indices


def _operator(model: _Model, table: Table, count: int) -> _Operator:
    op = item(model.ops, table.scalar(OperatorField.CODE, "<I"), "operator code")
    inputs = _indices(table, OperatorField.INPUTS, count, -1)
    outputs = _indices(table, OperatorField.OUTPUTS, count, -1)
    return _Operator(op, inputs, tuple(i for i in outputs if i >= 0), table.table(OperatorField.OPTIONS))


def _check_order(entries: Sequence[Entry], inputs: Sequence[int], operators: Sequence[_Operator]) -> None:
    """Refuse a graph in which a tensor is computed after it was used, so that no walk over it can loop."""
    used = set(inputs)
    for operator in operators:
        used.update(operator.inputs)
        for index in operator.outputs:
            if index in used or entries[index].load is not None:
                raise Damaged(f"{operator.op} writes to {entries[index].name!r}, which is already in use")
            used.add(index)


def _layer(operator: _Operator, tensors: Sequence[Tensor], seen: Sequence[Tensor]) -> Layer:
    outputs = tuple(tensors[index] for index in operator.outputs)
    inputs = tuple(seen[index] if index >= 0 else None for index in operator.inputs)
    stored = [tensors[index] for index in operator.inputs if index >= 0]
    on_codes = any(tensor.holds_codes for tensor in stored) and not any("float" in tensor.storage for tensor in stored)
    integer = on_codes and bool(outputs) and outputs[0].holds_codes
    bare = Layer(
        outputs[0].name if outputs else operator.op,
        operator.op,
        "other",
        inputs,
        outputs,
        integer,
        fusable=False,
        dynamic=not integer and any(tensor.holds_codes and tensor.is_constant for tensor in stored),
    )
    return describe(bare, operator.options) if outputs else bare


def _as_stored(layer: Layer, operator: _Operator, tensors: Sequence[Tensor]) -> Layer:
    inputs = tuple(tensors[index] if index >= 0 else None for index in operator.inputs)
    options = settings(layer.op, operator.options)  # read now, while damage can still be reported
    return Layer(layer.name, layer.op, "other", inputs, layer.outputs, settings=options.copy)


def _biases(operators: Sequence[_Operator]) -> set[int]:
    biases: set[int] = set()
    for op, inputs, outputs, _ in reversed(operators):
        biases.update(inputs[position] for position in BIAS_OPERANDS.get(op, ()) if position < len(inputs))
        if op == "DEQUANTIZE" and biases.intersection(outputs):
            biases.update(inputs)
    return biases


def _aliases(model: _Model, number: int, entries: list[Entry], operators: list[_Operator]) -> dict[int, list[str]]:
    """Each tensor's other names, by index.

    The converter gives the float model's name to only one side of a QUANTIZE or DEQUANTIZE, or adds a suffix.
    """
    aliases = {index: [_CONVERTER_SUFFIX.sub("", entry.name)] for index, entry in enumerate(entries)}
    for signature in model.signatures:
        if signature.scalar(SignatureField.SUBGRAPH, "<I") == number:
            for each in (*signature.tables(SignatureField.INPUTS), *signature.tables(SignatureField.OUTPUTS)):
                aliases.get(each.scalar(TensorMapField.TENSOR, "<I"), []).append(each.text(TensorMapField.NAME))
    for op, inputs, outputs, _ in operators:
        if op in ("QUANTIZE", "DEQUANTIZE") and len(inputs) == len(outputs) == 1 and inputs[0] >= 0:
            aliases[inputs[0]].append(entries[outputs[0]].name)
            aliases[outputs[0]].append(entries[inputs[0]].name)
    return aliases
