"""How to quantize a float model, free of its file format. Layers and tensors are those of the float model's Graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from qinspect.model.graph import Layer, Tensor
from qinspect_kernels.number_types import Array

Ranging = Literal["static", "tensor", "row"]
"""Where a layer's input gets its range: from calibration, or at run time for the whole tensor or for each row."""

RANGE_STEPS = 255
"""A recipe's activations have 8 bits."""


class Range(NamedTuple):
    """The parameters of uint8 codes, where `real = scale * (code - zero_point)`."""

    scale: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class Codes:
    """Symmetric int8 codes, with one scale for each index of the first axis."""

    codes: Array
    scale: Array

    def reals(self) -> Array:
        return self.codes * self.scale.reshape(-1, *[1] * (self.codes.ndim - 1))


@dataclass(frozen=True, eq=False)
class Intake:
    """How layers round their input: they take the uint8 codes of `(x - shift) * gain`, both for each channel."""

    ranging: Ranging
    shift: Array | None = None
    gain: Array | None = None
    range: Range | None = None
    """Only for static ranging."""


@dataclass(frozen=True, eq=False)
class NewProduct:
    """A dense or convolution layer with new constants. Weights are [outputs, inputs of one group, *kernel]."""

    layer: Layer
    weights: Codes | Array
    """Float weights are those of a convolution that stays in float between equalized ones."""
    bias: Array
    bias_layer: Layer | None = None
    """The last of the steps after the layer that the new constants stand for, such as the addition of a bias."""
    correction: Array | float = 0
    """Added to the bias in integers, it makes up for the intake's shift and for the mean error of the codes."""
    intake: Intake | None = None
    """For a layer that rounds its own input. Otherwise that is among the recipe's `ranges`, or stays in float."""
    in_float: bool = False
    """A convolution must not get an integer kernel, even if its input is rounded and its weights are codes."""

    @property
    def result(self) -> Tensor:
        """The tensor that the new layer computes, bias included."""
        return (self.bias_layer or self.layer).outputs[0]


@dataclass(frozen=True, eq=False)
class NewTable:
    """A lookup of rows whose real values are `rows.reals() * gain`. A dense layer may have the same `rows`."""

    layer: Layer
    rows: Codes
    gain: Array | None = None


@dataclass(frozen=True, eq=False)
class NewLstm:
    """An LSTM that runs in integers. Its codes are [directions * gates, inputs]."""

    layer: Layer
    weights: Codes
    state_weights: Codes


@dataclass(frozen=True)
class Recipe:
    """All that it does not name stays as in the float model."""

    products: tuple[NewProduct, ...] = ()
    tables: tuple[NewTable, ...] = ()
    ranges: Mapping[Tensor, Range] = field(default_factory=dict)
    """The activations that all their readers get rounded."""
    recurrent: Mapping[Tensor, Codes] = field(default_factory=dict)
    """The weights of ONNX's recurrent layers that run in float, as codes of [outputs, directions, inputs]."""
    lstms: tuple[NewLstm, ...] = ()

    @property
    def has_static_ranges(self) -> bool:
        return bool(self.ranges) or any(each.intake and each.intake.range for each in self.products)
