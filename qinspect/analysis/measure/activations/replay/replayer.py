"""One layer's replay, as a state that streams, pickles and merges."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from msgspec import structs

from qinspect.analysis.measure.activations.stacking import Shapes
from qinspect.analysis.measure.summaries import measurement_of
from qinspect.backends.arithmetic import Computation
from qinspect.model.graph import Layer, Values
from qinspect.model.measurements import Measurement, Replay
from qinspect.model.quantizers import Limits
from qinspect.wording import counted
from qinspect_kernels.integer.accumulators import AccumulatorSummary
from qinspect_kernels.integer.transpose import to_channels_last
from qinspect_kernels.statistics import Meter


class Replayer:
    """Computes one integer layer again on each batch, and keeps figures of what happens inside it.

    Its result belongs to `tensor`: the layer's output or, where that has no quantizer, its weights.
    A pickled copy leaves the layer behind. It can be merged and give its result, but not be updated.
    """

    def __init__(self, layer: Layer, arithmetic: str, computation: Computation, clamp: Limits | None) -> None:
        output = layer.outputs[0]
        owner = output if output.quantizer is not None else layer.input(1)
        assert owner is not None
        self.tensor = owner.name
        self.keys = (*computation.keys, output.key)
        steps = computation.tolerance
        self._arithmetic = f"float, give or take {counted(steps, 'step')}" if steps else arithmetic
        self._computation = computation
        self._channel_axis = computation.channel_axis
        self._accumulator_bits = computation.accumulator_bits
        self._meter = None
        if output.grid is not None:
            self._meter = Meter(output.grid, channel_axis=-1 if self._accumulator_bits else None, clamp=clamp)
        self._accumulators = AccumulatorSummary()
        self._changed: Counter[str] = Counter()
        self._outputs = self._mismatched = self._saturated = 0
        self._failure: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_computation"}

    @property
    def meters_output(self) -> bool:
        """Whether it has metered its output so far, channels included, which leaves only the distance to a tap."""
        return bool(self._meter and self._accumulator_bits and self._outputs and not self._failure)

    def stacks(self, shapes: Shapes) -> bool:
        return self._computation.stacks([shapes[key] for key in self.keys[:-1]])

    def update(self, values: Values) -> None:
        if not all(key in values for key in self.keys):
            self._failure = "the runtime did not return its layer's inputs"
        if self._failure or not (expected := np.asarray(values[self.keys[-1]])).size:
            return
        try:
            outcome = self._computation(values)
            expected = expected.reshape(outcome.stored.shape)
        except ValueError as error:
            self._failure = str(error)
            return
        self._outputs += expected.size
        stored = outcome.stored
        if self._channel_axis == 1:  # compare them in the order in which the kernels wrote theirs
            stored = to_channels_last(stored)
            expected = to_channels_last(expected)
        tolerance = self._computation.tolerance
        differs = np.abs(stored.astype(np.int32) - expected) > tolerance if tolerance else stored != expected
        mismatched = int(np.count_nonzero(differs))
        if mismatched and not all(np.isfinite(values[key]).all() for key in self._computation.keys):
            self._failure = "its layer's input holds NaN or Inf, for which no rounding is defined"
        self._mismatched += mismatched
        self._saturated += outcome.saturated
        self._changed.update(outcome.changed)
        if outcome.accumulators is not None:
            self._accumulators.update(outcome.accumulators)
        if self._meter is not None and outcome.reals is not None:
            self._meter.update(outcome.reals)

    def merge(self, other: Replayer) -> None:
        if self._meter is not None and other._meter is not None:
            self._meter.merge(other._meter)
        self._accumulators.merge(other._accumulators)
        self._changed.update(other._changed)
        self._outputs += other._outputs
        self._mismatched += other._mismatched
        self._saturated += other._saturated
        self._failure = self._failure or other._failure

    def result(self) -> Measurement:
        if self._failure or not self._outputs:
            return Measurement(gap=f"not replayed: {self._failure or 'its layer gave no values'}")
        replay = Replay(
            rounding=self._arithmetic,
            mismatched=self._mismatched,
            saturated=self._saturated / self._outputs,
            changed_by={
                name: count / self._outputs for name, count in self._changed.items() if name != self._arithmetic
            },
        )
        if self._accumulator_bits:
            replay = structs.replace(
                replay,
                accumulator_bits=self._accumulator_bits,
                accumulator_min=self._accumulators.minimum,
                accumulator_max=self._accumulators.maximum,
                spare_bits=self._accumulator_bits - self._accumulators.bits,
                accumulators=self._accumulators.histogram(),
            )
        if self._meter is None:
            return Measurement(replay=replay)
        return structs.replace(measurement_of(self._meter.summary(), "replay", self._channel_axis), replay=replay)
