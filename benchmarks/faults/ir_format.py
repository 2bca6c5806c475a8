"""Faults in OpenVINO IR as NNCF writes it: planted in the XML and the .bin, and run by OpenVINO."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import openvino

from benchmarks.faults import damage, sites
from benchmarks.faults.layers import Node, layer_tensors
from benchmarks.faults.sites import Fault, Site, code_sites, scale_axis_sites

_TYPES = {"f32": np.float32, "i8": np.int8, "u8": np.uint8}


def plant(source: Path, target: Path, random: np.random.Generator) -> Fault:
    document = ElementTree.parse(source)
    weights = bytearray(source.with_suffix(".bin").read_bytes())
    fault = sites.plant(_Graph(document.getroot(), weights).sites(), random)
    document.write(target, encoding="utf-8", xml_declaration=True)
    target.with_suffix(".bin").write_bytes(weights)
    return fault


def run(model: Path, inputs: Path) -> list[np.ndarray]:
    compiled = openvino.Core().compile_model(model, "CPU")
    results = [compiled(sample[None]).to_tuple() for sample in np.load(inputs)]
    return [np.concatenate(output) for output in zip(*results, strict=True)]


class _Graph:
    """An IR's nodes by id. A node's id also stands for its outputs."""

    def __init__(self, root: Element, weights: bytearray) -> None:
        self.weights = weights
        self.nodes = {node.attrib["id"]: node for node in root.iterfind("layers/layer")}
        self.ops = {key: node.attrib["type"] for key, node in self.nodes.items()}
        self.inputs: dict[str, list[str]] = {key: [] for key in self.nodes}
        for edge in sorted(root.iterfind("edges/edge"), key=lambda edge: int(edge.attrib["to-port"])):
            self.inputs[edge.attrib["to-layer"]].append(edge.attrib["from-layer"])
        computed = [Node(op, self.inputs[key], [key]) for key, op in self.ops.items() if op != "Parameter"]
        self.layers = layer_tensors(computed, ())

    def sites(self) -> Iterator[Site]:
        for key, op in self.ops.items():
            inputs = self.inputs[key]
            if op == "FakeQuantize":
                yield from self._activation(key)
            elif op == "Multiply" and [self.ops[each] for each in inputs] == ["Convert", "Const"]:
                yield from self._weight(key)
            elif op in ("Add", "Multiply", "MatMul", "Convolution") and self.ops[inputs[1]] == "Const":
                yield from self._float_constant(inputs[1], damage.bias if op == "Add" else damage.float_weight)

    def _names(self, *keys: str) -> frozenset[str]:
        nodes = [self.nodes[key] for key in keys]
        ports = [port for node in nodes for port in node.iterfind("output/port[@names]")]
        tensor_names = [name for port in ports for name in port.attrib["names"].split(",")]
        return frozenset([*tensor_names, *(node.attrib["name"] for node in nodes)])

    def _read(self, key: str) -> np.ndarray:
        data = self.nodes[key].find("data").attrib
        shape = [int(length) for length in data["shape"].split(",") if length]
        start = int(data["offset"])
        stored = self.weights[start : start + int(data["size"])]
        return np.frombuffer(stored, _TYPES[data["element_type"]]).reshape(shape)

    def _store(self, key: str, values: np.ndarray) -> None:
        """Put the values at the end of the .bin, since equal constants share their bytes."""
        self.weights += bytes(-len(self.weights) % 4)
        self.nodes[key].find("data").set("offset", str(len(self.weights)))
        self.weights += values.tobytes()

    def _float_constant(self, key: str, how: damage.Damage) -> Iterator[Site]:
        if self.nodes[key].find("data").get("element_type") == "f32":
            own = self._names(*self.layers[key])
            yield Site(how, self.nodes[key].attrib["name"], own, self._read(key).ravel(), partial(self._store, key))

    def _weight(self, multiply: str) -> Iterator[Site]:
        convert, scale = self.inputs[multiply]
        (stored,) = self.inputs[convert]
        name, own = self.nodes[multiply].attrib["name"], self._names(*self.layers[multiply])
        codes, scales = self._read(stored), self._read(scale)
        axis = int(np.argmax(scales.shape))

        def store_axis(other: np.ndarray) -> None:
            shape = [str(length) for length in scales.swapaxes(axis, int(other)).shape]
            self.nodes[scale].find("data").set("shape", ", ".join(shape))
            for port in self.nodes[scale].find("output/port"), self.nodes[multiply].find("input/port[@id='1']"):
                for dimension, length in zip(port.iterfind("dim"), shape, strict=True):
                    dimension.text = length

        yield Site(damage.scale, f"scale of {name}", own, scales.ravel(), partial(self._store, scale))
        yield from code_sites(name, own, codes, partial(self._store, stored), axis)
        yield from scale_axis_sites(name, own, codes.shape, store_axis, axis)

    def _activation(self, key: str) -> Iterator[Site]:
        """The sites in a FakeQuantize, whose bounds are (0 - zero_point) * scale and (top - zero_point) * scale."""
        source, *bounds = self.inputs[key]
        name, own = self.nodes[key].attrib["name"], self._names(key, source)
        top = int(self.nodes[key].find("data").attrib["levels"]) - 1
        low, high = (self._read(bound).ravel() for bound in bounds[:2])
        scales = (high - low) / np.float32(top)
        zero_points = np.rint(-low / scales).clip(0, top).astype(np.uint8)

        def store_scales(which: list[str], new: np.ndarray) -> None:
            for bound in which:
                self._store(bound, self._read(bound).ravel() * (new / scales))

        def store_zero_points(new: np.ndarray) -> None:
            for bound in bounds:
                self._store(bound, self._read(bound).ravel() - (new.astype(np.float32) - zero_points) * scales)

        yield Site(damage.scale, f"scale of {name}", own, scales, partial(store_scales, bounds))
        yield Site(damage.zero_point, f"zero point of {name}", own, zero_points, store_zero_points)
        yield Site(damage.mismatch, f"input bounds of {name}", own, scales, partial(store_scales, bounds[:2]))
        yield Site(damage.mismatch, f"output bounds of {name}", own, scales, partial(store_scales, bounds[2:]))
