"""What x86 CPUs without VNNI do to a model, whose u8 x s8 kernels hold each pair of products to 16 bits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from qinspect.model.measurements import OutputResult


class SaturatedLayer(Struct, frozen=True, kw_only=True):
    weights: str
    """The name of the layer's int8 operand."""
    output: str
    share: float
    """Of the layer's sums, those that saturation changes."""
    error_share: float
    """The squared error of the sums, over their own square."""
    channel: int | None
    """The output channel with the most error. None if the int8 operand is an activation."""


class Saturation(Struct, frozen=True, kw_only=True):
    """The model run twice on a few batches: with exact sums, and with those of such a CPU. Any host gives the same."""

    samples: int
    layers: tuple[SaturatedLayer, ...] = ()
    """Those in which some pair saturated."""
    against_exact: tuple[OutputResult, ...] = ()
    """The outputs with saturation, against those without, on the batches that `Measurements.optimized` comes from."""
    saturated: tuple[OutputResult, ...] = ()
    """The outputs with saturation, against the float reference or, with none, against those without."""
    baseline: tuple[OutputResult, ...] = ()
    """What rounding alone does, measured against the same.

    With a reference, these are the outputs without saturation. With none, they are the outputs with a small part of
    its error, which is enough to flip later roundings.
    """
    deployed: tuple[OutputResult, ...] = ()
    """This host's own outputs on the same batches, against the reference. They are taken only if `saturated` is off."""
    unmeasured: dict[str, str] = {}
    """By the name of its int8 operand, why a layer that may saturate was left exact."""
