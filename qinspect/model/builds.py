"""What comparing two builds with each other shows, which the Inspection of neither can."""

from msgspec import Struct

from qinspect.model.measurements import OutputResult


class ValueChange(Struct, frozen=True):
    """How a constant's real values differ between the builds."""

    changed: int
    count: int
    sqnr_db: float
    """Of the new values, against the old."""


class BuildComparison(Struct, frozen=True, kw_only=True):
    values: dict[str, ValueChange] = {}
    """By name, the constants that changed, quantized or not."""
    compared: int = 0
    """How many constants both builds have, under one name and in one shape."""
    outputs: tuple[OutputResult, ...] = ()
    """The new build's, against the old one's. Both run as deployed."""
    notes: tuple[str, ...] = ()
    """A sentence for each thing that could not be compared."""
