"""Addition, requantizing, and the comparisons and choices that requantize their inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from qinspect.backends.arithmetic import operands
from qinspect.backends.arithmetic.operands import Outcome, Unsupported
from qinspect.backends.arithmetic.roundings import add_rounding, requantize_rounding
from qinspect.backends.records import ARITHMETICS, Arithmetic
from qinspect.model.graph import Layer
from qinspect.model.quantizers import Limits
from qinspect_kernels.formulas import codes_of, saturate
from qinspect_kernels.integer.roundings import REQUANTIZINGS, Parameters, added, requantized
from qinspect_kernels.integer.tables import every_code, look_up
from qinspect_kernels.number_types import Array

_COMBINE: dict[str, Callable[..., Array]] = {
    "quantize": np.asarray,
    "add": np.add,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "where": np.where,
}
_SATURATED = 1 << len(ARITHMETICS)
_FLAG = np.min_scalar_type(_SATURATED).type


class _Results(NamedTuple):
    codes: Array
    reals: Array
    flags: Array
    """A bit for each arithmetic that gives another code, and then _SATURATED."""


class Elementwise:
    """The computation of one elementwise layer on codes. Inputs of 16 bits in all are looked up in a table."""

    channel_axis = -1
    accumulator_bits = 0
    tolerance = 0

    def __init__(self, layer: Layer, arithmetic: Arithmetic, rectifier: Limits | None) -> None:
        output = layer.outputs[0]
        self._layer = layer
        self._arithmetic = arithmetic
        self._type = operands.number_type(output, "output")
        inputs = [tensor for tensor in layer.inputs if tensor is not None]
        if len(inputs) != {"quantize": 1, "where": 3}.get(layer.kind, 2):
            raise Unsupported(f"the layer has {len(inputs)} inputs")
        self.keys = operands.variable_keys(*inputs)
        self._conditions, self._inputs = (inputs[:1], inputs[1:]) if layer.kind == "where" else ([], inputs)
        self._from_float = layer.kind == "quantize" and inputs[0].quantizer is None
        if self._from_float:
            self._grid = operands.grid_of(output, "output")
            return
        self._types = [operands.number_type(tensor, "input") for tensor in self._inputs]
        self._old = [operands.tensor_parameters(tensor, "input") for tensor in self._inputs]
        self._new = operands.tensor_parameters(output, "output")
        self._bounds = operands.output_bounds(layer, rectifier)
        self._tabled = not self._conditions and sum(dtype.container.itemsize for dtype in self._types) <= 2

    def __call__(self, values: Mapping[str, Array]) -> Outcome:
        if self._from_float:
            reals = operands.stored(self._inputs[0], values).astype(np.float32, copy=False)
            return Outcome(codes_of(reals, self._grid).astype(self._type.container), reals)
        inputs = [operands.codes(tensor, values) for tensor in self._inputs]
        if self._tabled:
            index = (
                inputs[0] if len(inputs) == 1 else inputs[0].view(np.uint8) * np.uint16(256) | inputs[1].view(np.uint8)
            )
            codes, reals, flags = (look_up(table, np.asarray(index)) for table in self._tables)
        else:
            codes, reals, flags = self._compute(
                [operands.stored(tensor, values) for tensor in self._conditions], inputs
            )
        changed = {
            arithmetic.name: int(np.count_nonzero(flags & (1 << bit)))
            for bit, arithmetic in enumerate(ARITHMETICS.values())
            if not (arithmetic.only_requantizes_differently and self._layer.kind == "add")
        }
        return Outcome(codes, reals, saturated=int(np.count_nonzero(flags & _SATURATED)), changed=changed)

    def stacks(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return len(set(shapes)) == 1 and not any(tensor.is_constant for tensor in (*self._conditions, *self._inputs))

    @cached_property
    def _tables(self) -> _Results:
        return self._compute(
            [], np.meshgrid(*(every_code(t.container) for t in self._types), indexing="ij", sparse=True)
        )

    @np.errstate(all="ignore")
    def _compute(self, conditions: Sequence[Array], inputs: Sequence[Array]) -> _Results:
        combine = _COMBINE[self._layer.kind]
        low, high, floor, ceiling = self._bounds
        ratios = [float(old.scale / self._new.scale) for old in self._old]

        def roundings(arithmetic: Arithmetic) -> tuple[Any, ...]:
            if self._layer.kind == "add":
                return (add_rounding(arithmetic, self._type, ratios, inputs[0].shape != inputs[1].shape),)
            sources = zip(self._types, ratios, strict=True)
            return tuple(requantize_rounding(arithmetic, source, self._type, ratio) for source, ratio in sources)

        @cache
        def unsaturated(chosen: tuple[Any, ...]) -> Array:
            if self._layer.kind == "add":
                return added(inputs[0], inputs[1], self._old[0], self._old[1], self._new, chosen[0])
            indices = map(REQUANTIZINGS.index, chosen)
            return combine(*conditions, *map(requantized, inputs, self._old, repeat(self._new), indices))

        own = unsaturated(roundings(self._arithmetic))
        codes = saturate(own, low, high)
        flags = ((own < floor) | (own > ceiling)) * _FLAG(_SATURATED)
        for bit, arithmetic in enumerate(ARITHMETICS.values()):
            flags |= (saturate(unsaturated(roundings(arithmetic)), low, high) != codes) * _FLAG(1 << bit)
        reals = combine(*conditions, *map(Parameters.reals, self._old, inputs))
        return _Results(codes.astype(self._type.container), reals, flags)
