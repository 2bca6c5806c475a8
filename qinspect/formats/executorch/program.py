"""A .pte file's FlatBuffer, and the data that follows it. Fields are numbered as in ExecuTorch's program.fbs."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qinspect.errors import FileError
from qinspect.files import mapped
from qinspect.formats.flatbuffer import Buffer, Damaged, Table, item
from qinspect.formats.limits import Allowance
from qinspect.model.sizes import is_possible
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import packed_size, unpack_values

_IDENTIFIER = b"ET12"
_HEADER = struct.Struct("<8x4s12xQ")
"""The extended header's mark, and where the segments start."""
_SCALAR_TYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64", 11: "bool",
    15: "bfloat16", 23: "float8_e5m2", 24: "float8_e4m3fn", 27: "uint16", 28: "uint32", 29: "uint64",
}  # fmt: skip
_NUMBER_CODES = {2: "<q", 3: "<?", 4: "<d"}
"""By their place in the union KernelTypes: Int, Bool and Double."""
_TENSOR = 5
_TENSOR_LISTS = (10, 11)
_KERNEL_CALL = 1
_DELEGATE_CALL = 2
_MOVE_CALL = 3


class Span(NamedTuple):
    """A run of the file's bytes."""

    start: int
    size: int

    def part(self, offset: int, size: int) -> Span:
        if size < 0 or offset + size > self.size:
            raise Damaged("some data runs past the end of its place")
        return Span(self.start + offset, size)


@dataclass(frozen=True)
class Stored:
    """A tensor as the program describes it. Open sizes are given as their upper bounds."""

    name: str
    storage: str
    sizes: tuple[int, ...]
    load: Callable[[], Array] | None
    is_external: bool
    """Its values are in a .ptd file."""


class Call(NamedTuple):
    name: str
    """The operator without its overload, or the delegate."""
    arguments: tuple[int, ...]
    """Indices of the method's values."""
    payload: Span | None = None
    """What a delegate was compiled to."""


class Program:
    def __init__(self, path: Path) -> None:
        self.data = mapped(path)
        if self.data[4:8] != _IDENTIFIER:
            raise FileError(path, "not an ExecuTorch program: it lacks the ET12 mark")
        self.buffer = Buffer.of(self.data)
        self.allowance = Allowance(path, len(self.data))
        root = self.buffer.root()
        mark, base = _HEADER.unpack_from(self.data)
        whole = Span(0, len(self.data))
        base = base if mark.startswith(b"eh") else 0
        self.segments = [whole.part(base + each.scalar(0, "<Q"), each.scalar(1, "<Q")) for each in root.tables(4)]
        self.inline_payloads = [Span(*each.place(0)) for each in root.tables(3)]
        self.named = {each.text(0): item(self.segments, each.scalar(1, "<I"), "segment") for each in root.tables(7)}
        self.constants = self._constants(root)
        self.methods = [Method(self, each) for each in root.tables(1)]

    def _constants(self, root: Table) -> list[Span]:
        """Where each constant starts. Older programs keep them inside the FlatBuffer."""
        table = root.table(5)
        offsets = [] if table is None else table.array(1, np.uint64).tolist()
        if table is None or len(offsets) < 2:  # the first stands for no constant
            return [Span(*each.place(0)) for each in root.tables(2)]
        segment = item(self.segments, table.scalar(0, "<I"), "segment")
        return [segment.part(offset, segment.size - offset) for offset in offsets]

    def loader(self, span: Span, storage: str, sizes: tuple[int, ...]) -> Callable[[], Array]:
        """A reader of the array at the start of the span. Raises Damaged at once if it does not fit there."""
        start, size = span.part(0, packed_size(storage, prod(sizes)))
        raw = np.frombuffer(self.data, np.uint8, size, start)
        return lambda: unpack_values(raw, storage, prod(sizes)).reshape(sizes)


class Method:
    """One entry point, such as `forward`."""

    def __init__(self, program: Program, table: Table) -> None:
        self._program = program
        self._table = table
        self._values = table.tables(2)
        self.name = table.text(0)
        self.inputs = self.tensors_among(table.integers(3))
        self.outputs = self.tensors_among(table.integers(4))

    def calls(self) -> list[Call]:
        """The instructions that compute something, in the order in which they are stored."""
        operators = [each.text(0) for each in self._table.tables(6)]
        delegates = self._table.tables(7)
        calls = []
        for instruction in (each for chain in self._table.tables(5) for each in chain.tables(2)):
            kind = instruction.scalar(0, "<B")
            call = instruction.required(1)
            if kind == _KERNEL_CALL:
                calls.append(Call(item(operators, call.scalar(0, "<i"), "operator"), call.integers(1)))
            elif kind == _DELEGATE_CALL:
                delegate = item(delegates, call.scalar(0, "<i"), "delegate")
                calls.append(Call(delegate.text(0), call.integers(1), self._payload(delegate.required(1))))
            elif kind == _MOVE_CALL:
                calls.append(Call("move", (call.scalar(0, "<i"), call.scalar(1, "<i"))))
        return calls

    def _payload(self, reference: Table) -> Span:
        places = self._program.segments if reference.scalar(0, "<b") else self._program.inline_payloads
        return item(places, reference.scalar(1, "<I"), "delegate's data")

    def _value(self, index: int) -> tuple[int, Table]:
        value = item(self._values, index, "value")
        return value.scalar(0, "<B"), value.required(1)

    def tensors_among(self, indices: tuple[int, ...]) -> list[int]:
        """The values that are tensors, with the members of lists in their lists' place."""
        found: list[int] = []
        for index in indices:
            kind, value = self._value(index)
            found += value.integers(0) if kind in _TENSOR_LISTS else [index]
        return [index for index in found if index >= 0 and self._value(index)[0] == _TENSOR]

    def number(self, index: int) -> Any:
        """A scalar argument, or None if the value is something else."""
        kind, value = self._value(index)
        return value.scalar(0, _NUMBER_CODES[kind]) if kind in _NUMBER_CODES else None

    def stored(self, index: int) -> Stored:
        kind, table = self._value(index)
        if kind != _TENSOR:
            raise Damaged(f"value {index} should be a tensor")
        storage = _SCALAR_TYPES.get(table.scalar(0, "<b"), "")
        sizes = possible(table.integers(2))
        extra = table.table(9)
        is_external = extra is not None and extra.scalar(2, "<b") == 1
        is_mutable = table.table(6) is not None
        number = table.scalar(5, "<I")
        load = None
        if number and storage and not is_external and not is_mutable:
            span = item(self._program.constants, number, "constant")
            load = self._loader(span, storage, sizes, table.array(3, np.uint8).tolist())
        return Stored(extra.text(1) if extra else "", storage, sizes, load, is_external and not is_mutable)

    def _loader(self, span: Span, storage: str, sizes: tuple[int, ...], order: list[int]) -> Callable[[], Array]:
        """A function that reads a constant. `order` lists the axes as they lie in memory, the outermost first."""
        if sorted(order) != list(range(len(sizes))):
            raise Damaged("a constant's order of dimensions does not fit its shape")
        load = self._program.loader(span, storage, tuple(sizes[axis] for axis in order))
        return lambda: load().transpose(np.argsort(order))


def possible(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The sizes, if a tensor can have them. Raises Damaged."""
    if not is_possible(sizes):
        raise Damaged("a tensor has an impossible shape")
    return sizes
