"""Weights that plain operators decode: a Cast, an optional zero point, a Mul or Div, and an optional offset."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import MAX_FOLD_DEPTH, Constant, attributes, storage_name
from qinspect.formats.onnx.float_operators import CODE_PASSING
from qinspect.formats.unread import CODE_TYPES, may_be_codes
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_REAL_TYPES = ("float16", "bfloat16", "float32", "float64")
_SUM_TYPES = ("int16", "int32", "int64")
"""The types in which exporters subtract a zero point before they cast to float."""


class Decoding(NamedTuple):
    nodes: list[Node]
    """From the first Cast to the node that gives the real values."""
    quantizer: Affine


class _Chain:
    """Follows a Cast's result for as long as one node reads it."""

    def __init__(self, builder: Builder, cast: Node, shape: tuple[int, ...]) -> None:
        self._builder = builder
        self._shape = shape
        self.nodes = [cast]
        self.storage = storage_name(attributes(cast.proto).get("to", 0))

    def _reader(self, *ops: str) -> Node | None:
        readers = self._builder.consumers[self.nodes[-1].outputs[0]]
        return readers[0] if len(readers) == 1 and readers[0].op in ops and not readers[0].proto.domain else None

    def cast(self) -> None:
        if node := self._reader("Cast"):
            self.nodes.append(node)
            self.storage = storage_name(attributes(node.proto).get("to", 0))

    def operand(self, op: str, inverse: str) -> Array | None:
        """Take the next node if it applies `op` or its inverse with a parameter, and return that parameter."""
        node = self._reader(op, inverse)
        if node is None or len(node.inputs) != 2:
            return None
        is_first = node.inputs[0] == self.nodes[-1].outputs[0]
        parameter = self._builder.constants.get(node.inputs[is_first])
        if parameter is None or not (is_first or node.op == op) or not self._is_parameter(parameter.shape):
            return None
        self.nodes.append(node)
        return parameter.load()

    def addend(self) -> Array:
        """Take the next node if it adds or subtracts a parameter, and return what it adds."""
        values = self.operand("Add", "Sub")
        if values is None:
            return np.zeros(())
        return np.asarray(values.astype(np.float64) * (1 if self.nodes[-1].op == "Add" else -1))

    def _is_parameter(self, shape: tuple[int, ...]) -> bool:
        """Whether it broadcasts against the codes, and has fewer values than they do."""
        pairs = zip(reversed(shape), reversed(self._shape), strict=False)
        fits = len(shape) <= len(self._shape) and all(count in (1, size) for count, size in pairs)
        return prod(shape) == 1 or (fits and prod(shape) < prod(self._shape))


def _stored_codes(builder: Builder, name: str) -> Constant | None:
    """The stored constant whose values this edge holds, rearranged or looked up, if they may be codes."""
    for _ in range(MAX_FOLD_DEPTH):
        maker = builder.producers.get(name)
        if maker is None or maker.op == "Cast" or maker.op not in CODE_PASSING:
            break
        name = maker.input(0)
    stored = builder.constants.stored.get(name)
    if stored is None or stored.storage not in CODE_TYPES:
        return None
    return stored if may_be_codes(stored.storage, prod(stored.shape), stored.load) else None


@np.errstate(all="ignore")
def decoding(builder: Builder, cast: Node) -> Decoding | None:
    """The nodes and the quantizer, if this Cast starts the decoding of stored codes.

    Rows that are looked up as the model runs can have only one scale.
    """
    stored = _stored_codes(builder, cast.input(0))
    if stored is None:
        return None
    codes = builder.constants.get(cast.inputs[0])
    chain = _Chain(builder, cast, codes.shape if codes else ())
    if chain.storage not in (*_REAL_TYPES, *_SUM_TYPES):
        return None
    zero_point = 0 - chain.addend()
    chain.cast()
    scale = chain.operand("Mul", "Div")
    if scale is None or chain.storage not in _REAL_TYPES:
        return None
    if chain.nodes[-1].op == "Div":
        scale = 1 / scale.astype(np.float32)
    scale = np.asarray(scale, np.float32 if scale.itemsize > 2 else scale.dtype)
    offset = chain.addend()
    if offset.any():
        scale, zero_point = _with_offset(scale, zero_point, offset, (codes or stored))
    quantizer = Affine(NUMBER_TYPES[stored.storage], scale, np.asarray(zero_point), is_plain_arithmetic=True)
    return Decoding(chain.nodes, quantizer)


def _with_offset(scale: Array, zero_point: Array, offset: Array, codes: Constant) -> tuple[Array, Array]:
    """The scale and the zero point that give `scale * (code - zero_point) + offset`.

    A channel of one value has scale 0 and one code, so it gets parameters that put that code half a step from zero.
    """
    is_flat = (scale == 0) & (offset != 0)
    zero_point = np.where(scale == 0, zero_point, zero_point - offset / scale.astype(np.float64))
    if not is_flat.any():
        return scale, zero_point
    values = codes.load().astype(np.float32)
    axes = tuple(-axis for axis in range(1, values.ndim + 1) if axis > is_flat.ndim or is_flat.shape[-axis] == 1)
    lowest = values.min(axes, keepdims=True)
    is_flat = is_flat & (lowest == values.max(axes, keepdims=True))
    scale = np.where(is_flat, 2 * np.abs(offset), scale).astype(scale.dtype)
    return scale, np.where(is_flat, lowest - np.sign(offset) / 2, zero_point)


def read_decoding(builder: Builder, found: Decoding) -> None:
    """Have the readers of the decoded values read the quantized tensor itself."""
    result = found.nodes[-1].outputs[0]
    tensor = builder.edges[result] = builder.codes(found.nodes[0].inputs[0], found.quantizer)
    builder.source.dequantized_edges[tensor.name].append(result)
