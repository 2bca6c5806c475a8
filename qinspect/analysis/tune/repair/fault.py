"""One fault to mend, with what its remedies share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qinspect.analysis.tune.repair.plan import Plan, Step, make_step
from qinspect.analysis.tune.repair.refit import described
from qinspect.model.edits import Edit
from qinspect.model.findings import Finding
from qinspect.model.graph import Layer, Tensor
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Fixed, Limits
from qinspect.model.repair import Action, Change
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array


class Cannot(Exception):
    """Why a fault cannot be repaired."""


@dataclass(frozen=True)
class Fault:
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
            raise Cannot(str(self.tensor.misfit or "its parameters are not stored in the file"))
        return self.tensor.grid

    def step(self, edit: Edit, what: str | None = None, action: Action = "mend") -> Step:
        if action != "mend" and not self.plan.affords([edit.tensor]):
            raise Cannot("it needs more bits, and the budget is used up")
        return make_step(action, [edit], what or described(self.tensor, edit), self.finding.rule)

    def products(self, position: int) -> list[Layer]:
        """The dense and convolution layers that take the tensor as this input."""
        layers = self.plan.editor.graph.consumers(self.tensor)
        return [layer for layer in layers if layer.kind in PRODUCTS and layer.input(position) is self.tensor]

    def with_entries(self, chosen: Array, *parameters: Array | float) -> Fixed:
        """The quantizer with these parameters where `chosen`, and its own elsewhere."""
        grid, old = self.grid, self.tensor.quantizer
        new = [np.where(chosen, p, q).astype(q.dtype) for p, q in zip(parameters, grid.parameters, strict=True)]
        assert isinstance(old, Fixed)
        return old.with_parameters(*new)

    def left_in_float(self, otherwise: str) -> Step:
        study = self.plan.editor.study
        if study.graph.format != "encodings" and self.tensor.name not in study.engine.switchable:
            raise Cannot(otherwise)
        return self.step(self.plan.editor.edit(self.tensor, None), action="float")

    def stale_bias(self, what: str = "requantized at input scale x weight scale") -> Step:
        return Step(Change("mend", (self.tensor.name,), what, self.finding.rule), (), (self.tensor.name,))
