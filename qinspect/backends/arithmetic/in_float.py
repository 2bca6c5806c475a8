"""An integer layer that has no exact kernel, computed in float from its inputs' real values."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from qinspect.backends.arithmetic import operands
from qinspect.backends.arithmetic.float_formulas import FORMULAS, SIZED, UNARY
from qinspect.backends.arithmetic.operands import Outcome, Unsupported
from qinspect.model.graph import Formula, Layer, Tensor
from qinspect.model.quantizers import Limits
from qinspect_kernels.integer.tables import every_code, look_up
from qinspect_kernels.number_types import Array

_LEVELS_PER_TOLERATED_STEP = 256
"""Runtimes approximate these operators with tables and fixed point, to about one step of 8 bits."""


class InFloat:
    """The computation of a layer's formula. It must also be given the runtime's output, for its shape."""

    channel_axis = -1
    accumulator_bits = 0

    def __init__(self, layer: Layer, formula: Formula, rectifier: Limits | None) -> None:
        self._formula = formula
        self._output = layer.outputs[0]
        self._type = operands.number_type(self._output, "output")
        self._new = operands.tensor_parameters(self._output, "output")
        self._bounds = operands.output_bounds(layer, rectifier)
        self._inputs = [tensor for tensor in formula.operands if tensor is not None]
        if any(tensor.grid is None for tensor in self._inputs):
            raise Unsupported("an input has no scale and zero point that fit its shape")
        self._old = {t: operands.tensor_parameters(t, "input") for t in self._inputs if not t.is_constant}
        self.keys = operands.variable_keys(*self._inputs)
        self.tolerance = max(self._type.levels // _LEVELS_PER_TOLERATED_STEP, 1)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array]) -> Outcome:
        reals = self._finite(self._apply(values))
        steps = np.rint(reals / self._new.scale) + np.float32(self._new.zero_point)
        low, high, floor, ceiling = self._bounds
        saturated = int(np.count_nonzero((steps < floor) | (steps > ceiling)))
        return Outcome(np.nan_to_num(steps).clip(low, high).astype(self._type.container), reals, saturated=saturated)

    def stacks(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        rank = len(shapes[0]) if shapes else 0
        alike = len({(len(shape), shape[0]) for shape in shapes}) == 1
        constants_broadcast = all(x.ndim < rank or len(x) == 1 for x in self._constants.values() if x.ndim)
        mixes_samples = not {0, -rank}.isdisjoint(self._formula.settings.get("axes", ()))
        is_joined = self._formula.name == "concat" and bool(self._constants)
        return alike and constants_broadcast and not mixes_samples and not is_joined

    @cached_property
    def _constants(self) -> dict[Tensor, Array]:
        return {tensor: tensor.reals() for tensor in self._inputs if tensor.is_constant}

    @cached_property
    def _table(self) -> Array:
        """A unary formula's result for every code."""
        [(x, old)] = self._old.items()
        codes = every_code(operands.number_type(x, "input").container)
        return np.asarray(UNARY[self._formula.name](old.reals(codes), **self._formula.settings), np.float32)

    def _apply(self, values: Mapping[str, Array]) -> Array:
        name = self._formula.name
        if name in UNARY and self._old:
            return look_up(self._table, operands.codes(self._inputs[0], values))
        reals = self._constants | {x: old.reals(operands.codes(x, values)) for x, old in self._old.items()}
        shape = {"shape": values[self._output.key].shape} if name in SIZED else {}
        result = np.asarray(FORMULAS[name](*(reals[x] for x in self._inputs), **self._formula.settings, **shape))
        return self._without_rounding_noise(result) if name == "mean" else result

    def _finite(self, reals: Array) -> Array:
        """The values without NaN or Inf, which codes cannot hold. NaN becomes 0, and Inf saturates by one step."""
        reals = np.atleast_1d(reals).astype(np.float32, copy=False)
        if np.isfinite(reals).all():
            return reals
        below, above = self._new.reals(np.array([self._type.qmin - 1, self._type.qmax + 1]))
        return np.nan_to_num(reals, neginf=below, posinf=above)

    def _without_rounding_noise(self, means: Array) -> Array:
        """The means, with what only the input's rounding puts beyond the range brought back to it.

        The mean of centred values is 0 in the float model, so it gets a range narrower than one step of its input.
        Cutting that step's noise off is no error.
        """
        limits = np.sort(self._new.reals(np.array([self._type.qmin, self._type.qmax])))
        step = max((abs(old.scale) for old in self._old.values()), default=0)
        if limits[1] - limits[0] >= step:
            return means
        within = means.clip(*limits)
        return np.where(np.abs(means - within) <= step / 2, within, means)
