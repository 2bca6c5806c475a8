"""Counts the NaNs that no quantizer would see: those at the outputs, and those that a ReLU may turn into 0."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from qinspect.model.graph import Graph, Tensor, Values

_KEEP_FINITE = frozenset(("conv", "dense", "add", "sub", "identity", "reshape", "transpose", "clamp", "max_pool"))


class NanWatch:
    def __init__(self, graph: Graph) -> None:
        # Capturing a ReLU's input keeps the runtime from fusing it, so only those that could hold a NaN are watched.
        rectified = _unmetered(layer.inputs[0] for layer in graph.layers if layer.kind == "clamp")
        if rectified:  # the proof reads the float constants
            rectified -= _surely_finite(graph)
        self.counts = Counter({tensor.key: 0 for tensor in _unmetered(graph.outputs) | rectified})
        """By `Tensor.key`."""

    def update(self, values: Values) -> None:
        for key in self.counts:
            array = values.get(key)
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size and np.isnan(array.max()):
                self.counts[key] += int(np.isnan(array).sum())

    def merge(self, other: NanWatch) -> None:
        self.counts.update(other.counts)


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
