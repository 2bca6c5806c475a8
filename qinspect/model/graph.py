"""A network, free of its file format.

Every tensor stands for real values, whatever it is stored as. So a dequantize step is no layer: its consumers read the
quantized tensor itself. A quantize step is a layer, from a float tensor to a quantized one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from qinspect.model.metadata import Metadata
from qinspect.model.operators import SHAPE_OPS
from qinspect.model.quantizers import Fixed, Limits, Misfit, Quantizer
from qinspect.model.sizes import Shape
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array

Role = Literal["activation", "weight", "bias"]

Values = Mapping[str, Array]
"""A run's arrays, by `Tensor.key`."""

Kind = Literal[
    "quantize",  # rounds its input onto the output's quantizer; a requantize if the input is quantized too
    "identity",  # same real values and shape: a float cast, or a dequantize whose result needs a tensor of its own
    "dense",  # inputs: x, weights, optional bias; the weights may be an activation
    "conv",  # inputs: x, weights, optional bias
    "scale",  # inputs: x, scale, optional bias
    "add", "sub", "mul", "div", "minimum", "maximum",  # inputs broadcast as in NumPy
    "where",  # inputs: condition, chosen, otherwise
    "clamp",  # ReLU, ReLU6, Clip: see Layer.clamp
    "softmax", "log_softmax", "sigmoid", "tanh", "l2_normalize",
    "max_pool", "average_pool",  # an average may count zero padding
    "mean",
    "concat",  # every input is data
    "reshape",  # keeps the order of input 0's values
    "transpose",
    "pick",  # every output value is one of input 0's: slice, gather, split, tile, depth-to-space
    "pad",  # inputs: x, optional fill value, which is otherwise 0
    "resize",  # nearest or linear, so it stays within input 0's range
    "other",
]  # fmt: skip

WeightLayout = Literal["OI", "IO", "OI*", "IO*", "O*I", "1*O", "GOI*"]
"""Axes of a layer's weights: Outputs, Inputs (of one group), Groups, and * for the kernel's dimensions."""


class Tensor(Struct, frozen=True, eq=False, dict=True):
    """A constant or an activation. It equals only itself."""

    key: str
    """Unique in the graph. The format's runtime captures the tensor by it."""
    name: str
    """What users see in the file. Unique among the quantized tensors."""
    shape: Shape | None = None
    storage: str = "float32"
    """NumPy's name for the type that the file or the runtime holds, or "" if unknown."""
    quantizer: Quantizer | None = None
    role: Role = "activation"
    load: Callable[[], Array] | None = None
    """Reads a constant's stored values, unpacked to one element a value. The result may be a read-only map."""
    holds_codes: bool = False
    """Whether `load` and the runtime give codes. If not, they give real values, a constant's not yet rounded."""
    aliases: tuple[str, ...] = ()
    """Other names that this tensor may have in the float model, or by which users may feed it."""
    scope: str = ""
    """The subgraph that it lives in. Runtimes cannot capture a subgraph's tensors."""

    @property
    def is_constant(self) -> bool:
        return self.load is not None

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or any(size.exact is None for size in self.shape):
            return None
        return tuple(size.low for size in self.shape)

    @property
    def value_count(self) -> int:
        """How many values it holds, or 1 if its shape is open."""
        return math.prod(self.static_shape or ())

    @property
    def rescales(self) -> bool:
        """Whether its quantizer maps its input onto another range."""
        return self.quantizer is not None and self.quantizer.rescales

    @cached_property
    def grid(self) -> Grid | None:
        """The parameters, lined up with the shape. None unless they are fixed, in memory and fit the shape."""
        return None if isinstance(self._lined_up, Misfit) else self._lined_up

    @property
    def misfit(self) -> Misfit | None:
        """How the parameters fail to fit the shape, if they do."""
        return self._lined_up if isinstance(self._lined_up, Misfit) else None

    @cached_property
    def _lined_up(self) -> Grid | Misfit | None:
        try:
            return self.quantizer.grid(self.shape) if isinstance(self.quantizer, Fixed) else None
        except Misfit as misfit:
            return misfit

    def codes(self) -> Array:
        """A quantized constant's codes. Those of a float or table type are its values. Raises Misfit."""
        if self.misfit:
            raise self.misfit
        assert self.load is not None and self.grid is not None
        return self.load() if self.holds_codes else formulas.codes_of(self.load(), self.grid)

    def reals(self) -> Array:
        """A constant's values as its consumers see them. Raises Misfit."""
        if self.misfit:
            raise self.misfit
        assert self.load is not None
        if self.grid is None:
            return self.load()
        return (formulas.reals_of if self.holds_codes else formulas.outputs_of)(self.load(), self.grid)


@dataclass(frozen=True)
class Window:
    """A convolution's geometry, with one entry for each spatial dimension."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...] | Literal["same_upper", "same_lower"]
    groups: int = 1
    channels_last: bool = False


@dataclass(frozen=True, eq=False)
class Formula:
    """How to compute an integer layer in float, where there is no exact kernel for it."""

    name: str
    """The key in `backends.arithmetic.float_formulas.FORMULAS`."""
    operands: tuple[Tensor | None, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The function's keyword arguments. If it mixes values along the first axis, `axes` names that."""


class Layer(Struct, frozen=True, eq=False):
    """One operator. A reader gives it a kind only if the fields here describe it exactly; otherwise it is "other"."""

    name: str
    op: str
    """The operator's name in the file."""
    kind: Kind
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    integer: bool = False
    """The runtime computes it on codes, so the values before requantization never exist as a tensor."""
    accumulates: bool = False
    """Its output is the raw integer accumulator, with no scale applied."""
    passes_codes: bool = False
    """The runtime moves or compares codes without requantizing them."""
    clamp: Limits | None = None
    """Real bounds applied to the result: a "clamp" layer's own, or a fused activation's."""
    axis: int | None = None
    permutation: tuple[int, ...] | None = None
    weight_layout: WeightLayout | None = None
    window: Window | None = None
    fusable: bool = True
    """False if the format's runtime keeps a float layer in float, even between quantizers."""
    dynamic: bool = False
    """It takes its weights as codes and its input in float, which it quantizes as it runs."""
    formula: Formula | None = None
    settings: Callable[[], Mapping[str, Any]] = dict
    """Reads the operator's own options, in the terms of its format. Only a target's limits need them."""

    @property
    def channel_axis(self) -> int:
        """The axis of a product's channels: 1 in a convolution that has them first, and otherwise -1."""
        return 1 if self.window and not self.window.channels_last else -1

    @property
    def groups(self) -> int:
        """A convolution's number of groups, and 1 for any other layer."""
        return self.window.groups if self.window else 1

    @property
    def axes_after_channels(self) -> int:
        """How many axes follow a product's channels: a convolution's spatial ones, unless it has its channels last."""
        return len(self.window.strides) if self.window and not self.window.channels_last else 0

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def filters(self, weights: Array) -> Array:
        """Arrange an array of the weights' shape as [outputs, inputs of one group, *kernel]."""
        match self.weight_layout:
            case "IO":
                return weights.T
            case "IO*":
                return weights.swapaxes(0, 1)
            case "O*I":
                return np.moveaxis(weights, -1, 1)
            case "1*O":
                return np.moveaxis(weights, -1, 0)
            case "GOI*":
                return weights.reshape(-1, *weights.shape[2:])
        return weights


@dataclass(frozen=True)
class OpsetMismatch:
    """Something that a tensor's operator uses, and that only another opset than the file's has."""

    tensor: str
    op: str
    feature: str
    """Such as "the attribute axis"."""
    nearest_opset: int
    declared_opset: int


@dataclass(frozen=True, eq=False)
class Graph:
    """One model as its reader found it: tensors, the layers between them, and the files that hold them."""

    path: Path
    format: str
    """The name in the table of formats."""
    target: str
    """The backend that the format is meant for unless the user names another."""
    tensors: tuple[Tensor, ...]
    """Every tensor, roughly in order of depth."""
    layers: tuple[Layer, ...] = ()
    """Producers come before consumers, except for a loop's state. Subgraphs' layers are included."""
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    files: tuple[Path, ...] = ()
    """Other files that the model consists of."""
    unread: tuple[str, ...] = ()
    """A sentence for each thing that may be quantized but could not be read."""
    source: Any = None
    """Private to the format's package."""
    metadata: Metadata = field(default_factory=Metadata)
    operators: tuple[Layer, ...] = ()
    """For a format whose runtimes run each operator as it is stored, those operators with their stored inputs.

    Unlike `layers`, they include the dequantize steps. Their kind is always "other".
    """
    opset_mismatches: tuple[OpsetMismatch, ...] = ()

    @property
    def all_files(self) -> tuple[Path, ...]:
        return self.path, *self.files

    @property
    def file_bytes(self) -> int:
        """The size of the model's files together. A checkpoint's folder counts only by the files in it."""
        return sum(file.stat().st_size for file in set(self.all_files) if file.is_file())

    @cached_property
    def quantized(self) -> Mapping[str, Tensor]:
        """The tensors that have a quantizer, by name."""
        return {tensor.name: tensor for tensor in self.tensors if tensor.quantizer is not None}

    @cached_property
    def foldable(self) -> frozenset[Tensor]:
        """The tensors that are known before a run: constants, fixed shapes, and what is computed from those alone."""
        has_fixed_sizes = all(tensor.static_shape is not None for tensor in self.inputs)
        known = {tensor for tensor in self.tensors if tensor.is_constant}
        for layer in self.layers:
            inputs = [tensor for tensor in layer.inputs if tensor is not None]
            if (inputs and known.issuperset(inputs)) or (has_fixed_sizes and layer.op in SHAPE_OPS):
                known.update(layer.outputs)
        return frozenset(known)

    @cached_property
    def _producers(self) -> dict[Tensor, Layer]:
        return {tensor: layer for layer in self.layers for tensor in layer.outputs}

    @cached_property
    def _consumers(self) -> dict[Tensor | None, list[Layer]]:
        consumers = defaultdict(list)
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.inputs):
                consumers[tensor].append(layer)
        return consumers

    def producer(self, tensor: Tensor) -> Layer | None:
        return self._producers.get(tensor)

    def consumers(self, tensor: Tensor) -> list[Layer]:
        return self._consumers.get(tensor, [])

    def unrounded(self, tensor: Tensor) -> Tensor | None:
        """The tensor whose values reach this one's quantizer, if a quantize layer makes it."""
        layer = self.producer(tensor)
        return layer.inputs[0] if layer is not None and layer.kind == "quantize" else None

    def origin(self, tensor: Tensor) -> Layer | None:
        """The layer that computes this tensor's values, looking through the quantizing of a float result."""
        source = self.unrounded(tensor)
        return self.producer(source if source is not None and source.quantizer is None else tensor)


def unique_name(name: str, taken: set[str]) -> str:
    """The name, with `#2`, `#3`... added if it is taken. Adds the result to `taken`."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}#{number}"
    taken.add(candidate)
    return candidate
