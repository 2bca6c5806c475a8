"""Constants: the .bin, and the few layers that turn stored values into weights and bounds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.files import mapped
from qinspect.formats.limits import Allowance
from qinspect.formats.openvino.document import Node
from qinspect.formats.openvino.element_types import ELEMENT_TYPES, ElementType
from qinspect.model.codebooks import codebook_type
from qinspect.model.graph import Role
from qinspect.model.quantizers import Affine
from qinspect.model.sizes import is_possible
from qinspect_kernels.number_types import NUMBER_TYPES, Array
from qinspect_kernels.unpack import unpacked_type

_MAX_FOLDED_LAYERS = 32
_ARITHMETIC = {"Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply, "Divide": np.divide}
RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
FOLDABLE = frozenset(("Convert", "Gather", *_ARITHMETIC, *RESHAPES))
_NARROW_INDICES = ("u1", "u2", "u3", "u4", "u6")
_CODEBOOK_SIZE = 256
"""The most values that the kernels take in a table."""


@dataclass(eq=False, slots=True)
class Constant:
    """The value of a Const, or of a layer whose inputs are all constants. Nothing is computed until `load`."""

    node: Node
    shape: tuple[int, ...]
    element: ElementType
    load: Callable[[], Array]
    inputs: Sequence[Constant] = ()
    layer_count: int = 1

    def floats(self) -> Array:
        return self.load().astype(np.float32, copy=False)

    def unconverted(self) -> Constant:
        return self.inputs[0].unconverted() if self.node.type == "Convert" else self


class Weights:
    """The .bin, mapped when the first Const asks for it."""

    def __init__(self, model: Path, element_types: Mapping[str, ElementType]) -> None:
        self.model = model
        self.path = model.with_suffix(".bin")
        self.element_types = element_types

    @cached_property
    def stored(self) -> Array:
        if not self.path.is_file():
            raise FileError(self.model, f"its weights file {self.path.name} is missing; keep the two in one folder")
        return np.frombuffer(mapped(self.path), np.uint8)

    def constant(self, node: Node) -> Constant | None:
        """A Const's value, or None if its type holds no numbers that we know."""
        element = self.element_types.get(node.data["element_type"])
        if element is None:
            return None
        shape = node.integers("shape")
        offset = int(node.data["offset"])
        size = int(node.data["size"])
        count = prod(shape)
        stored = self.stored
        end = offset + element.byte_count(count)
        if shape and not is_possible(shape):
            raise ValueError(f"its shape {list(shape)} is impossible")
        if offset < 0 or offset + size < end:
            raise ValueError(f"{size} bytes at offset {offset} cannot hold {element.name} {list(shape)}")
        if offset + size > stored.size:
            raise FileError(
                self.path,
                f"the file has {stored.size} bytes, but {node.name} ends at byte {offset + size}; "
                "it is cut short, or belongs to another model",
            )
        return Constant(node, shape, element, lambda: element.unpack(stored[offset:end], count).reshape(shape))


def fold(node: Node, inputs: Sequence[Constant]) -> Constant | None:
    """The value of a FOLDABLE layer, unless that would take much more memory or time than its inputs do."""
    first = inputs[0]
    layer_count = 1 + sum(each.layer_count for each in inputs)
    if layer_count > _MAX_FOLDED_LAYERS:
        return None
    if node.type == "Convert":
        element = ELEMENT_TYPES.get(node.data["destination_type"])
        widens_indices = first.element.name in _NARROW_INDICES and element is ELEMENT_TYPES["u8"]
        if element is None or not (element.is_float or widens_indices):
            return None
        cast = unpacked_type(element.storage)
        return Constant(node, first.shape, element, _quietly(lambda: first.load().astype(cast)), inputs, layer_count)
    if node.type == "Gather":
        return _looked_up(node, inputs, layer_count)
    shape = tuple(int(dim.text or "") for dim in node.output_ports[0].findall("dim"))
    if node.type in RESHAPES:
        if not 0 < prod(shape) == prod(first.shape) or not is_possible(shape):
            return None
        return Constant(node, shape, first.element, lambda: first.load().reshape(shape), inputs, layer_count)
    second = inputs[1]
    function = _ARITHMETIC[node.type]
    if not first.element.is_float or node.data.get("auto_broadcast", "numpy").lower() == "pdpd":
        return None
    if shape not in (first.shape, second.shape) or not (_fits(first.shape, shape) and _fits(second.shape, shape)):
        return None
    load = _quietly(lambda: np.asarray(function(first.floats(), second.floats())))
    return Constant(node, shape, first.element, load, inputs, layer_count)


def _looked_up(node: Node, inputs: Sequence[Constant], layer_count: int) -> Constant | None:
    """The values that stored codes pick from a codebook. As in Gather-8, a code past its end gives 0."""
    book, codes = inputs[:2]
    if codes.element.name not in (*_NARROW_INDICES, "u8") or not book.element.is_float or len(book.shape) != 1:
        return None
    if book.shape[0] > min(_CODEBOOK_SIZE, prod(codes.shape)):
        return None
    values = book.floats()
    if not values.size or codebook_type(values).levels < 2:
        return None
    padded = np.pad(values, (0, _CODEBOOK_SIZE - values.size))
    return Constant(node, codes.shape, book.element, lambda: padded[codes.load()], inputs, layer_count)


def _quietly(load: Callable[[], Array]) -> Callable[[], Array]:
    def quiet_load() -> Array:
        with np.errstate(all="ignore"):  # NaN and overflow are for the rules to report
            return load()

    return quiet_load


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def compressed(
    node: Node, inputs: Sequence[Constant], role: Role, allowance: Allowance
) -> tuple[Constant, Affine] | None:
    """The codes and parameters, if this layer ends the chain Const, Convert, optional Subtract, Multiply.

    A Gather from a codebook may take the Convert's place. The codes are then its values, and go by its name.
    """
    if node.type != "Multiply" or len(inputs) != 2:
        return None
    for shifted, scale in (inputs, inputs[::-1]):
        converted, zero_point = shifted.inputs[:2] if shifted.node.type == "Subtract" else (shifted, None)
        codes = converted.unconverted()
        holds_codes = codes.element.holds_codes or (role == "bias" and codes.element.name == "i32")
        has_codebook = codes.node.type == "Gather"
        if (has_codebook or (codes is not converted and holds_codes)) and prod(codes.shape) >= prod(scale.shape):
            allowance.take(prod(scale.shape) + (0 if zero_point is None else prod(zero_point.shape)))
            zero = np.zeros((), np.float32) if zero_point is None else _zero_point(zero_point)
            if has_codebook:
                book, indices = (each.unconverted() for each in codes.inputs[:2])
                dtype = codebook_type(codes.inputs[0].floats())
                return Constant(book.node, codes.shape, indices.element, codes.load), Affine(
                    dtype, scale.floats(), zero
                )
            return codes, Affine(NUMBER_TYPES[codes.element.storage], scale.floats(), zero)
    return None


def _zero_point(constant: Constant) -> Array:
    stored = constant.unconverted()
    return stored.load() if "int" in stored.element.storage else constant.floats()
