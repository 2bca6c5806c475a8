"""How far one tensor is from another."""

from math import nan

import numpy as np

from qinspect_kernels.formulas import reals_of, sqnr_db
from qinspect_kernels.grids import AffineGrid, Grid
from qinspect_kernels.layout import flat, flat_codes
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics.passes import distance_pass
from qinspect_kernels.statistics.records import DISTANCE


def flat_like(values: Array, x: Array) -> Array:
    """`values` as flat float32. Its shape must be x's, but for axes of one."""
    if values.shape != x.shape and values.squeeze().shape != x.squeeze().shape:
        raise ValueError(f"cannot compare a tensor of shape {x.shape} with one of shape {values.shape}")
    return flat(values)


class Distance:
    """The distance of a tensor from its reference, over any number of batches. NaN or Inf in either shows."""

    def __init__(self) -> None:
        self.count = 0
        self.sums = np.zeros(1, DISTANCE)

    def update(self, y: Array, reference: Array, *, grid: Grid | None = None) -> None:
        """Add a batch of both tensors. With a `grid`, y holds its codes."""
        if isinstance(grid, AffineGrid) and grid.scale.dtype == np.float32 and grid.is_per_tensor:
            values = flat_codes(y)
            scale = grid.scale.item()
            zero_point = grid.zero_point.item()
        else:
            values = flat(y if grid is None else reals_of(y, grid))
            scale = 1
            zero_point = 0
        distance_pass(values.dtype)(self.sums, values, scale, zero_point, flat_like(reference, y))
        self.count += y.size

    @np.errstate(invalid="ignore")
    def merge(self, other: "Distance") -> None:
        self.count += other.count
        for name in ("signal", "noise", "energy", "product"):
            self.sums[name] += other.sums[name]
        self.sums["max_error"] = np.maximum(self.sums["max_error"], other.sums["max_error"])

    @np.errstate(invalid="ignore")
    def _total(self, name: str) -> float:
        return float(self.sums[name].sum()) if self.count else nan

    @property
    def sqnr_db(self) -> float:
        return float(sqnr_db(self._total("signal"), self._total("noise")))

    @property
    def cosine(self) -> float:
        """The cosine of the two tensors: 1 if both are all zero, and 0 if just one is."""
        norms = self._total("signal") ** 0.5 * self._total("energy") ** 0.5
        if norms == 0:
            return float(self._total("noise") == 0)
        return float(np.clip(self._total("product") / norms, -1, 1))

    @property
    def max_error(self) -> float:
        return nan if np.isnan(self._total("noise")) else float(self.sums["max_error"].max())
