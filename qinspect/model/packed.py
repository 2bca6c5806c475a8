"""The quantizer of a weight that is too large to hold in memory."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from qinspect_kernels.number_types import Array

RowReader = Callable[[slice], Array]
"""Reads a run of rows from the file. It pickles, so that a cluster's workers can call it."""

_INDEX = re.compile(r"\.\d+(?=\.)")


@dataclass(frozen=True, eq=False)
class Packed:
    """A checkpoint's weight, whose scales and codes stay in the file and are decoded a few rows at a time.

    The tensor is seen as a matrix: its last dimension gives the columns, and all the others the rows.
    """

    scheme: ClassVar[Literal["packed"]] = "packed"
    rescales: ClassVar[bool] = False
    only_rounds: ClassVar[bool] = False

    type_name: str
    levels: int
    granularity: Literal["tensor", "axis", "block"]
    bits_per_weight: float
    scales: RowReader
    """The scales of those rows, as [rows, blocks], in float16 or float32."""
    decode: RowReader
    """The real values of those rows, as float32 [rows, columns]."""
    codes: RowReader | None = None
    """Each value's level, from 0 for the lowest, as uint8 [rows, columns]. None where a code stands for a vector."""
    others: Mapping[str, RowReader] = field(default_factory=dict)
    """What else must be finite, by its name ("minimum", "float8 weight", "input scale"). Each reads like `scales`."""
    disagreement: str | None = None
    """How the checkpoint's config and this weight's tensors contradict each other, though it can be decoded."""
    zero_scales_are_normal: bool = False
    """The producer lets the scales of tiny values underflow, where others keep to a minimum."""
    zero_point_shift: int = 0
    """How far the zero points of a scheme declared symmetric lie from the middle code."""
    global_scale: float | None = None
    """The factor that all the block scales share, as stored."""
    source_names: Callable[[], tuple[str, ...]] = tuple
    """Gives the names that the weight may have in the float checkpoint. They are many, so they are made on demand."""
    rotary_heads: int = 0
    """The converter may have interleaved the two halves of the rows in each of this many heads."""
    column_factors: Callable[[], Array] | None = None
    """Gives the factor by which each column was multiplied after its rounding, as by a pre_quant_scale."""
    is_transposed: bool = False
    """The float checkpoint has the last two dimensions the other way round, as it has for gpt-oss's experts."""

    @property
    def parameters(self) -> dict[str, Array]:
        return {}


@dataclass(frozen=True, eq=False)
class Undecodable:
    """A checkpoint's weight that should be quantized, but whose config and tensors do not say how to decode it."""

    scheme: ClassVar[Literal["packed"]] = "packed"
    rescales: ClassVar[bool] = False
    only_rounds: ClassVar[bool] = False
    type_name: ClassVar[str] = "unknown"
    levels: ClassVar[int] = 0
    granularity: ClassVar[Literal["tensor"]] = "tensor"

    cause: str
    is_cache_scale: bool = False
    """The tensor is no weight, but a scale of the KV cache that no server can use."""

    @property
    def parameters(self) -> dict[str, Array]:
        return {}


def kind_of(name: str) -> str:
    """The name with `#` for each block's and expert's number, which all weights of one projection share."""
    return _INDEX.sub(".#", name)


def row_slices(rows: int, columns: int, values: int) -> Iterator[slice]:
    """Cut a matrix into runs of rows that hold about this many values."""
    step = max(values // max(columns, 1), 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
