"""Undoes the equalization of a convolutional network, whose gains the graph shows the model to make up for.

A gain is in the filters that make a channel, and its inverse in those that read it. Either may be rounded too coarsely
to show it, as in a depthwise layer with one scale, so each gain is fitted to them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from qinspect.analysis.study.constants.neighbours import Neighbours
from qinspect.analysis.study.constants.rescaling import FOLDED
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.graph import Layer, Tensor
from qinspect.model.packed import RowReader
from qinspect.model.ties import tied_groups
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.number_types import Array

_LAYOUTS = ("OI", "OI*", "O*I", "1*O")
_SURVEYED = 6
"""So many of the smallest convolutions are looked at first, which keeps other models quick."""
_FEWEST_LAYERS = 2
"""A gain that shows in only one layer is damage, since nothing makes up for it."""
_EXPLAINED = 0.25
"""Gains must cut a layer's squared error to this share."""
_HELPED = 0.75
"""Most other layers must fall to this share. Mild gains, as along a residual stream, explain no more than that."""
_SWEEPS = 16
_BIAS_TRUST = 0.01
"""A bias may have been corrected, so it only decides the gain of a channel whose weights all round to zero."""
_FLOAT_STEP = 1e-4
"""Float weights count as if they had a step of this share of their peak."""
_TINY = 1e-100

Gains = Mapping[Tensor, Array]


class _Fit:
    """The sums that give a layer's squared error in steps, as [groups, outputs of one, inputs of one]."""

    def __init__(self, layer: Layer, neighbours: Neighbours, pairs: Mapping[Tensor, Tensor]) -> None:
        x, weights = layer.inputs[:2]
        assert x is not None and weights is not None
        self.layer = layer
        self.x = x
        self.y = layer.outputs[0]
        self.weights = weights
        stored, floats = (layer.filters(each.reals()).astype(np.float64) for each in (weights, pairs[weights]))
        self.folded = neighbours.folded_gain(weights)
        """The gains of the reference's steps after the layer, which its filters hold besides those that are fitted."""
        if self.folded is not None:
            floats *= self.folded.reshape(-1, *[1] * (floats.ndim - 1))
        step = _FLOAT_STEP * np.abs(stored).max() if weights.grid is None else np.abs(weights.grid.step)
        steps = layer.filters(np.broadcast_to(step + _TINY, weights.static_shape or ()))
        groups = layer.groups
        stored, floats = ((a / steps).reshape(groups, len(a) // groups, a.shape[1], -1) for a in (stored, floats))
        self._total = np.vdot(stored, stored)
        self.cross = np.einsum("goik,goik->goi", stored, floats)
        self.energy = np.einsum("goik,goik->goi", floats, floats)
        self._bias_gains = np.zeros(groups * stored.shape[1])
        bias = layer.input(2)
        if (
            self.folded is None
            and bias in pairs
            and bias
            and bias.is_constant
            and not bias.misfit
            and bias.value_count == self._bias_gains.size
        ):
            self._bias_gains = np.nan_to_num(bias.reals().ravel() / pairs[bias].reals().ravel(), posinf=0).clip(0)

    def sides(self, gains: Gains) -> tuple[Array, Array]:
        """What the outputs and the inputs are multiplied by, lined up with the sums."""
        groups, outputs, inputs = self.cross.shape
        after = gains.get(self.y, np.ones(groups * outputs)).reshape(groups, outputs, 1)
        return after, 1 / gains.get(self.x, np.ones(groups * inputs)).reshape(groups, 1, inputs)

    def error(self, gains: Gains) -> float:
        factors = np.multiply(*self.sides(gains))
        return float(self._total + np.sum(factors * (factors * self.energy - 2 * self.cross)))

    def estimate(self, gains: Gains, *, of_outputs: bool) -> tuple[Array, Array]:
        """The logarithms of one side's gains, given the other's, and how much each can be relied on."""
        other = self.sides(gains)[of_outputs]
        axis = 2 if of_outputs else 1
        cross = (self.cross * other).sum(axis).ravel()
        is_shown = cross > 0
        factor = np.where(is_shown, cross / (self.energy * other**2).sum(axis).ravel(), 1)
        trust = np.where(is_shown, cross * factor, 0)
        if not of_outputs:
            return -np.log(factor), trust
        by_bias = ~is_shown & (self._bias_gains > 0)
        return np.log(np.where(by_bias, self._bias_gains, factor)), np.where(by_bias, _BIAS_TRUST, trust)


def equalized_weights(
    weights: Mapping[Tensor, PairedWeight], neighbours: Neighbours, pairs: Mapping[Tensor, Tensor]
) -> dict[Tensor, PairedWeight]:
    """The weights and biases that hold gains, with their factors. There are none unless most layers show them."""
    graph = neighbours.graph
    twins = {layer: twin for layer in graph.layers if (twin := _twin(layer, weights, pairs))}
    convolutions = sorted((layer for layer in twins if layer.kind == "conv"), key=lambda each: twins[each].value_count)
    if not any(_shows_gains(_Fit(layer, neighbours, pairs)) for layer in convolutions[:_SURVEYED]):
        return {}
    fits = [_Fit(layer, neighbours, pairs) for layer in twins]
    gains = _fitted_gains(fits, tied_groups(graph, twins, dict.fromkeys(graph.tensors, 0), ()))
    touched = [fit for fit in fits if fit.x in gains or fit.y in gains]
    errors = [(fit.error(gains), fit.error({})) for fit in touched]
    explained, helped = (sum(new < share * old for new, old in errors) for share in (_EXPLAINED, _HELPED))
    if explained < _FEWEST_LAYERS or helped < len(touched) / 2:
        return {}
    return dict(pair for fit in touched for pair in _with_factors(fit, gains, weights))


def _twin(layer: Layer, weights: Mapping[Tensor, PairedWeight], pairs: Mapping[Tensor, Tensor]) -> Tensor | None:
    """The twin of a layer's weights, if it is laid out as they are, and their rows are the layer's outputs."""
    tensor = layer.input(1)
    if layer.kind not in PRODUCTS or layer.weight_layout not in _LAYOUTS or tensor is None or tensor not in weights:
        return None
    twin = pairs.get(tensor)
    if twin is None or not weights[tensor].twins or twin.static_shape != tensor.static_shape:
        return None
    shape = weights[tensor].shape
    output_axis = len(shape) - 1 if layer.weight_layout == "1*O" else 0
    is_by_output = tensor.grid is None or (
        tensor.grid.block is None and tensor.grid.channel_axis in (None, output_axis)
    )
    groups = layer.groups
    return twin if len(shape) > 1 and is_by_output and shape[output_axis] % groups == 0 else None


def _shows_gains(fit: _Fit) -> bool:
    """Whether a gain for each output, or one for each input, explains most of the layer's error."""
    after = {fit.y: np.exp(fit.estimate({}, of_outputs=True)[0])}
    both = after | {fit.x: np.exp(fit.estimate(after, of_outputs=False)[0])}
    return fit.error(both) < _EXPLAINED * fit.error({})


def _fitted_gains(fits: list[_Fit], groups: list[list[Tensor]]) -> dict[Tensor, Array]:
    """Each group's gains. The first sweep goes forward, and trusts only the layers that make them."""
    numbers = {tensor: number for number, group in enumerate(groups) for tensor in group}
    sides: dict[int, list[tuple[_Fit, bool]]] = defaultdict(list)
    for fit in fits:
        for tensor, is_output in ((fit.x, False), (fit.y, True)):
            if tensor in numbers:
                sides[numbers[tensor]].append((fit, is_output))
    gains: dict[Tensor, Array] = {}
    for sweep in range(_SWEEPS):
        for number, around in sides.items():
            estimates = [fit.estimate(gains, of_outputs=is_output) for fit, is_output in around]
            if len({len(logs) for logs, _ in estimates}) == 1:
                logs, trust = np.array(estimates if sweep else estimates[:1]).swapaxes(0, 1)
                mean = (logs * trust).sum(0) / trust.sum(0).clip(_TINY)
                gains |= dict.fromkeys(groups[number], np.exp(np.nan_to_num(mean)))
    return gains


def _with_factors(
    fit: _Fit, gains: Gains, weights: Mapping[Tensor, PairedWeight]
) -> Iterator[tuple[Tensor, PairedWeight]]:
    weight = weights[fit.weights]
    after, before = fit.sides(gains)
    if fit.folded is not None:
        after = after * fit.folded.reshape(after.shape)
    if before.shape[2] == 1:  # a depthwise filter reads one channel
        yield fit.weights, replace(weight, row_factors=np.float32(after * before).ravel())
    else:
        columns = np.empty((len(before), *weight.shape[1:]), np.float32)
        np.moveaxis(fit.layer.filters(columns), (0, 1), (-2, -1))[...] = before[:, 0]
        weight = replace(weight, row_factors=np.float32(after).ravel())
        yield fit.weights, _with_columns(weight, columns.reshape(len(columns), -1))
    bias = fit.layer.input(2)
    if bias in weights and bias is not None and weights[bias].shape == (after.size,):
        scaled = replace(weights[bias], row_factors=np.float32(after).ravel())
        yield bias, scaled if fit.folded is None else scaled.set_aside(FOLDED)


def _with_columns(weight: PairedWeight, by_group: Array) -> PairedWeight:
    """The weight with factors for its columns. Those that differ from group to group go into its twins."""
    if len(by_group) == 1:
        return replace(weight, column_factors=by_group[0])
    group_of_row = np.repeat(np.arange(len(by_group)), weight.shape[0] // len(by_group))

    def open_scaled(open_twin: Callable[[], RowReader]) -> RowReader:
        twin = open_twin()
        return lambda piece: twin(piece) * by_group[group_of_row[piece]]

    return replace(weight, twins=tuple(partial(open_scaled, each) for each in weight.twins))
