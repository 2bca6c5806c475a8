"""Collects tensors and layers while the nodes of an exported program are read."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from qinspect.formats.pytorch.archive import Stored
from qinspect.formats.pytorch.names import WeightNames, layer_names
from qinspect.formats.pytorch.program import Node, Program
from qinspect.model.graph import Layer, Tensor, unique_name
from qinspect.model.sizes import shape_of


@dataclass
class PyTorchSource:
    """What the engine, the writer and the adviser need beyond the Graph."""

    program: Program
    values: dict[str, str] = field(default_factory=dict)
    """By tensor key, the program's value that a run gives for it."""
    quantizers: dict[str, list[Node]] = field(default_factory=lambda: defaultdict(list))
    """By tensor name, the nodes that make its codes."""
    dequantizers: dict[str, list[Node]] = field(default_factory=lambda: defaultdict(list))
    """By tensor name, the nodes that read its codes."""
    modules: dict[Layer, str] = field(default_factory=dict)
    """The user's module that each layer is in."""

    def is_self_contained(self, name: str) -> bool:
        """Whether the tensor's codes are its own, and only its dequantizers read them. Then it can be changed alone."""
        own = self.dequantizers[name]
        codes = {node.results[0] for node in self.quantizers[name]}
        codes |= {node.reads[0] for node in own if node.reads[0] in self.program.stored}
        readers = {reader for value in codes for reader in self.program.readers[value]}
        return bool(own) and readers == set(own) and codes.isdisjoint(self.program.outputs.values())


class Builder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.source = PyTorchSource(program)
        self.layer_names = layer_names(program)
        self.weight_names = WeightNames(program, self.layer_names)
        self.tensors: list[Tensor] = []
        self.layers: list[Layer] = []
        self.by_value: dict[str, Tensor] = {}
        self.codes: set[str] = set()
        """The values that are codes. Any other value of a quantized tensor is its real values."""
        self.views: dict[str, list[Tensor]] = defaultdict(list)
        """The quantized tensors that were made of each value."""
        self.overwritten: set[str] = set()
        """The values that are written to through a view."""
        self._keys: set[str] = set()
        self._names: set[str] = set()

    def add(self, key: str, name: str, kind: type[Tensor] = Tensor, **fields: Any) -> Tensor:
        if fields.get("quantizer") is not None:
            name = unique_name(name, self._names)
        tensor = kind(unique_name(key, self._keys), name, **fields)
        self.tensors.append(tensor)
        return tensor

    def activation(self, value: str, name: str, key: str | None = None, **fields: Any) -> Tensor:
        """A new tensor, for which a run gives this value."""
        shape, storage = self.program.types[value]
        tensor = self.add(key or value, name, shape=shape, storage=storage, **fields)
        self.source.values[tensor.key] = value
        return tensor

    def constant(self, key: str, stored: Stored, name: str | None = None, **fields: Any) -> Tensor:
        fields.setdefault("role", "weight")
        shape = shape_of(*stored.shape)
        return self.add(key, name or stored.name, shape=shape, storage=stored.storage, load=stored.load, **fields)

    def tensor(self, value: str) -> Tensor:
        """The tensor of a value that is stored, or was computed earlier."""
        if value not in self.by_value:
            if value not in self.program.stored:
                raise ValueError(f"{value!r} is read before anything computes it")
            self.by_value[value] = self.constant(value, self.program.stored[value])
        return self.by_value[value]
