"""Puts LSTMs in integers, for onnxruntime's kernel that ranges their input and state at run time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qinspect.analysis.tune.rebuild.rounding import round_nearest
from qinspect.analysis.tune.rebuild.sites import find_recurrent_weights
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.recipe import Codes, NewLstm


@dataclass(frozen=True, eq=False)
class Lstm:
    """An LSTM with constant weights, which are [directions, gates, inputs]."""

    layer: Layer
    x: Tensor
    weights: Tensor
    state_weights: Tensor

    @property
    def size(self) -> int:
        return self.weights.value_count + self.state_weights.value_count


def find_lstms(graph: Graph) -> list[Lstm]:
    """The LSTMs that the integer kernel can run. It takes time as the first axis."""
    constants = set(find_recurrent_weights(graph))
    found = []
    for layer in graph.layers:
        if layer.op == "LSTM" and not layer.outputs[0].scope and not layer.settings().get("layout"):
            x, weights, state_weights = layer.inputs[:3]
            if x and weights and state_weights and {weights, state_weights} <= constants:
                found.append(Lstm(layer, x, weights, state_weights))
    return found


def quantize_lstm(lstm: Lstm) -> tuple[NewLstm, float]:
    """The layer with codes that cannot saturate, and their noise over the weights' energy."""
    weights, noise = _rounded(lstm.weights)
    state_weights, state_noise = _rounded(lstm.state_weights)
    return NewLstm(lstm.layer, weights, state_weights), noise + state_noise


def _rounded(weights: Tensor) -> tuple[Codes, float]:
    rows = np.concatenate(weights.reals())
    codes = round_nearest(rows, "half")
    error = np.square(codes.reals() - rows, dtype=np.float64).sum()
    return codes, float(error / (np.square(rows, dtype=np.float64).sum() or 1))
