"""The IR's XML as layers that know their inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers import expat

import numpy as np

from qinspect.errors import FileError

MAX_XML_BYTES = 2**29
BODY_TAGS = {"TensorIterator": ("body",), "Loop": ("body",), "If": ("then_body", "else_body")}

MALFORMED = (KeyError, IndexError, ValueError, OverflowError)
"""What reading a layer raises when an attribute, a port or an input is absent or makes no sense."""


class Node:
    """A <layer>."""

    __slots__ = ("data", "element", "id", "inputs", "name", "output_ports", "type", "used_ports")

    def __init__(self, element: Element) -> None:
        attributes = element.attrib
        data = element.find("data")
        output = element.find("output")
        self.element = element
        self.id = attributes["id"]
        self.name = attributes["name"]
        self.type = attributes["type"]
        self.data: Mapping[str, str] = {} if data is None else data.attrib
        self.output_ports = [] if output is None else output.findall("port")
        self.inputs: list[Port] = []
        self.used_ports: list[str] = []
        """An output port's id for each edge that leaves it."""

    def integers(self, attribute: str) -> tuple[int, ...]:
        text = self.data[attribute]
        return tuple(map(int, text.split(","))) if text.strip() else ()

    def flag(self, attribute: str) -> bool:
        return self.data.get(attribute, "").lower() in ("true", "1")


Port = tuple[Node, str]
"""A layer and the id of one of its outputs."""


class _PrologEnded(Exception):
    pass


def parse(path: Path) -> Element:
    """The <net> element."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise FileError(path, f"the XML is over the limit of {MAX_XML_BYTES >> 20} MiB")
    text = path.read_bytes()
    try:
        _refuse_entities(path, text)
        net = fromstring(_unindented(text))
    except (ParseError, expat.ExpatError, LookupError, ValueError) as error:
        raise FileError(path, f"not valid XML ({error}); the file may be cut short or of another format") from None
    if net.tag != "net":
        raise FileError(path, f"not an OpenVINO IR: the root element is <{net.tag}>, not <net>")
    if (version := net.get("version")) not in ("10", "11"):
        raise FileError(path, f"IR version {version} is not supported; convert the model again, to version 10 or 11")
    return net


def _unindented(text: bytes) -> bytes:
    """The text without its tabs, if they only start lines. They are a third of the parser's work."""
    codes = np.frombuffer(text, np.uint8)
    before = codes[:-1]
    tab = ord("\t")
    newline = ord("\n")
    within_a_line = (codes[1:] == tab) & (before != tab) & (before != newline)
    return text if within_a_line.any() else text.translate(None, b"\t")


def _refuse_entities(path: Path, text: bytes) -> None:
    """Raise FileError if the XML has a DOCTYPE.

    Only a DOCTYPE can declare entities, and it precedes the root. So the rest can go to the faster C parser.
    """

    def refuse(*_: object) -> None:
        raise FileError(path, "the XML has a DOCTYPE, which can declare entities; an OpenVINO IR has none")

    def stop(*_: object) -> None:
        raise _PrologEnded

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = stop
    with suppress(_PrologEnded):
        parser.Parse(text, True)


def nodes_of(body: Element) -> list[Node]:
    """The layers of a <net> or a subgraph's body, producers first. Raises one of MALFORMED."""
    layers = body.findall("layers/layer")
    nodes = {node.id: node for node in map(Node, layers)}
    if len(nodes) != len(layers):
        raise ValueError("two layers have the same id")
    edges = [edge.attrib for edge in body.findall("edges/edge")]
    edges.sort(key=lambda edge: int(edge["to-port"]))
    for edge in edges:
        source = nodes.get(edge["from-layer"])
        target = nodes.get(edge["to-layer"])
        if source is None or target is None:
            raise ValueError(f"the edge from layer {edge['from-layer']} to {edge['to-layer']} names an absent layer")
        source.used_ports.append(edge["from-port"])
        target.inputs.append((source, edge["from-port"]))
    return list(_producers_first(nodes))


def _producers_first(nodes: Mapping[str, Node]) -> Iterator[Node]:
    """The file's order, with any producer that comes late pulled forward."""
    done: set[Node] = set()
    for node in nodes.values():
        if node in done:
            continue
        if done.issuperset(map(itemgetter(0), node.inputs)):  # as nearly always
            done.add(node)
            yield node
            continue
        waiting = {node: iter(node.inputs)}
        while waiting:
            for source, _ in waiting[node]:
                if source not in done:
                    if source in waiting:
                        raise ValueError(f"the edges form a cycle through layer {source.name}")
                    node = source
                    waiting[source] = iter(source.inputs)
                    break
            else:
                done.add(waiting.popitem()[0])
                yield node
                node = next(reversed(waiting), node)


def port_names(text: str | None) -> list[str]:
    r"""Split a list of tensor names, in which a comma within a name is written `\,`."""
    if not text:
        return []
    return [name.replace("\0", ",") for name in text.replace("\\,", "\0").split(",")]
