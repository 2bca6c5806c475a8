"""Quantizers as the file states them. Invalid values survive here: judging them is the rules' job."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from qinspect.model.packed import Packed, Undecodable
from qinspect.model.sizes import Shape, Size, format_shape
from qinspect_kernels.formulas import dynamic_grid
from qinspect_kernels.grids import AffineGrid, RangeGrid, Rounding
from qinspect_kernels.number_types import Array, NumberType

Granularity = Literal["tensor", "axis", "block"]
Scheme = Literal["affine", "range", "dynamic", "packed"]
Limits = tuple[float, float]
"""The lowest and the highest real value, of a range or a clamp."""


class Misfit(ValueError):
    """A quantizer's parameters do not fit its tensor's shape. The message gives both."""


def _broadcast_rank(name: str, parameter: Array, shape: Shape | None) -> Array:
    """Give a NumPy-broadcast parameter the tensor's rank."""
    if parameter.size == 1:
        return parameter.reshape(())
    if shape is None:
        return parameter
    if parameter.ndim > len(shape):
        raise Misfit(f"{name} has shape {list(parameter.shape)}, a higher rank than the tensor's {format_shape(shape)}")
    parameter = parameter.reshape((1,) * (len(shape) - parameter.ndim) + parameter.shape)
    for dimension, (count, size) in enumerate(zip(parameter.shape, shape, strict=True)):
        if count != 1 and count not in size:
            raise Misfit(f"{name} has size {count} on dimension {dimension}, where the tensor has {size}")
    return parameter


def _together(*parameters: Array) -> tuple[Array, ...]:
    """The parameters broadcast to one shape. Raises Misfit."""
    if len({parameter.shape for parameter in parameters}) == 1:
        return parameters
    try:
        return np.broadcast_arrays(*parameters)
    except ValueError:
        shapes = " and ".join(str(list(parameter.shape)) for parameter in parameters)
        raise Misfit(f"the parameters' shapes {shapes} do not fit each other") from None


def _granularity(*parameters: Array) -> Granularity:
    varying = {axis - p.ndim for p in parameters for axis, count in enumerate(p.shape) if count != 1}
    return "block" if len(varying) > 1 else "axis" if varying else "tensor"


@dataclass(frozen=True, eq=False)
class Affine:
    """real = scale * (code - zero_point).

    With `axis` alone, the parameters are 1-D and run along it. With `block_size` too, they have the tensor's rank and
    one entry for each block on that axis. With neither, they broadcast as in NumPy. One value always fits.
    """

    scheme: ClassVar[Scheme] = "affine"
    rescales: ClassVar[bool] = False

    dtype: NumberType
    scale: Array
    zero_point: Array
    axis: int | None = None
    block_size: int = 0
    rounding: Rounding = "half_even"
    saturate: bool = True
    is_plain_arithmetic: bool = False
    """Ordinary operators apply it, so a backend sees no quantizer, and its demands on one do not hold."""

    @property
    def type_name(self) -> str:
        return self.dtype.name

    @property
    def levels(self) -> int:
        return self.dtype.levels

    @property
    def parameters(self) -> dict[str, Array]:
        return {"scale": self.scale, "zero_point": self.zero_point}

    @cached_property
    def granularity(self) -> Granularity:
        return "block" if self.block_size else _granularity(self.scale, self.zero_point)

    @property
    def only_rounds(self) -> bool:
        """Whether its range can be chosen anew, as that of integers with a scale for the tensor or each channel can."""
        return self.dtype.is_integer and self.granularity != "block"

    def with_parameters(self, *parameters: Array) -> Affine:
        """A copy with these arrays, which are lined up as its grid's are."""
        scale, zero_point = parameters
        shape = self.scale.shape if self.scale.size == scale.size else (-1,)
        return replace(self, scale=scale.reshape(shape), zero_point=zero_point.reshape(shape))

    def restated(self, new: Affine, rank: int) -> Affine:
        """`new` as a quantizer of this class, which it is already."""
        return new

    def grid(self, shape: Shape | None) -> AffineGrid:
        """The parameters lined up with a tensor of this shape. Raises Misfit."""
        scale, zero_point = _together(*(self._align(name, array, shape) for name, array in self.parameters.items()))
        block = None
        if self.block_size and self.axis is not None and scale.ndim:
            block = (self.axis % scale.ndim, self.block_size)
        return AffineGrid(scale, zero_point, self.dtype, block, self.rounding, self.saturate)

    def _align(self, name: str, parameter: Array, shape: Shape | None) -> Array:
        if self.axis is None or parameter.size == 1 or shape is None:
            return _broadcast_rank(name, parameter, shape)
        rank = len(shape)
        axis = self.axis
        if not -rank <= axis < rank:
            raise Misfit(f"axis {axis} is outside the tensor's shape {format_shape(shape)}")
        axis %= rank
        if self.block_size:
            blocks = Size(-(-shape[axis].low // self.block_size), -(-shape[axis].high // self.block_size))
            wanted = (*shape[:axis], blocks, *shape[axis + 1 :])
            if parameter.ndim != rank or any(n not in size for n, size in zip(parameter.shape, wanted, strict=True)):
                raise Misfit(
                    f"{name} has shape {list(parameter.shape)}, but blocks of {self.block_size} on axis {axis} "
                    f"of {format_shape(shape)} need {format_shape(wanted)}"
                )
            return parameter
        if parameter.size not in shape[axis]:
            raise Misfit(
                f"{name} has {parameter.size} values, but axis {axis} of {format_shape(shape)} has {shape[axis]}"
            )
        return parameter.reshape([-1 if dimension == axis else 1 for dimension in range(rank)])


@dataclass(frozen=True, eq=False)
class FakeRange:
    """FakeQuantize: `levels` even steps over the input range, mapped onto the output range. Bounds broadcast."""

    scheme: ClassVar[Scheme] = "range"

    input_low: Array
    input_high: Array
    output_low: Array
    output_high: Array
    levels: int

    @property
    def type_name(self) -> str:
        return f"{self.levels} levels"

    @property
    def parameters(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("input_low", "input_high", "output_low", "output_high")}

    @cached_property
    def granularity(self) -> Granularity:
        return _granularity(*self.parameters.values())

    @property
    def rescales(self) -> bool:
        """Whether it maps its input onto another range. Bounds that are not numbers do not count."""
        pairs = (self.input_low, self.output_low), (self.input_high, self.output_high)
        return any(((one != other) & np.isfinite(one) & np.isfinite(other)).any() for one, other in pairs)

    @property
    def only_rounds(self) -> bool:
        """Whether its range can be chosen anew. If it rescales or binarizes, the range is part of the model."""
        return self.levels > 2 and not self.rescales

    def with_parameters(self, *parameters: Array) -> FakeRange:
        """A copy with these arrays, which are lined up as its grid's are."""
        return replace(self, **dict(zip(self.parameters, parameters, strict=True)))  # type: ignore[arg-type]

    def restated(self, new: Affine, rank: int) -> FakeRange:
        """The FakeQuantize that rounds as `new` does, for a tensor of this rank."""
        shape = [-1 if new.axis is not None and dimension == new.axis % rank else 1 for dimension in range(rank)]
        low, high = (
            np.asarray(end, np.float32).reshape(shape if end.ndim else ()) for end in new.grid(None).output_range
        )
        return FakeRange(low, high, low, high, new.levels)

    def grid(self, shape: Shape | None) -> RangeGrid:
        """The bounds lined up with a tensor of this shape. Raises Misfit."""
        input_low, input_high, output_low, output_high = _together(
            *(_broadcast_rank(name, np.asarray(bound, np.float32), shape) for name, bound in self.parameters.items())
        )
        return RangeGrid(input_low, input_high, output_low, output_high, self.levels)


@dataclass(frozen=True, eq=False)
class Dynamic:
    """A quantizer whose range is the minimum and maximum of each run's values, widened to include zero."""

    scheme: ClassVar[Scheme] = "dynamic"
    rescales: ClassVar[bool] = False
    only_rounds: ClassVar[bool] = False

    dtype: NumberType
    granularity: Granularity = "tensor"
    """With "axis", each token has a range of its own, over the last axis."""
    symmetric: bool = False
    least_scale: float = 0.0

    def grid_for(self, x: Array) -> AffineGrid:
        """The parameters that it chooses for these values."""
        by_row = self.granularity == "axis"
        return dynamic_grid(x, self.dtype, by_row=by_row, symmetric=self.symmetric, least_scale=self.least_scale)

    @property
    def type_name(self) -> str:
        return self.dtype.name

    @property
    def levels(self) -> int:
        return self.dtype.levels

    @property
    def parameters(self) -> dict[str, Array]:
        return {}


Fixed = Affine | FakeRange
"""A quantizer whose parameters are in memory, and do not depend on the values."""
Quantizer = Fixed | Dynamic | Packed | Undecodable


def same_quantizer(a: Quantizer | None, b: Quantizer | None) -> bool:
    """Whether both give every value the same code, and every code the same value. None stands for float."""
    if a is b or not (isinstance(a, Affine | FakeRange) and isinstance(b, Affine | FakeRange)):
        return a is b
    if a.type_name != b.type_name:
        return False
    if isinstance(a, Affine) and isinstance(b, Affine):
        other_layout = a.scale.size > 1 and (a.axis, a.block_size) != (b.axis, b.block_size)
        if other_layout or a.rounding != b.rounding:
            return False
    return all(map(_same_values, a.parameters.values(), b.parameters.values()))


def _same_values(p: Array, q: Array) -> bool:
    if p.size != q.size:
        return not (p.any() or q.any())  # an absent zero point equals a list of zeros
    return p is q or np.array_equal(p.astype(np.float64).ravel(), q.astype(np.float64).ravel(), equal_nan=True)


def is_seen_by_backends(quantizer: Quantizer | None) -> bool:
    """Whether a backend knows it for a quantizer, and so holds it to its limits."""
    return not (isinstance(quantizer, Affine) and quantizer.is_plain_arithmetic)
