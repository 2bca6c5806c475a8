"""Measures tensors that have no quantizer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from qinspect.analysis.measure.activations.positions import without_padding
from qinspect.analysis.measure.readout import Readout
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.measurements import Accumulated, Measurement, Observed
from qinspect.model.operators import RECURRENT_OPS
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES_AND_CASTS, PRODUCTS, walk_back, walk_forward
from qinspect_kernels.statistics import Distance

_KEEP_FINITE = frozenset(("conv", "dense", "add", "sub", "identity", "reshape", "transpose", "clamp", "max_pool"))
_FINISHES = CASTS_AND_CLAMPS | {"add", "scale"}
"""What may follow a product within its layer: a bias, a batch normalization and a ReLU."""


@dataclass
class FloatTap:
    """Measures one float tensor's values, and their distance from its twin's. It streams, pickles and merges."""

    key: str
    twin: Readout | None
    count: int = 0
    nan: int = 0
    inf: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    squares: float = 0.0
    distance: Distance = field(default_factory=Distance)

    def update(self, values: Values, reference: Values) -> None:
        x = values.get(self.key)
        if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or not x.size:
            return
        expected = self.twin and self.twin.reals(reference)
        if isinstance(expected, np.ndarray) and expected.shape == x.shape:
            self.distance.update(*without_padding(np.asarray(x, np.float32), np.asarray(expected, np.float32), values))
        self.count += x.size
        low, high = x.min(), x.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            self.nan += int(np.isnan(x).sum())
            self.inf += int(np.isinf(x).sum())
            x = x[np.isfinite(x)]
            low, high = x.min(initial=math.inf), x.max(initial=-math.inf)
        self.minimum = min(self.minimum, float(low))
        self.maximum = max(self.maximum, float(high))
        self.squares += float(np.einsum("i,i", x.ravel(), x.ravel(), dtype=np.float64))

    def merge(self, other: FloatTap) -> None:
        self.count += other.count
        self.nan += other.nan
        self.inf += other.inf
        self.minimum = min(self.minimum, other.minimum)
        self.maximum = max(self.maximum, other.maximum)
        self.squares += other.squares
        self.distance.merge(other.distance)

    def result(self) -> Measurement:
        rms = math.sqrt(self.squares / max(self.count - self.nan - self.inf, 1))
        observed = Observed(
            count=self.count, minimum=self.minimum, maximum=self.maximum, rms=rms, nan=self.nan, inf=self.inf
        )
        accumulated = Accumulated(self.distance.sqnr_db, self.distance.cosine) if self.distance.count else None
        return Measurement(observed=observed, accumulated=accumulated)


def plan_float_taps(graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> list[FloatTap]:
    """Taps on the outputs, before a ReLU that may turn a NaN into 0, and around layers whose activations are float."""
    # Capturing a ReLU's input keeps the runtime from fusing it, so only those that could hold a NaN are watched.
    rectified = _unmetered(layer.inputs[0] for layer in graph.layers if layer.kind == "clamp")
    if rectified:  # the proof reads the float constants
        rectified -= _surely_finite(graph)
    watched = _unmetered(graph.outputs) | rectified
    if reference is not None:
        watched |= _around_weights(graph, reference, pairs)
    twins = {tensor: Readout.of(pairs[tensor]) for tensor in watched if tensor in pairs}
    return [FloatTap(tensor.key, twins.get(tensor)) for tensor in graph.tensors if tensor in watched]


def _around_weights(graph: Graph, reference: Graph, pairs: Mapping[Tensor, Tensor]) -> set[Tensor]:
    """The inputs and results of the layers that have weights, where no quantizer's tap compares them already.

    The reference says where a layer ends, since it has none of the casts and scalings that quantizing adds.
    """
    accumulators = {tensor for layer in graph.layers if layer.accumulates for tensor in layer.outputs}
    counterparts = {
        pairs[tensor]: tensor
        for tensor in graph.tensors
        if tensor in pairs and tensor not in accumulators and not tensor.scope and tensor not in graph.inputs
    }
    tapped = {pairs.get(tensor) for tensor in graph.quantized.values()}
    ends = [end for layer in reference.layers if layer.kind in PRODUCTS for end in _ends(reference, layer)]
    ends += [[result] for layer in reference.layers if layer.op in RECURRENT_OPS for result in layer.outputs]
    untapped = [end for end in ends if tapped.isdisjoint(end)]
    return _unmetered(next(filter(None, map(counterparts.get, end)), None) for end in untapped)


def _ends(reference: Graph, layer: Layer) -> Iterator[list[Tensor]]:
    """The tensors that can stand for a weighted layer's input, and then those for its result, best first."""
    if not layer.outputs or not any(t.is_constant for t in walk_back(reference, layer.input(1), MOVES_AND_CASTS)):
        return
    yield list(walk_back(reference, layer.input(0), MOVES_AND_CASTS))
    stages = [layer.outputs[0]]
    for tensor in islice(walk_forward(reference, layer.outputs[0], _FINISHES), 1, None):
        step = reference.producer(tensor)
        if step is None or sum(not operand.is_constant for operand in step.inputs if operand) > 1:
            break
        stages.append(tensor)
    yield stages[::-1]


def _unmetered(tensors: Iterable[Tensor | None]) -> set[Tensor]:
    return {tensor for tensor in tensors if tensor and tensor.quantizer is None and not tensor.is_constant}


def _surely_finite(graph: Graph) -> set[Tensor]:
    """The sums and products of soundly quantized tensors and finite constants."""
    finite: set[Tensor] = set()
    for layer in graph.layers:
        if layer.kind in _KEEP_FINITE and all(t in finite or _starts_finite(t) for t in layer.inputs if t):
            finite.update(layer.outputs)
    return finite


def _starts_finite(tensor: Tensor) -> bool:
    if tensor.quantizer is None:
        return tensor.load is not None and bool(np.isfinite(tensor.load()).all())
    grid = tensor.grid
    # A float8 code can itself be NaN.
    return grid is not None and grid.dtype.is_integer and not grid.invalid.any()
