"""Reads a layer's operand as the unsigned integers that a kernel multiplies, however the format stores it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from qinspect.analysis.measure.readout import Readout
from qinspect.backends.arithmetic import Unsupported
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.rules.facts.pairs import rounded_source
from qinspect_kernels.number_types import Array

_MOST_LEVELS = 2**16


class Levels(NamedTuple):
    """Reads an activation as levels from 0 to `top`, where real = step * (level - zero)."""

    tensor: Tensor
    step: float
    zero: float
    top: int = 255

    @classmethod
    def of(cls, graph: Graph, tensor: Tensor) -> Levels:
        """The reader of this activation. Raises Unsupported unless it has one valid scale, on up to 16 bits."""
        source = rounded_source(graph, tensor)
        if source is None or source.grid is None:
            raise Unsupported("an operand's parameters are known only at run time")
        grid = source.grid
        if not grid.dtype.is_integer or grid.levels > _MOST_LEVELS:
            raise Unsupported("an operand is not of an integer type of up to 16 bits")
        low, high = grid.output_range
        step = float((high - low).max()) / (grid.levels - 1)
        if np.ptp(low) or np.ptp(high) or not 0 < step < np.inf:
            raise Unsupported("an operand has no single valid scale")
        return cls(tensor, step, float(-low.max() / step), grid.levels - 1)

    def __call__(self, values: Values) -> Array:
        array = self.tensor.reals() if self.tensor.is_constant else values[self.tensor.key]
        unsigned = np.min_scalar_type(self.top)
        if array.dtype.kind == "f":
            reals = array if self.tensor.is_constant else Readout.of(self.tensor).reals(values)
            assert reals is not None
            return np.rint(np.nan_to_num(reals / self.step + self.zero)).clip(0, self.top).astype(unsigned)
        return array if array.dtype.kind == "u" else array.view(unsigned) ^ unsigned.type(self.top // 2 + 1)
