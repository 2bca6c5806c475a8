"""Reads a tensor's real values from a run."""

from __future__ import annotations

from dataclasses import dataclass

from qinspect.model.graph import Tensor, Values
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array


@dataclass(frozen=True)
class Readout:
    """A tensor of a run, and how to get real values from what the runtime returns for it."""

    key: str
    grid: Grid | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> Readout:
        return cls(tensor.key, tensor.grid if tensor.holds_codes else None)

    def reals(self, values: Values) -> Array | None:
        array = values.get(self.key)
        return array if array is None or self.grid is None else formulas.reals_of(array, self.grid)
