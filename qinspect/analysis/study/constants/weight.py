"""The record of a constant and its twin, which the other steps fill in."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from qinspect.analysis.study.constants.rows import Matrix
from qinspect.model.packed import RowReader
from qinspect_kernels.number_types import Array

TwinOpener = Callable[[], RowReader]
"""Loads a twin, and gives a reader of its values in the weight's own rows and columns."""


@dataclass(frozen=True)
class PairedWeight:
    """A constant, with all that a worker needs to measure it. Nothing is loaded until it is opened."""

    name: str
    shape: tuple[int, ...]
    open: Callable[[], Matrix] | None
    """None if its values are unknown."""
    twins: tuple[TwinOpener, ...] = ()
    """The ways in which the reference might hold it."""
    twin_name: str | None = None
    gap: str | None = None
    """Why it has no values, or no twin to be compared with."""
    is_packed: bool = False
    has_storage: bool = False
    """Whether it gets the figures of `Storage`."""
    rotary_heads: int = 0
    is_transposed: bool = False
    """A float twin has the last two dimensions the other way round, even if they are equal."""
    row_factors: Array | None = None
    column_factors: Array | None = None
    """With `row_factors`, what takes the twin to the model's scaling."""

    def set_aside(self, reason: str) -> "PairedWeight":
        """The same constant, not to be compared with its twin."""
        return replace(self, twins=(), gap=reason)
