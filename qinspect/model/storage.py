"""How a weight uses its bits.

A checkpoint's rows and columns count as in `Packed`. In a network, a row is a channel.
"""

from msgspec import Struct

OUTLIER_RATIO = 8
"""A row or a channel is an outlier if its peak is this many times the median one's, which costs the rest three bits."""


class OutlierRow(Struct, frozen=True):
    row: int
    ratio: float
    """Its largest magnitude over that of the median row."""


class WorstBlock(Struct, frozen=True):
    """A run of values in one row, against the reference."""

    row: int
    column: int
    """The column of its first value."""
    size: int
    rmse: float
    ratio: float
    """Its RMSE over the whole tensor's."""


class ScaleSpread(Struct, frozen=True):
    """Magnitudes of the finite, non-zero scales."""

    minimum: float
    median: float
    maximum: float
    zero: float
    """Share of all the scales that are zero, as `negative` is the share below zero."""
    negative: float


class Storage(Struct, frozen=True, kw_only=True):
    bits_per_weight: float
    """The size of a value, with its share of the scales and zero points."""
    code_entropy_bits: float | None = None
    """The information in a code. Well under the code's width means that levels are wasted."""
    code_shares: tuple[float, ...] = ()
    """How often each code occurs, from the lowest value to the highest, merged into at most 32 bins."""
    scales: ScaleSpread | None = None
    outlier_row_count: int = 0
    outlier_rows: tuple[OutlierRow, ...] = ()
    """The few rows with the largest ratios, largest first."""
    worst_blocks: tuple[WorstBlock, ...] = ()
