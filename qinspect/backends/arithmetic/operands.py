"""What all integer layers share: reading codes and parameters, the output's bounds, and the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

import numpy as np

from qinspect.model.graph import Layer, Tensor
from qinspect.model.quantizers import Affine, Dynamic, Limits
from qinspect_kernels.formulas import HALF_AWAY, codes_of, round_to_integer
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.integer.output_codes import CodeLimits
from qinspect_kernels.integer.roundings import Parameters
from qinspect_kernels.number_types import Array, NumberType


class Unsupported(Exception):
    """The layer cannot be computed here. The message is the reason, as a clause."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """A layer's result on one batch. `reals` and `accumulators` have a convolution's channels last."""

    stored: Array
    """The output as a runtime holds it: codes, unless it has no quantizer."""
    reals: Array | None = None
    """Float32, before the fused activation, rounding and saturation. None if the output has no quantizer."""
    accumulators: Array | None = None
    """Bias included, and never wrapped, even where the arithmetic's type would overflow."""
    saturated: int = 0
    """How many outputs were beyond the codes' range, and not beyond a bound that does an activation's job."""
    changed: Mapping[str, int] = field(default_factory=dict)
    """How many outputs each arithmetic would give differently."""


class Computation(Protocol):
    """One integer layer, ready to be computed on batch after batch."""

    keys: tuple[str, ...]
    """The keys of the tensors that it must be given."""
    channel_axis: int
    accumulator_bits: int
    """0 if it sums no products."""
    tolerance: int
    """By how many steps the runtime's codes may differ. It is 0 where the runtime is followed bit for bit."""

    def __call__(self, values: Mapping[str, Array]) -> Outcome: ...

    def stacks(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether joining batches of these shapes, one for each key, on their first axis joins the results too."""
        ...


def number_type(tensor: Tensor | None, name: str) -> NumberType:
    if tensor is None or not isinstance(tensor.quantizer, Affine | Dynamic):
        raise Unsupported(f"the {name} has no scale and zero point")
    if not tensor.quantizer.dtype.is_integer or tensor.quantizer.dtype.bits > 16:
        raise Unsupported(f"the {name} is {tensor.quantizer.type_name}, not an integer type of up to 16 bits")
    return tensor.quantizer.dtype


def grid_of(tensor: Tensor | None, name: str) -> AffineGrid:
    dtype = number_type(tensor, name)
    if tensor and tensor.misfit:
        raise Unsupported(f"the parameters of the {name} do not fit its shape")
    grid = tensor and tensor.grid
    if not isinstance(grid, AffineGrid):
        raise Unsupported(f"the parameters of the {name} are known only at run time")
    zero_point = grid.zero_point
    if not ((zero_point >= dtype.qmin) & (zero_point <= dtype.qmax) & (zero_point == np.rint(zero_point))).all():
        raise Unsupported(f"a zero point of the {name} is not one of its codes")
    return grid


def tensor_parameters(tensor: Tensor | None, name: str) -> Parameters:
    grid = grid_of(tensor, name)
    if grid.scale.size != 1:
        raise Unsupported(f"the {name} has more than one scale")
    return Parameters.of(grid.scale.reshape(()), grid.zero_point.reshape(()))


def stored(tensor: Tensor, values: Mapping[str, Array]) -> Array:
    return np.asarray(tensor.load() if tensor.load else values[tensor.key])


def codes(tensor: Tensor, values: Mapping[str, Array]) -> Array:
    array = stored(tensor, values)
    if not tensor.holds_codes and tensor.grid is not None:
        array = codes_of(array, tensor.grid)
    return array.astype(number_type(tensor, "input").container, copy=False)


def variable_keys(*tensors: Tensor | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tensor.key for tensor in tensors if tensor is not None and not tensor.is_constant))


def output_bounds(layer: Layer, rectifier: Limits | None) -> CodeLimits:
    output = layer.outputs[0]
    dtype = number_type(output, "output")
    scale, zero_point = tensor_parameters(output, "output")
    with np.errstate(all="ignore"):
        steps = np.array([layer.clamp or (-inf, inf), layer.clamp or rectifier or (-inf, inf)], np.float32) / scale
        (low, high), (floor, ceiling) = round_to_integer(steps.clip(-(2**20), 2**20), HALF_AWAY) + zero_point
    return CodeLimits(
        low=min(low, dtype.qmax) if low > dtype.qmin else dtype.qmin,
        high=max(high, dtype.qmin) if high < dtype.qmax else dtype.qmax,
        floor=-inf if floor >= dtype.qmin else dtype.qmin,
        ceiling=inf if ceiling <= dtype.qmax else dtype.qmax,
    )
