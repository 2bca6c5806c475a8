"""Reads OpenVINO IR v10 and v11 without OpenVINO."""

from __future__ import annotations

import gc
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.interface import interface_values
from qinspect.formats.limits import Allowance, check_constants
from qinspect.formats.openvino.constants import FOLDABLE, Constant, Weights, compressed, fold
from qinspect.formats.openvino.document import BODY_TAGS, MALFORMED, Node, Port, nodes_of, parse, port_names
from qinspect.formats.openvino.element_types import ELEMENT_TYPES, element_types_of, saving_version
from qinspect.formats.openvino.operators import layer_of
from qinspect.formats.unread import Unread, looks_quantized, may_be_codes
from qinspect.model.graph import Graph, Layer, Role, Tensor, unique_name
from qinspect.model.metadata import Metadata
from qinspect.model.quantizers import Affine, FakeRange
from qinspect.model.sizes import MAX_RANK, Shape, parse_size, shape_of
from qinspect_kernels.number_types import NUMBER_TYPES

MAX_NESTING = 32
MAX_LEVELS = 2**32
_QUANTIZERS = ("FakeQuantize", "FakeConvert")
_WEIGHTED = ("Convolution", "GroupConvolution", "MatMul")
_GENERATED_NAME = re.compile(r"(Constant|Multiply)_\d+|.*/quantized\d+")
"""What NNCF and POT call the layers that they insert."""


@dataclass
class IrSource:
    """What the runtime and the writer need of the file."""

    net: Element
    weights: Weights
    bodies: dict[Element, list[Node]] = field(default_factory=dict)
    """The layers of the net and of each subgraph."""
    ports: dict[str, Port] = field(default_factory=dict)
    """By `Tensor.key`, the output that gives the tensor's real values."""

    def link(self, tensor: Tensor) -> tuple[str, str]:
        """The ids of the layer and of the port that give the tensor's real values."""
        node, port_id = self.ports[tensor.key]
        return node.id, port_id


def read(path: Path) -> Graph:
    collecting = gc.isenabled()
    gc.disable()  # Nothing here is garbage, and looking for some among the XML's elements takes a third of the time.
    try:
        return _Reader(path).graph()
    finally:
        if collecting:
            gc.enable()


class _Reader:
    """Reads one IR.

    Constants become tensors only when a layer reads them, so bounds, scales and zero points never do.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        net = parse(path)
        weights = Weights(path, element_types_of(saving_version(net)))
        self.source = IrSource(net, weights)
        self.files = (weights.path,) if weights.path.is_file() else ()
        self.allowance = Allowance(path, sum(file.stat().st_size for file in (path, *self.files)))
        self.constants: dict[Node, Constant] = {}
        self.at_port: dict[Port, Tensor] = {}
        self.tensors: list[Tensor] = []
        self.layers: list[Layer] = []
        self.unread = Unread()
        self.quantized_names: set[str] = set()
        self.output_names: dict[Port, list[str]] = {}
        self.scopes: list[str] = []

    def graph(self) -> Graph:
        inputs, outputs = self.body(self.source.net)
        if not outputs:
            raise FileError(self.path, "the IR has no Result layer, so it computes nothing")
        graph = Graph(
            self.path, "openvino", "openvino", tuple(self.tensors), tuple(self.layers), tuple(inputs), tuple(outputs),
            files=self.files, source=self.source,
        )  # fmt: skip
        check_constants(graph)
        if saving_version(self.source.net) is None:
            for name in self.split_constants():
                self.unread.add(name, "the file does not say which layout of u3 and u6 it has", "may be misread")
        metadata = Metadata(values=self.settings() | interface_values(inputs, outputs))
        return replace(graph, unread=self.unread.sentences(graph), metadata=metadata)

    def split_constants(self) -> list[str]:
        """The names of the Const layers that were read in the older layout of u3 and u6."""
        return [node.name for node, each in self.constants.items() if node.type == "Const" and each.element.is_split]

    def settings(self) -> dict[str, str]:
        """The opsets of the layers, and the layout of u3 and u6 if it is the older one."""
        opsets = {node.element.get("version", "") for nodes in self.source.bodies.values() for node in nodes}
        values = {"opsets": ", ".join(sorted(opsets, key=lambda name: (len(name), name)))}
        if self.split_constants():
            values["u3 and u6 layout"] = "before OpenVINO 2026.5"
        return values

    def body(self, body: Element) -> tuple[list[Tensor], list[Tensor]]:
        """Read the net or a subgraph, and return its inputs and outputs."""
        inputs = []
        outputs = []
        node = None
        try:
            nodes = self.source.bodies[body] = nodes_of(body)
            for result in nodes:
                if result.type == "Result" and result.inputs:
                    self.output_names[result.inputs[0]] = port_names(result.element.get("output_names"))
            for node in nodes:
                if node.type == "Const" and (constant := self.source.weights.constant(node)):
                    self.constants[node] = constant
                elif node.type == "Parameter":
                    inputs.append(self.parameter(node))
                elif node.type == "Result":
                    outputs.append(self.tensor(node.inputs[0]))
                else:
                    self.operator(node)
        except MALFORMED as error:
            place = f"layer {node.name} ({node.type})" if node else "the IR"
            causes: dict[type, str] = {KeyError: f"it lacks {error}", IndexError: "it lacks an input or an output"}
            raise FileError(self.path, f"{place} is malformed: {causes.get(type(error), error)}") from None
        return inputs, outputs

    def parameter(self, node: Node) -> Tensor:
        text = node.data["shape"].strip("[] ")
        shape = None if text == "..." else _shape(*(text.split(",") if text else ()))
        port = node.output_ports[0]
        name, *aliases = _known_names(node.name, port_names(port.get("names")))
        storage = _activation_storage(node.data["element_type"])
        return self.add((node, port.attrib["id"]), name, shape, storage=storage, aliases=tuple(aliases))

    def operator(self, node: Node) -> None:
        ports = node.element.find("input")
        if len(node.inputs) != (count := 0 if ports is None else len(ports.findall("port"))):
            raise ValueError(f"it has {count} input ports, but {len(node.inputs)} edges lead to it")
        if node.type in _QUANTIZERS and self.quantize(node):
            return
        if node.type in FOLDABLE and (inputs := self.constant_inputs(node.inputs)):
            if constant := fold(node, inputs):
                self.constants[node] = constant
                return
            if self.compressed_weight(node, inputs, "weight"):  # with parameters that do not fit it
                return
        for tag in BODY_TAGS.get(node.type, ()):
            self.subgraph(node, tag)
        if node.type == "Const" and node.data["element_type"] != "string":
            self.unread.add(node.name, f"qinspect does not know the element type {node.data['element_type']}")
        elif node.type not in _QUANTIZERS and looks_quantized(node.type):
            self.unread.add(node.name, "qinspect does not know it", f"{node.type} was not read")
        self.layer(node)

    def subgraph(self, node: Node, tag: str) -> None:
        body = node.element.find(tag)
        if body is None or len(self.scopes) == MAX_NESTING:
            raise ValueError(f"it has no <{tag}>" if body is None else f"subgraphs nest over {MAX_NESTING} deep")
        self.scopes.append(f"{node.name}/{tag}")
        self.body(body)
        self.scopes.pop()

    def layer(self, node: Node, role: Role = "weight") -> None:
        """Add the node's layer. `role` is that of the constants which it reads."""
        if node.type == "Add" and any(source.type in _WEIGHTED for source, _ in node.inputs):
            role = "bias"
        inputs = [self.tensor(port, role) for port in node.inputs]
        ports = node.output_ports
        if node.type == "MaxPool" and len(ports) == 2 and ports[1].get("id") not in node.used_ports:
            ports = ports[:1]  # without the indices
        outputs = []
        for index, port in enumerate(ports):
            at = (node, port.attrib["id"])
            name = node.name if len(ports) == 1 else f"{node.name}.{index}"
            aliases = port_names(port.get("names"))
            if at in self.output_names:
                name, *aliases = dict.fromkeys([*_known_names(name, self.output_names[at] or aliases), *aliases])
            storage = _activation_storage(port.get("precision", ""))
            outputs.append(self.add(at, name, _port_shape(port), storage=storage, aliases=tuple(aliases)))
        self.layers.append(layer_of(node, inputs, tuple(outputs), self.constants))

    def quantize(self, node: Node) -> bool:
        """Read a FakeQuantize or FakeConvert, if its parameters are constants."""
        parameters = self.constant_inputs(node.inputs[1:])
        if parameters is None or node.data.get("auto_broadcast", "").lower() == "pdpd":
            cause = "are not constants" if parameters is None else "use PDPD broadcasting"
            self.unread.add(node.name, f"its parameters {cause}", f"{node.type} was not read")
            return False
        self.allowance.take(sum(prod(each.shape) for each in parameters))
        quantizer = _fake_range(node, parameters) if node.type == "FakeQuantize" else _fake_convert(node, parameters)
        port = node.output_ports[0]
        at = (node, port.attrib["id"])
        name = unique_name(node.name, self.quantized_names)
        aliases = (*self.output_names.get(at, ()), *port_names(port.get("names")))
        if weight := self.constants.get(node.inputs[0][0]):
            aliases = (*_constant_names(weight), *aliases)
            self.add(at, name, shape_of(*weight.shape), quantizer=quantizer, role="weight", load=weight.floats,
                     aliases=aliases)  # fmt: skip
        else:
            x = self.tensor(node.inputs[0])
            output = self.add(at, name, _port_shape(port), quantizer=quantizer, aliases=aliases)
            self.layers.append(Layer(node.name, node.type, "quantize", (x,), (output,)))
        return True

    def compressed_weight(self, node: Node, inputs: Sequence[Constant], role: Role) -> Tensor | None:
        found = compressed(node, inputs, role, self.allowance)
        if found is None:
            return None
        codes, quantizer = found
        names = (*_constant_names(codes), node.name)
        name = next((name for name in (codes.node.name, node.name) if not _GENERATED_NAME.fullmatch(name)), names[0])
        return self.add(
            (node, node.output_ports[0].attrib["id"]), unique_name(name, self.quantized_names), shape_of(*codes.shape),
            storage=codes.element.storage, quantizer=quantizer, role=role, load=codes.load, holds_codes=True,
            aliases=names,
        )  # fmt: skip

    def constant_inputs(self, ports: Sequence[Port]) -> list[Constant] | None:
        try:
            return [self.constants[source] for source, _ in ports]
        except KeyError:
            return None

    def tensor(self, port: Port, role: Role = "weight") -> Tensor:
        if tensor := self.at_port.get(port):
            return tensor
        node = port[0]
        constant = self.constants.get(node)
        if constant is None or port[1] != node.output_ports[0].attrib["id"]:
            raise ValueError(f"it reads port {port[1]} of {node.name}, which has no such output")
        stored = constant.unconverted()
        if stored.node.type == "Const":
            name, *aliases = _constant_names(constant)
            if _has_bare_codes(constant):
                self.unread.add(stored.node.name, f"its {stored.element.name} codes have no constant scale")
            return self.add(port, name, shape_of(*constant.shape), storage=constant.element.storage, role=role,
                            load=constant.load, aliases=tuple(aliases))  # fmt: skip
        if node.type == "Convert":
            self.at_port[port] = self.tensor(node.inputs[0], role)
        elif not self.compressed_weight(node, constant.inputs, role):
            self.layer(node, role)
        return self.at_port[port]

    def add(self, port: Port, name: str, shape: Shape | None, **fields: object) -> Tensor:
        scope = "/".join(self.scopes)
        key = f"{port[0].id}:{port[1]}"
        if scope:
            key = f"{len(self.tensors)}/{key}"  # ids start again in each body
        tensor = self.at_port[port] = Tensor(key, name, shape, scope=scope, **fields)  # type: ignore[arg-type]
        self.tensors.append(tensor)
        self.source.ports[key] = port
        return tensor


def _has_bare_codes(constant: Constant) -> bool:
    """Whether a Const, or a Convert of one, holds codes. Unconverted integers of 8 or 16 bits may be anything."""
    stored = constant.unconverted()
    if stored is constant and stored.element.name in ("i8", "u8", "i16", "u16"):
        return False
    return may_be_codes(stored.element.storage, prod(stored.shape), stored.load)


def _fake_range(node: Node, bounds: Sequence[Constant]) -> FakeRange:
    levels = int(node.data["levels"])
    if not 2 <= levels <= MAX_LEVELS:
        raise ValueError(f"levels is {levels}, outside 2..{MAX_LEVELS}")
    return FakeRange(bounds[0].floats(), bounds[1].floats(), bounds[2].floats(), bounds[3].floats(), levels)


def _fake_convert(node: Node, parameters: Sequence[Constant]) -> Affine:
    """A FakeConvert's quantizer. FakeConvert-13 computes (f8(x * scale - shift) + shift) / scale."""
    if (destination := node.data["destination_type"]) not in ("f8e4m3", "f8e5m2"):
        raise ValueError(f"destination_type is {destination}, not f8e4m3 or f8e5m2")
    shift = parameters[1].floats() if len(parameters) > 1 else np.zeros((), np.float32)
    with np.errstate(all="ignore"):
        scale = np.asarray(1 / parameters[0].floats())
        zero_point = np.asarray(0 - shift)
    return Affine(NUMBER_TYPES[ELEMENT_TYPES[destination].storage], scale, zero_point)


def _known_names(layer_name: str, tensor_names: Sequence[str]) -> list[str]:
    """An input's or output's names, the one that users know first: converters add numbers and layer names to it."""
    ranked = sorted(tensor_names, key=lambda name: (name.isdigit(), name != layer_name))
    return list(dict.fromkeys([*ranked, layer_name]))


def _constant_names(constant: Constant) -> list[str]:
    """Every name of a constant.

    `save_model` gives a weight's name to the Convert behind it, and calls the Const NAME_compressed.
    """
    names = [constant.node.name, *port_names(constant.node.output_ports[0].get("names"))]
    if constant.node.type != "Convert":
        return names
    return list(dict.fromkeys(names + _constant_names(constant.inputs[0])))


def _activation_storage(spelling: str) -> str:
    """The type in which an activation is computed. We run models at f32, whatever float type the file declares."""
    element = ELEMENT_TYPES.get(spelling)
    return "" if element is None else "float32" if element.is_float else element.storage


def _port_shape(port: Element) -> Shape | None:
    """The port's shape, or None. A port lists no dimensions for a scalar, but also for an unknown rank."""
    return _shape(*[dim.text for dim in port.findall("dim")]) or None


@lru_cache(maxsize=4096)
def _shape(*dims: str | None) -> Shape:
    if len(dims) > MAX_RANK:
        raise ValueError(f"its rank is over {MAX_RANK}")
    return tuple(parse_size(dim or "") for dim in dims)
