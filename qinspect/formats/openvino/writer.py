"""Writes a copy of an IR with some quantizers changed, without OpenVINO.

An edited layer keeps its id, name and output port, and reads new constants of its own. So constants that were shared
stay as they are for their other readers, and tensors keep their names and keys.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from shutil import copyfile
from xml.etree.ElementTree import Element

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.encoding import checked_grid, encode
from qinspect.formats.openvino.copy import IrCopy, Link, changed, output_port
from qinspect.formats.openvino.document import BODY_TAGS, Node
from qinspect.formats.openvino.element_types import ELEMENT_TYPES, ElementType
from qinspect.formats.openvino.reader import IrSource
from qinspect.formats.openvino.saving import ALIGNMENT, add_constant, check_name, remove_unread, write_xml
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, FakeRange, Fixed
from qinspect.model.sizes import shape_of
from qinspect_kernels import formulas
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import unpacked_type

_MAX_FLOAT16_LEVELS = 65505
"""OpenVINO refuses to compile a FakeQuantize whose levels - 1 overflows its float type."""

NewConstants = list[tuple[Element, bytes]]
"""Each new Const's <data>, which still lacks an offset, and its bytes."""


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    """Write the .xml to `path`, and the .bin beside it."""
    source: IrSource = graph.source
    check_name(path)
    drafts = {body: IrCopy(body, nodes) for body, nodes in source.bodies.items()}
    draft_of = {node: draft for draft in drafts.values() for node in draft.nodes}
    constants: NewConstants = []
    for edit in edits:
        tensor = graph.quantized[edit.tensor]
        node, _ = source.ports[tensor.key]
        _Rewrite(graph, draft_of[node], node, tensor, constants).apply(edit)
    freed = {node for draft in drafts.values() for node in remove_unread(draft) if node.type == "Const"}
    kept = [node for node in draft_of if node.type == "Const" and node not in freed]
    _write_weights(graph, path.with_suffix(".bin"), constants, _holes(freed, kept))
    write_xml(_assemble(source.net, drafts), path)


class _Rewrite:
    """Replaces the layer that gives one quantized tensor's real values."""

    def __init__(self, graph: Graph, draft: IrCopy, node: Node, tensor: Tensor, constants: NewConstants) -> None:
        self.graph = graph
        self.draft = draft
        self.node = node
        self.tensor = tensor
        self.constants = constants
        self.port = node.output_ports[0]
        self.float_type = ELEMENT_TYPES.get(self.port.get("precision", ""), ELEMENT_TYPES["f32"])

    @property
    def stored_name(self) -> str:
        """The name of the layer that holds the constant's values, which is its first alias."""
        return self.tensor.aliases[0]

    def apply(self, edit: Edit) -> None:
        quantizer = edit.quantizer
        if quantizer is None:
            # OpenVINO drops a Convert to the same type. Until then it holds on to an output's name.
            self.replace("Convert", {"destination_type": self.float_type.name}, [self.values(edit)])
        elif isinstance(quantizer, FakeRange):
            self.fake_quantize(self.values(edit), quantizer)
        elif self.tensor.holds_codes:
            self.compress(edit, quantizer)
        else:
            self.fake_convert(self.values(edit), quantizer)

    def values(self, edit: Edit) -> Link:
        """What the new layer reads."""
        reals = edit.reals
        if reals is None and self.tensor.is_constant and not _stores_reals(self.tensor, edit.quantizer):
            reals = self.tensor.reals()
        if reals is not None:
            return self.const(self.stored_name, _on_input_range(self.like_tensor(reals), edit.quantizer))
        source, port = self.node.inputs[0]
        if edit.clamp is None:
            return source.id, port
        low, high = np.nan_to_num(np.array(edit.clamp, np.float32)).tolist()
        limits = {"min": str(low), "max": str(high)}
        output = changed(self.port, self.port.findall("dim"), id="1", names="")
        return self.draft.add("Clamp", f"{self.node.name}/clamp", limits, [(source.id, port)], output)

    def like_tensor(self, reals: Array) -> Array:
        return reals.reshape(self.tensor.static_shape or ())

    def fake_quantize(self, x: Link, quantizer: FakeRange) -> None:
        bounds = (
            *self.span(quantizer.input_low, quantizer.input_high),
            *self.span(quantizer.output_low, quantizer.output_high),
        )
        names = (f"{self.node.name}/{name}" for name in quantizer.parameters)
        levels = min(quantizer.levels, _MAX_FLOAT16_LEVELS) if self.float_type.name == "f16" else quantizer.levels
        data = {"levels": str(levels), "auto_broadcast": "numpy"}
        self.replace("FakeQuantize", data, [x, *map(self.const, names, bounds)])

    def span(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The bounds in the model's float type, kept apart where rounding would merge them."""
        new_low = self.narrowed(low)
        new_high = self.narrowed(high)
        merged = (new_low == new_high) & (low < high)
        if not merged.any():
            return new_low, new_high
        with np.errstate(over="ignore"):
            return new_low, np.where(merged, np.nextafter(new_high, np.full_like(new_high, np.inf)), new_high)

    def narrowed(self, values: Array) -> Array:
        """The values in the model's float type, where those too large for it saturate."""
        values = np.asarray(values)
        dtype = unpacked_type(self.float_type.storage)
        with np.errstate(over="ignore"):
            narrow = values.astype(dtype)
        overflowed = np.isinf(narrow) & np.isfinite(values)
        return np.where(overflowed, np.nextafter(narrow, np.zeros_like(narrow)), narrow)

    def fake_convert(self, x: Link, quantizer: Affine) -> None:
        if quantizer.dtype.name not in ("float8_e4m3fn", "float8_e5m2"):
            raise self.unwritable("FakeConvert", quantizer.type_name)
        scale, zero_point = self.parameters(quantizer)
        inputs = [
            x,
            self.const(f"{self.node.name}/scale", 1 / scale),
            self.const(f"{self.node.name}/shift", -zero_point),
        ]
        self.replace("FakeConvert", {"destination_type": ELEMENT_TYPES[quantizer.dtype.name].name}, inputs)

    def compress(self, edit: Edit, quantizer: Affine) -> None:
        # The layout of u3 and u6 depends on the version of OpenVINO that wrote the file.
        element = self.graph.source.weights.element_types.get(quantizer.dtype.stored_name)
        name = self.stored_name
        has_codebook = element is None and bool(quantizer.dtype.table)
        if has_codebook:
            element = ELEMENT_TYPES["u4" if quantizer.dtype.bits <= 4 else "u8"]
        if element is None or not (element.holds_codes or element.name == "i32"):
            raise self.unwritable("a compressed weight", quantizer.type_name)
        scale, zero_point = self.parameters(quantizer)
        stored_scale = self.narrowed(scale)
        smallest = np.nextafter(np.zeros_like(stored_scale), np.sign(scale).astype(stored_scale.dtype))
        stored_scale = np.where(stored_scale == 0, smallest, stored_scale)
        reals = self.tensor.reals() if edit.reals is None else self.like_tensor(edit.reals)
        as_stored = Affine(quantizer.dtype, stored_scale.astype(np.float32), zero_point, rounding=quantizer.rounding)
        codes = encode(self.graph, self.tensor, as_stored, reals)
        value = self.looked_up(codes, quantizer, element) if has_codebook else self.converted(name, codes, element)
        if zero_point.any():
            dtype = quantizer.dtype
            zero_name = f"{name}/zero_point"
            nearest = formulas.integer_code(zero_point, 1, 0, dtype.qmin, dtype.qmax)
            in_codes = dtype.is_integer and np.array_equal(zero_point, nearest)
            zero = self.converted(zero_name, zero_point, element) if in_codes else self.const(zero_name, zero_point)
            value = self.add("Subtract", f"{name}/subtract", {"auto_broadcast": "numpy"}, [value, zero], codes.shape)
        self.replace("Multiply", {"auto_broadcast": "numpy"}, [value, self.const(f"{name}/scale", stored_scale)])

    def parameters(self, quantizer: Affine) -> tuple[Array, Array]:
        """Scale and zero point in shapes that broadcast, which is all that an IR can express."""
        if quantizer.block_size:
            raise self.unwritable("a quantizer", "blocked along an axis")
        grid = checked_grid(self.graph, self.tensor, quantizer)
        return grid.scale.astype(np.float32), grid.zero_point.astype(np.float32)

    def looked_up(self, codes: Array, quantizer: Affine, element: ElementType) -> Link:
        """The layers in which NNCF picks a codebook's values."""
        name = self.stored_name
        book = np.array(quantizer.dtype.table, np.float32)
        indices = self.const(f"{name}/indices", np.searchsorted(book, codes), element)
        if element.name != "u8":
            port = output_port("1", ELEMENT_TYPES["u8"], codes.shape)
            indices = self.draft.add("Convert", f"{name}/convert", {"destination_type": "u8"}, [indices], port)
        axis = self.const(f"{name}/axis", np.array(0), ELEMENT_TYPES["i32"])
        return self.add("Gather", f"{name}/gather", {}, [self.const(name, book), indices, axis], codes.shape)

    def converted(self, name: str, codes: Array, element: ElementType) -> Link:
        data = {"destination_type": self.float_type.name}
        return self.add("Convert", f"{name}/convert", data, [self.const(name, codes, element)], codes.shape)

    def const(self, name: str, values: Array, element: ElementType | None = None) -> Link:
        stored = element.pack(values) if element else self.float_type.pack(self.narrowed(values))
        link, data = add_constant(self.draft, name, element or self.float_type, np.shape(values), len(stored))
        self.constants.append((data, stored))
        return link

    def add(self, op: str, name: str, data: dict[str, str], inputs: Sequence[Link], shape: Sequence[int]) -> Link:
        return self.draft.add(op, name, data, inputs, output_port(str(len(inputs)), self.float_type, shape))

    def replace(self, op: str, data: dict[str, str], inputs: Sequence[Link]) -> None:
        self.draft.add(op, self.node.name, data, inputs, self.port, self.node.id)

    def unwritable(self, holder: str, wish: str) -> FileError:
        return FileError(self.graph.path, f"{self.tensor.name}: {holder} in an IR cannot be {wish}")


def _stores_reals(tensor: Tensor, successor: Fixed | None) -> bool:
    """Whether the stored values suit the new quantizer. POT stores levels, with the real range in the output bounds."""
    return not tensor.holds_codes and (not tensor.rescales or (successor is not None and successor.rescales))


def _on_input_range(reals: Array, quantizer: Fixed | None) -> Array:
    """The values to store, so that a FakeQuantize with two different ranges gives these."""
    if not isinstance(quantizer, FakeRange) or not quantizer.rescales:
        return reals
    input_low, input_high, output_low, output_high = quantizer.parameters.values()
    inverse = FakeRange(output_low, output_high, input_low, input_high, quantizer.levels)
    return np.where(input_low == input_high, reals, formulas.outputs_of(reals, inverse.grid(shape_of(*reals.shape))))


def _holes(freed: Iterable[Node], kept: Iterable[Node]) -> dict[int, list[int]]:
    """By size, the offsets of the freed constants whose bytes no other constant shares."""

    def extents(nodes: Iterable[Node]) -> set[tuple[int, int]]:
        return {(int(node.data["offset"]), int(node.data["size"])) for node in nodes}

    holes = defaultdict(list)
    live = extents(kept)
    ordered = sorted(live | extents(freed))
    reached = 0
    for (offset, size), following in zip(ordered, [*ordered[1:], None], strict=False):
        if (offset, size) not in live and reached <= offset and (following is None or offset + size <= following[0]):
            holes[size].append(offset)
        reached = max(reached, offset + size)
    return holes


def _write_weights(graph: Graph, path: Path, constants: NewConstants, holes: dict[int, list[int]]) -> None:
    """Copy the .bin. A new constant takes the place of a freed one of its size, or goes at the end."""
    copyfile(graph.source.weights.path, path)
    offsets: dict[bytes, int] = {}
    with path.open("r+b") as file:
        for data, stored in constants:
            if stored not in offsets:
                free = holes.get(len(stored))
                end = file.seek(0, 2)
                offsets[stored] = file.seek(free.pop() if free else end + -end % ALIGNMENT)
                file.write(stored)
            data.set("offset", str(offsets[stored]))


def _assemble(body: Element, drafts: dict[Element, IrCopy]) -> Element:
    draft = drafts[body]
    for node in draft.nodes:
        if node.type in BODY_TAGS:
            children = [_assemble(child, drafts) if child in drafts else child for child in node.element]
            draft.layers[node.id] = changed(node.element, children)
    return draft.element()
