"""Collects the tensors and layers of a program's methods."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from qinspect.formats.executorch.program import Method
from qinspect.formats.unread import Unread
from qinspect.model.graph import Kind, Layer, Tensor, unique_name
from qinspect.model.quantizers import Affine, Quantizer, same_quantizer
from qinspect.model.sizes import shape_of

IN_A_DATA_FILE = "the weights are in a .ptd file"


@dataclass
class Network:
    """What the methods add up to."""

    tensors: list[Tensor] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    unread: Unread = field(default_factory=Unread)


class MethodBuilder:
    """Adds one method. A program keeps no layer names, so each layer gets its operator's and a number."""

    def __init__(self, network: Network, method: Method, scope: str) -> None:
        self.network = network
        self.method = method
        self.values: dict[int, Tensor] = {}
        """By its index, the tensor that each of the method's values holds by now."""
        self._scope = scope
        self._counts: Counter[str] = Counter()
        self._views: dict[int, list[Tensor]] = defaultdict(list)

    def layer_name(self, op: str) -> str:
        self._counts[op] += 1
        return f"{op}_{self._counts[op]}"

    def add(self, name: str, sizes: tuple[int, ...], **fields: Any) -> Tensor:
        name = unique_name(f"{self._scope}/{name}" if self._scope else name, self.network.names)
        holds_codes = fields.get("quantizer") is not None
        tensor = Tensor(name, name, shape_of(*sizes), holds_codes=holds_codes, scope=self._scope, **fields)
        self.network.tensors.append(tensor)
        return tensor

    def layer(self, name: str, op: str, kind: Kind, inputs: Any, outputs: Any, **fields: Any) -> None:
        self.network.layers.append(Layer(name, op, kind, tuple(inputs), tuple(outputs), **fields))

    def write(self, index: int, name: str, quantizer: Quantizer | None = None) -> Tensor:
        """A new tensor for this value, which later calls read."""
        stored = self.method.stored(index)
        self._views.pop(index, None)
        self.values[index] = self.add(name, stored.sizes, storage=stored.storage, quantizer=quantizer)
        return self.values[index]

    def read(self, index: int) -> Tensor:
        """The tensor that this value holds. One that no call has written is a constant or a state."""
        if index not in self.values:
            stored = self.method.stored(index)
            role = "weight" if stored.load else "activation"
            name = stored.name or f"value_{index}"
            self.values[index] = self.add(name, stored.sizes, storage=stored.storage, role=role, load=stored.load)
        return self.values[index]

    def read_as(self, index: int, name: str, sizes: tuple[int, ...], quantizer: Quantizer | None) -> Tensor:
        """The tensor that this value stands for, when a call reads it with this shape and these parameters."""
        shape = shape_of(*sizes)
        for tensor in filter(None, (self.values.get(index), *self._views[index])):
            if tensor.shape == shape and _same_meaning(tensor.quantizer, quantizer):
                return tensor
        stored = self.method.stored(index)
        load = stored.load
        is_stored_shape = sizes in (stored.sizes, stored.sizes or (1,))  # XNNPACK has no scalars
        if index not in self.values and load and is_stored_shape:
            role = "bias" if stored.storage == "int32" else "weight"
            fields = {"storage": stored.storage, "quantizer": quantizer, "role": role}
            tensor = self.add(stored.name or name, sizes, load=lambda: load().reshape(sizes), **fields)
        else:
            written = self.read(index)
            tensor = self.add(name, sizes, storage=stored.storage, quantizer=quantizer)
            # Rules know codes that are read with other parameters by the name of ONNX's operator.
            is_rearranged = _same_meaning(written.quantizer, quantizer)
            op, kind = ("dim_order", "pick") if is_rearranged else ("DequantizeLinear", "other")
            self.layer(name, op, kind, [written], [tensor])  # type: ignore[arg-type]
        self._views[index].append(tensor)
        return tensor


def _same_meaning(written: Quantizer | None, read: Quantizer | None) -> bool:
    """Whether both give each code the same value. XNNPACK states no narrower range than its type's."""
    if isinstance(written, Affine) and isinstance(read, Affine):
        return same_quantizer(written, replace(read, dtype=written.dtype))
    return written is read
