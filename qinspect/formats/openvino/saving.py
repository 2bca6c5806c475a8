"""The steps that every writer of an IR takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, indent, tostring

from qinspect.errors import FileError
from qinspect.formats.openvino.copy import IrCopy, Link, output_port
from qinspect.formats.openvino.document import BODY_TAGS, Node
from qinspect.formats.openvino.element_types import ElementType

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


def write_xml(net: Element, path: Path) -> None:
    indent(net, "\t")
    path.write_text('<?xml version="1.0"?>\n' + tostring(net, "unicode"), encoding="utf-8")
