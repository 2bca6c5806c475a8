"""The steps that every writer of an IR takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from xml.etree.ElementTree import Element, indent, tostring

from qinspect.errors import FileError
from qinspect.formats.openvino.copy import IrCopy, Link, changed, output_port
from qinspect.formats.openvino.document import BODY_TAGS, Node
from qinspect.formats.openvino.element_types import ElementType
from qinspect_kernels.number_types import Array

ALIGNMENT = 8
"""Of a new constant in the .bin: the size of the widest element type."""


def check_name(path: Path) -> None:
    if path.suffix.lower() != ".xml":
        raise FileError(path.name, "the name of an OpenVINO IR must end in .xml")


def add_constant(
    draft: IrCopy, name: str, element: ElementType, shape: Sequence[int], size: int
) -> tuple[Link, Element]:
    """A new Const of `size` bytes, and its <data>, which still lacks an offset."""
    data = {"element_type": element.name, "shape": ", ".join(map(str, shape)), "size": str(size)}
    link = draft.add("Const", name, data, [], output_port("0", element, shape))
    return link, draft.layers[link[0]][0]


def remove_unread(draft: IrCopy) -> list[Node]:
    """Remove the original's layers that are left without a reader, and return them."""
    readers = Counter(source for layer_id in draft.layers for source, _ in draft.inputs(layer_id))
    removed = []
    for node in reversed(draft.nodes):
        if node.used_ports and not readers[node.id] and node.type not in ("Parameter", "ReadValue", *BODY_TAGS):
            readers.subtract(source for source, _ in draft.inputs(node.id))
            draft.remove(node.id)
            removed.append(node)
    return removed


def with_weights(net: Element, old: Array, new: Mapping[Element, bytes], path: Path) -> Element:
    """Write a .bin that has each of the net's distinct values once, and return the net with its offsets.

    `old` is the original's .bin, and `new` has the bytes of each added Const, by its <data>.
    """
    offsets: dict[bytes, int] = {}

    def stored_anew(element: Element) -> Element:
        if element.get("type") != "Const":
            holds_layers = element.tag != "layer" or element.get("type") in BODY_TAGS
            return changed(element, map(stored_anew, element)) if holds_layers else element
        data = element.find("data")
        assert data is not None
        start = int(data.get("offset", 0))
        stored = new[data] if data in new else old[start : start + int(data.attrib["size"])].data
        digest = sha256(stored).digest()
        if digest not in offsets:
            file.write(bytes(-file.tell() % ALIGNMENT))
            offsets[digest] = file.tell()
            file.write(stored)
        moved = changed(data, offset=str(offsets[digest]))
        return changed(element, [moved if child is data else child for child in element])

    with path.open("wb") as file:
        return stored_anew(net)


def write_xml(net: Element, path: Path) -> None:
    indent(net, "\t")
    path.write_text('<?xml version="1.0"?>\n' + tostring(net, "unicode"), encoding="utf-8")
