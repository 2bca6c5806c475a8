"""Collects tensors and layers while the nodes of an ONNX model are read."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto, ValueInfoProto

from qinspect.formats.onnx.constants import Constant, Constants, attributes, storage_name
from qinspect.formats.onnx.protos import opset_of
from qinspect.formats.unread import Unread
from qinspect.model.graph import Kind, Layer, Tensor, unique_name
from qinspect.model.quantizers import Affine, Quantizer, same_quantizer
from qinspect.model.sizes import Shape, shape_of

_QUANTIZER_SUFFIX = re.compile(
    r"(_quantized|_QuantizeLinear_(Input|Output)|_DequantizeLinear_Output|_Q[248]|_Bnb4|_[if]4)$"
)


@dataclass(slots=True)
class Node:
    """A node's fields, read from the protobuf once."""

    proto: NodeProto
    op: str
    inputs: list[str]
    outputs: list[str]

    def input(self, position: int | None) -> str:
        return self.inputs[position] if position is not None and position < len(self.inputs) else ""


@dataclass
class OnnxSource:
    """What the runtime and the writer need beyond the Graph."""

    model: ModelProto
    code_edges: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By tensor name, the outputs of the QuantizeLinear nodes that make it."""
    dequantized_edges: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By tensor name, the outputs of the DequantizeLinear nodes that read it."""


def float_names(*names: str) -> tuple[str, ...]:
    """The names, and what they were before onnxruntime's quantizer renamed them."""
    return tuple(dict.fromkeys(_QUANTIZER_SUFFIX.sub("", name) for name in names))


class Builder:
    def __init__(self, path: Path, model: ModelProto) -> None:
        self.source = OnnxSource(model)
        self.opset = opset_of(model)
        self.constants = Constants(path)
        self.tensors: list[Tensor] = []
        self.layers: list[Layer] = []
        self.unread = Unread()
        self.scope = ""
        self.types: dict[str, ValueInfoProto] = {}
        self.producers: dict[str, Node] = {}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        self.edges: dict[str, Tensor] = {}
        self.code_edges: set[str] = set()
        """The edges that carry codes. Any other edge of a quantized tensor carries its real values."""
        self.declared: dict[str, Affine] = {}
        """For an edge of codes, the parameters that its first consumer gives it."""
        self._views: dict[str, list[Tensor]] = defaultdict(list)
        self._keys: set[str] = set()
        self._names: set[str] = set()

    def type_of(self, name: str) -> tuple[Shape | None, str]:
        if name not in self.types:
            return None, ""
        described = self.types[name].type.tensor_type
        storage = storage_name(described.elem_type)
        if not described.HasField("shape"):
            return None, storage
        return shape_of(*[dim.dim_value or None for dim in described.shape.dim]), storage

    def storage_of(self, name: str) -> str:
        if (constant := self.constants.get(name)) is not None:
            return constant.storage
        return self.edges[name].storage if name in self.edges else self.type_of(name)[1]

    def add(self, key: str, name: str, **fields: Any) -> Tensor:
        if fields.get("quantizer") is not None:
            name = unique_name(name, self._names)
        tensor = Tensor(unique_name(key, self._keys), name, scope=self.scope, **fields)
        self.tensors.append(tensor)
        return tensor

    def new_edge(self, name: str, quantizer: Quantizer | None = None, shape: Shape | None = None) -> Tensor:
        """A node's output or a graph's input. With a quantizer, or a consumer that declares one, it holds codes."""
        known_shape, storage = self.type_of(name)
        quantizer = quantizer or self.declared.get(name)
        if quantizer is not None:
            storage = quantizer.type_name
            self.code_edges.add(name)
        tensor = self.edges[name] = self.add(
            name,
            name,
            shape=shape if known_shape is None else known_shape,
            storage=storage,
            quantizer=quantizer,
            holds_codes=quantizer is not None,
            aliases=float_names(name),
        )
        return tensor

    def edge(self, name: str) -> Tensor | None:
        """The edge's tensor, which is added on first use. None for an input that is left out."""
        if name in self.edges or not name:
            return self.edges.get(name)
        constant = self.constants.stored.get(name)
        if constant is None:
            return self.new_edge(name)
        if name in self.declared:
            self.code_edges.add(name)
            self.edges[name] = self.codes(name, self.declared[name])
        else:
            self.edges[name] = self.constant(name, constant, None)
        return self.edges[name]

    def constant(self, key: str, constant: Constant, quantizer: Quantizer | None, **fields: Any) -> Tensor:
        fields.setdefault("role", "bias" if constant.storage == "int32" and quantizer else "weight")
        return self.add(
            key,
            constant.name,
            shape=shape_of(*constant.shape),
            storage=constant.storage,
            quantizer=quantizer,
            load=constant.load,
            aliases=float_names(constant.name),
            **fields,
        )

    def view(self, name: str, quantizer: Quantizer) -> Tensor | None:
        """The tensor that was already made from this edge under these parameters."""
        views = self._views[f"{self.scope}/{name}"]
        return next((tensor for tensor in views if same_quantizer(tensor.quantizer, quantizer)), None)

    def remember(self, name: str, tensor: Tensor) -> Tensor:
        """Note for `view` that the tensor was made from this edge, and return it."""
        self._views[f"{self.scope}/{name}"].append(tensor)
        return tensor

    def weights(self, name: str, codes: Constant, quantizer: Affine) -> Tensor:
        """The tensor that this edge stands for, given its codes in the shape of the float weights."""
        return self.view(name, quantizer) or self.remember(
            name, self.constant(name, codes, quantizer, holds_codes=True)
        )

    def codes(self, name: str, quantizer: Affine, **fields: Any) -> Tensor:
        """The tensor that an edge of codes stands for, when a consumer reads it with these parameters."""
        if (tensor := self.view(name, quantizer)) is not None:
            return tensor
        if (constant := self.constants.get(name)) is not None:
            return self.remember(name, self.constant(name, constant, quantizer, holds_codes=True, **fields))
        written = self.edge(name)
        assert written is not None
        if same_quantizer(written.quantizer, quantizer):
            return written
        # The codes are read with other parameters than they were written with, which changes what they mean.
        if written.is_constant and written.grid is not None:
            tensor = self.add(
                name, name, shape=written.shape, storage=quantizer.type_name, quantizer=quantizer,
                role=written.role, load=written.codes, holds_codes=True,
            )  # fmt: skip
        else:
            tensor = self.add(
                name, name, shape=written.shape, storage=quantizer.type_name, quantizer=quantizer, holds_codes=True
            )
        self.layers.append(Layer(name, "DequantizeLinear", "other", (written,), (tensor,)))
        return self.remember(name, tensor)

    def layer(self, node: Node, kind: Kind, inputs: Any, outputs: Any, **fields: Any) -> None:
        name = node.proto.name or (node.outputs[0] if node.outputs else node.op)
        settings = partial(attributes, node.proto)
        self.layers.append(Layer(name, node.op, kind, tuple(inputs), tuple(outputs), settings=settings, **fields))

    def output(self, name: str) -> Tensor:
        """A graph output, as a tensor that has the output's key and holds what the runtime returns."""
        tensor = self.edge(name)
        assert tensor is not None
        if tensor.key == name or self.scope:
            return tensor
        shape, storage = self.type_of(name)
        result = self.add(name, name, shape=shape or tensor.shape, storage=storage, aliases=float_names(name))
        kind: Kind = "other" if name in self.code_edges else "identity"
        self.layers.append(Layer(name, "DequantizeLinear", kind, (tensor,), (result,)))
        return result

    def per_tensor(self, name: str) -> Affine | None:
        """The parameters of an edge of codes, if they survive any rearranging of its values."""
        tensor = self.edge(name)
        quantizer = tensor.quantizer if tensor is not None and name in self.code_edges else None
        return replace(quantizer, axis=None) if isinstance(quantizer, Affine) and quantizer.scale.size == 1 else None
