"""The graph inside an XNNPACK delegate. Fields are numbered as in ExecuTorch's backends/xnnpack/.../schema.fbs."""

from __future__ import annotations

import struct
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from qinspect.formats.executorch.network import IN_A_DATA_FILE, MethodBuilder
from qinspect.formats.executorch.program import Call, Program, Span, possible
from qinspect.formats.executorch.xnnpack_nodes import Operation, meaning, operation_of
from qinspect.formats.flatbuffer import Damaged, Table, item
from qinspect.model.graph import Role, Tensor
from qinspect.model.quantizers import Affine, Dynamic, Quantizer
from qinspect_kernels.number_types import NUMBER_TYPES, Array
from qinspect_kernels.unpack import unpack_bits

DELEGATE = "XnnpackBackend"
_HEADER = struct.Struct("<4x4s2xIIIQ")
"""The mark, then the offset and the size of the FlatBuffer and of the constants."""
_IDENTIFIERS = (b"XN00", b"XN01")
_TYPES = {
    1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int32", 6: "int8", 7: "int32", 8: "int4", 9: "int8",
    10: "int4", 11: "int8", 12: "int32", 13: "float32", 14: "bfloat16",
}  # fmt: skip
_QUANTIZED_VALUE = 2
_PER_CHANNEL = 1
_PER_TENSOR = 2
_PER_TOKEN = 3
_PER_GROUP = 4
_IS_INPUT_OR_OUTPUT = 3
_NO_VALUE = -1
_FOUR_BIT_ZERO = 8
_OPERAND_NAMES = ("input", "weight", "bias")
_ZERO = np.zeros((), np.int8)


class _Value(NamedTuple):
    storage: str
    sizes: tuple[int, ...]
    constant: int
    external_id: int
    flags: int
    scheme: int
    parameters: Table | None


def read_delegate(builder: MethodBuilder, program: Program, call: Call) -> bool:
    """Add the delegate's layers. Returns False, having added nothing, if its format is a newer one."""
    assert call.payload is not None
    graph = data = call.payload
    mark, *places = _HEADER.unpack_from(program.data, call.payload.start)
    if mark == b"XH00":
        graph = call.payload.part(*places[:2])
        data = call.payload.part(*places[2:])
    if program.data[graph.start + 4 : graph.start + 8] not in _IDENTIFIERS:
        return False
    root = program.buffer.root(graph.start)
    operations = [operation_of(node) for node in root.tables(1)]
    if None in operations:
        return False
    _Delegate(builder, program, root, data, call.arguments).read([each for each in operations if each])
    return True


def _values(root: Table) -> dict[int, _Value]:
    values = {}
    for entry in root.tables(2):
        table = entry.required(1)
        scheme = 0
        parameters = None
        if entry.scalar(0, "<B") == _QUANTIZED_VALUE:
            scheme = table.scalar(1, "<B")
            parameters = table.required(2)
            table = table.required(0)
        constant, external_id, flags, number = (table.scalar(field, "<i") for field in range(3, 7))
        storage = _TYPES.get(table.scalar(0, "<h"), "")
        values[number] = _Value(storage, possible(table.integers(2)), constant, external_id, flags, scheme, parameters)
    return values


class _Delegate:
    def __init__(
        self, builder: MethodBuilder, program: Program, root: Table, data: Span, arguments: tuple[int, ...]
    ) -> None:
        self._builder = builder
        self._program = program
        self._data = data
        self._constants = root.tables(8)
        self._values = _values(root)
        self._tensors: dict[int, Tensor] = {}
        self._arguments = {
            number: item(arguments, value.external_id, "argument")
            for number, value in self._values.items()
            if value.flags & _IS_INPUT_OR_OUTPUT
        }
        """By a value's number, the method's value that it is."""

    def read(self, operations: list[Operation]) -> None:
        for operation in operations:
            name = self._builder.layer_name(operation.op)
            inputs = [self._input(number, name, operation, place) for place, number in enumerate(operation.inputs)]
            outputs = [self._output(number, name) for number in operation.outputs]
            kind, fields = meaning(operation, inputs, outputs[0])
            self._builder.layer(name, operation.op, kind, inputs, outputs, **fields)

    def _value(self, number: int) -> _Value:
        if number not in self._values:
            raise Damaged(f"an XNNPACK node uses value {number}, which is not there")
        return self._values[number]

    def _output(self, number: int, name: str) -> Tensor:
        value = self._value(number)
        quantizer = self._quantizer(value, name)
        tensor = self._tensors[number] = self._builder.add(
            name, value.sizes, storage=value.storage, quantizer=quantizer
        )
        if number in self._arguments:
            self._builder.values[self._arguments[number]] = tensor
        return tensor

    def _input(self, number: int, layer: str, operation: Operation, place: int) -> Tensor | None:
        if number == _NO_VALUE or number in self._tensors:
            return self._tensors.get(number)
        value = self._value(number)
        operand = _OPERAND_NAMES[place] if operation.has_weights else f"input_{place}"
        name = f"{layer}.{operand}"
        quantizer = self._quantizer(value, layer)
        if number in self._arguments:
            tensor = self._builder.read_as(self._arguments[number], name, value.sizes, quantizer)
        elif value.constant:
            tensor = self._constant(value, name, layer, quantizer, "bias" if operand == "bias" else "weight")
        else:
            raise Damaged(f"an XNNPACK node reads value {number} before it is computed")
        self._tensors[number] = tensor
        return tensor

    def _constant(self, value: _Value, name: str, layer: str, quantizer: Quantizer | None, role: Role) -> Tensor:
        if isinstance(quantizer, Dynamic) or not value.storage:
            raise Damaged(f"the constant {name} has a type that XNNPACK does not store")
        span = self._span(value.constant, layer)
        if span is None or (value.scheme and quantizer is None):
            return self._builder.add(name, value.sizes, storage=value.storage)
        load = self._loader(span, value)
        return self._builder.add(name, value.sizes, storage=value.storage, quantizer=quantizer, role=role, load=load)

    def _span(self, number: int, layer: str) -> Span | None:
        """Where a constant lies. If that is in another file, the layer is noted as not read."""
        entry = item(self._constants, number, "XNNPACK constant")
        key = entry.text(2)
        if not key:
            return self._data.part(entry.scalar(0, "<Q"), entry.scalar(1, "<Q"))
        if key not in self._program.named:
            self._builder.network.unread.add(layer, IN_A_DATA_FILE)
        return self._program.named.get(key)

    def _loader(self, span: Span, value: _Value) -> Callable[[], Array]:
        """A loader of the constant's values.

        Four-bit codes are stored plus 8, low bits first, and each output's row is padded to whole bytes.
        """
        if value.storage != "int4":
            return self._program.loader(span, value.storage, value.sizes)
        columns = prod(value.sizes[1:])
        packed = self._program.loader(span, "uint8", (*value.sizes[:1], -(-columns // 2)))
        return lambda: (unpack_bits(packed(), 4, columns).view(np.int8) - _FOUR_BIT_ZERO).reshape(value.sizes)

    def _quantizer(self, value: _Value, layer: str) -> Quantizer | None:
        table = value.parameters
        if table is None:
            return None
        if value.storage not in NUMBER_TYPES or value.scheme not in range(_PER_CHANNEL, _PER_GROUP + 1):
            self._builder.network.unread.add(layer, "qinspect does not know the scheme")
            return None
        dtype = NUMBER_TYPES[value.storage]
        if value.scheme == _PER_TOKEN:
            return Dynamic(dtype, "axis")
        if value.scheme == _PER_TENSOR:
            return Affine(dtype, np.array(table.scalar(0, "<f"), np.float32), np.array(table.scalar(1, "<i")))
        scale = self._scales(table, value.scheme, layer)
        if scale is None:
            return None
        fields: dict[str, Any] = {"axis": table.scalar(1, "<i")}
        if value.scheme == _PER_GROUP:
            fields = {"axis": -1, "block_size": max(table.scalar(2, "<i"), 0)}
            rows = prod(value.sizes[:1])
            scale = scale.reshape(rows, -1) if rows and scale.size and scale.size % rows == 0 else scale
        return Affine(dtype, scale, _ZERO, **fields)

    def _scales(self, table: Table, scheme: int, layer: str) -> Array | None:
        """A weight's scales as float32, if the file has them.

        Those of groups are bfloat16. Older programs list the scales in the table itself.
        """
        field, storage = (4, "bfloat16") if scheme == _PER_GROUP else (2, "float32")
        number = table.scalar(field, "<I")
        if not number:
            return table.array(0, np.float32).copy()
        count = table.scalar(field + 1, "<I")
        span = self._span(number, layer)
        if span is None:
            return None
        load = self._program.loader(span, storage, (count,))
        self._program.allowance.take(count)
        return load().astype(np.float32)
