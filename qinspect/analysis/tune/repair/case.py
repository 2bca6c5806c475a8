"""One fault to mend, with what its remedies share."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from qinspect import engines
from qinspect.analysis.tune.repair.plan import Plan, Step, step
from qinspect.analysis.tune.repair.refit import described
from qinspect.model.edits import Edit
from qinspect.model.findings import Finding
from qinspect.model.graph import Layer, Tensor
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Affine, FakeRange, Limits
from qinspect.model.repair import Action, Change
from qinspect_kernels.formulas import parameters_of
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array


class Cannot(Exception):
    """Why a fault cannot be repaired."""


@dataclass(frozen=True)
class Case:
    """One tensor of one finding."""

    plan: Plan
    tensor: Tensor
    finding: Finding
    seen: Measurement | None
    """The values that reach an activation's quantizer in float, if there are inputs."""
    proved: Limits | None

    @property
    def grid(self) -> Grid:
        if self.tensor.grid is None:
            raise Cannot("its parameters are not stored in the file")
        return self.tensor.grid

    def step(self, edit: Edit, what: str | None = None, action: Action = "mend") -> Step:
        if action != "mend" and not self.plan.affords([edit.tensor]):
            raise Cannot("it needs more bits, and the budget is used up")
        return step(action, [edit], what or described(self.tensor, edit), self.finding.rule)

    def products(self, position: int) -> list[Layer]:
        """The dense and convolution layers that take the tensor as this input."""
        layers = self.plan.editor.graph.consumers(self.tensor)
        return [layer for layer in layers if layer.kind in ("dense", "conv") and layer.input(position) is self.tensor]

    def with_entries(self, chosen: Array, *parameters: Array | float) -> Affine | FakeRange:
        """The quantizer with these parameters where `chosen`, and its own elsewhere."""
        grid, old = self.grid, self.tensor.quantizer
        new = [np.where(chosen, p, q).astype(q.dtype) for p, q in zip(parameters, parameters_of(grid), strict=True)]
        if isinstance(old, FakeRange):
            return FakeRange(new[0], new[1], new[2], new[3], old.levels)
        assert isinstance(old, Affine)
        shape = old.scale.shape if old.scale.size == new[0].size else (-1,)
        return replace(old, scale=new[0].reshape(shape), zero_point=new[1].reshape(shape))

    def left_in_float(self, otherwise: str) -> Step:
        if self.tensor.name not in engines.liftable(self.plan.editor.graph):
            raise Cannot(otherwise)
        return self.step(self.plan.editor.edit(self.tensor, None), action="float")

    def stale_bias(self, what: str = "requantized at input scale x weight scale") -> Step:
        return Step(Change("mend", (self.tensor.name,), what, self.finding.rule), (), (self.tensor.name,))
