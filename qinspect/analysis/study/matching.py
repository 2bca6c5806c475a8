"""Finds each tensor's counterpart in the float reference: by name where that works, otherwise by structure."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from statistics import median

import numpy as np

from qinspect.analysis.study.clamps import can_stand_for, sole_clamp
from qinspect.errors import wrong_reference
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import CASTS, CASTS_AND_CLAMPS, MOVES_AND_CASTS, walk_back
from qinspect_kernels.number_types import Array

_SURVEYED_WEIGHTS = 16
_OUTPUT_AXES = {"OI": 0, "OI*": 0, "O*I": 0, "GOI*": 0, "IO": -1, "IO*": 1, "1*O": -1}


def _compatible(tensor: Tensor, twin: Tensor) -> bool:
    if tensor.is_constant != twin.is_constant or twin.scope:
        return False
    if tensor.shape is None or twin.shape is None:
        return True
    if tensor.is_constant:  # weights may be stored transposed, or reshaped into groups
        return _size(tensor) == _size(twin)
    return len(tensor.shape) == len(twin.shape) and all(
        not (a & b).is_empty for a, b in zip(tensor.shape[1:], twin.shape[1:], strict=True)
    )


def _size(constant: Tensor) -> int:
    return math.prod(size.low for size in constant.shape or ())


def stored_constant(graph: Graph, tensor: Tensor | None) -> Tensor | None:
    """The constant that this tensor is, or merely rearranges."""
    return next((source for source in walk_back(graph, tensor, MOVES_AND_CASTS) if source.is_constant), None)


class _Matcher:
    def __init__(self, graph: Graph, reference: Graph) -> None:
        self.graph = graph
        self.reference = reference
        self.pairs: dict[Tensor, Tensor] = {}
        self._claimed: set[Layer] = set()

    def by_name(self) -> None:
        index: dict[tuple[bool, str], Tensor] = {}
        for twin in self.reference.tensors:
            index.setdefault((twin.is_constant, twin.name), twin)
        for twin in self.reference.tensors:
            for alias in twin.aliases:
                index.setdefault((twin.is_constant, alias), twin)
        for tensor in self.graph.tensors:
            if self.graph.unrounded(tensor) is None:
                twins = (index.get((tensor.is_constant, name)) for name in (tensor.name, *tensor.aliases))
                if found := next((twin for twin in twins if twin and _compatible(tensor, twin)), None):
                    self.pairs[tensor] = found

    def by_position(self, tensors: tuple[Tensor, ...], twins: tuple[Tensor, ...]) -> None:
        if len(tensors) == len(twins):
            for tensor, twin in zip(tensors, twins, strict=True):
                if _compatible(tensor, twin):
                    self.pairs.setdefault(tensor, twin)

    def by_structure(self) -> None:
        for layer in self.graph.layers:
            if not layer.outputs:
                continue
            if layer.kind in CASTS:
                if layer.inputs[0] in self.pairs and _compatible(layer.outputs[0], self.pairs[layer.inputs[0]]):
                    self._pair(layer.outputs[0], self._rounded(self.pairs[layer.inputs[0]]))
            elif (twin := self._named_twin(layer) or self._structural_twin(layer)) is not None:
                self._pair_layers(layer, twin)

    def _rounded(self, twin: Tensor) -> Tensor:
        """What the reference goes on with, if it quantizes this tensor too. Its range may hold a ReLU."""
        readers = self.reference.consumers(twin)
        rounds = len(readers) == 1 and readers[0].kind == "quantize" and twin.quantizer is None
        return readers[0].outputs[0] if rounds and isinstance(readers[0].outputs[0].quantizer, Affine) else twin

    def _named_twin(self, layer: Layer) -> Layer | None:
        """The twin of a layer whose output is matched. A quantizer may have absorbed the ReLU after it."""
        output = self.pairs.get(layer.outputs[0])
        twin = None if output is None else self.reference.producer(output)
        if twin is not None and twin.kind == "clamp" and layer.kind != "clamp" and twin.inputs[0] is not None:
            twin = self.reference.producer(twin.inputs[0])
        return twin if twin is not None and twin.kind == layer.kind else None

    def _followers(self, tensor: Tensor, depth: int = 0) -> Iterator[Layer]:
        """The reference's layers that take this tensor, looking through casts and ReLUs."""
        for layer in self.reference.consumers(tensor):
            yield layer
            if layer.kind in CASTS_AND_CLAMPS and depth < 4:
                yield from self._followers(layer.outputs[0], depth + 1)

    def _structural_twin(self, layer: Layer) -> Layer | None:
        """The only layer of the same kind and shapes that takes the same inputs."""
        known = [self.pairs[t] for t in layer.inputs if t in self.pairs and t is not None and not t.is_constant]
        if not known or layer.outputs[0] in self.pairs:
            return None
        common = set.intersection(*(set(self._followers(tensor)) for tensor in known))
        candidates = [twin for twin in common - self._claimed if self._alike(layer, twin)]
        if len(candidates) > 1:  # parallel branches, which only their weights' names tell apart
            candidates = [c for c in candidates if any(self.pairs.get(a) is b for a, b in self._constants(layer, c))]
        return candidates[0] if len(candidates) == 1 else None

    def _alike(self, layer: Layer, twin: Layer) -> bool:
        if twin.kind != layer.kind or (layer.kind == "other" and layer.op != twin.op):
            return False
        if len(layer.outputs) != len(twin.outputs) or not all(map(_compatible, layer.outputs, twin.outputs)):
            return False
        return all(_compatible(a, b) for a, b in self._constants(layer, twin, 2))

    def _constants(self, layer: Layer, twin: Layer, most: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        for tensor, other in zip(layer.inputs[:most], twin.inputs, strict=False):
            a = stored_constant(self.graph, tensor)
            b = stored_constant(self.reference, other)
            if a is not None and b is not None and a.quantizer is not None:
                yield a, b

    def _pair(self, tensor: Tensor, twin: Tensor, fused: bool = False) -> None:
        """Pair them or, if the tensor has the ReLU after its twin folded into it, pair it with that ReLU's result."""
        twin = self.pairs.setdefault(tensor, twin)
        source = self.graph.unrounded(tensor)
        clamp = sole_clamp(self.reference, twin)
        if source is not None and len(self.graph.consumers(source)) > 1:  # the ReLU may be on this branch alone
            clamp = next((after for after in self.reference.consumers(twin) if after.kind == "clamp"), None)
        if clamp is None or clamp.clamp is None or any(after.kind == "clamp" for after in self.graph.consumers(tensor)):
            return
        if fused or can_stand_for(tensor, clamp.clamp):
            self.pairs[tensor] = clamp.outputs[0]

    def _pair_layers(self, layer: Layer, twin: Layer) -> None:
        self._claimed.add(twin)
        for tensor, other in zip(layer.outputs, twin.outputs, strict=False):
            self._pair(tensor, other, fused=layer.kind != "clamp" and layer.clamp is not None)
        for tensor, other in self._constants(layer, twin):
            if _compatible(tensor, other):
                self.pairs[tensor] = other  # converters number their constants, so equal names can be a coincidence


def match(graph: Graph, reference: Graph) -> dict[Tensor, Tensor]:
    """The reference's tensor for each of the graph's that has one. Raises WrongReference."""
    matcher = _Matcher(graph, reference)
    matcher.by_name()
    matcher.by_position(graph.inputs, reference.inputs)
    matcher.by_structure()
    matcher.by_position(graph.outputs, reference.outputs)
    _refuse_another_model(graph, reference, matcher.pairs)
    return matcher.pairs


def _refuse_another_model(graph: Graph, reference: Graph, pairs: Mapping[Tensor, Tensor]) -> None:
    if not any(tensor in pairs for tensor in (*graph.quantized.values(), *graph.outputs)):
        raise wrong_reference(reference.path, graph.path, "no tensor matches")
    weights = [t for t in graph.quantized.values() if t.role == "weight" and t.grid and t.is_constant and t in pairs]
    cosines = []
    for tensor in weights[:: len(weights) // _SURVEYED_WEIGHTS + 1]:
        stored = tensor.reals()
        cosine = spot_cosine(float_weights(pairs[tensor], stored), stored)
        if abs(cosine) >= 0.999:  # no other model's weights come so close
            return
        if not math.isnan(cosine):
            cosines.append(abs(cosine))
    if cosines and median(cosines) < 0.5:
        why = f"the layers match, but the weights are unrelated (median cosine {median(cosines):.2f})"
        raise wrong_reference(reference.path, graph.path, f"{why}; give the model that was quantized")


def output_axis(graph: Graph, tensor: Tensor) -> int | None:
    """The axis of a weight that indexes its layer's outputs."""
    layouts = {layer.weight_layout for layer in graph.consumers(tensor) if layer.input(1) is tensor}
    layout = layouts.pop() if len(layouts) == 1 else None
    return None if layout is None or not tensor.shape else _OUTPUT_AXES[layout] % len(tensor.shape)


def scattered(count: int) -> Array:
    """Numbers in [0, 1) of which any run is evenly spread. Steps of the golden ratio fall into no rhythm."""
    return np.arange(count) * (math.sqrt(5) - 1) / 2 % 1


_SPOTS = np.sort(scattered(4096))


def _spots(array: Array) -> Array:
    """Some values from all over the array. Even steps would follow a column or, in a square matrix, the diagonal."""
    places = np.arange(array.size) if array.size <= _SPOTS.size else (_SPOTS * array.size).astype(np.intp)
    values = array.flat[places].astype(np.float64)
    return np.where(np.isfinite(values), values, 0)


def spot_cosine(a: Array, b: Array) -> float:
    """The cosine of two arrays, on a spread of their values. NaN if either side is all zero."""
    x = _spots(a)
    y = _spots(b)
    norms = math.sqrt((x @ x) * (y @ y))
    return float(x @ y) / norms if norms else math.nan


def float_weights(twin: Tensor, stored: Array) -> Array:
    """The reference's values, arranged like the stored ones. Quantizers transpose matrices and cut them into groups."""
    values = np.asarray(twin.reals(), np.float32)
    if values.ndim != 2 or values.shape[1:] != stored.shape[:1]:
        return values.reshape(stored.shape)
    if values.shape[0] != values.shape[1]:
        return values.T.reshape(stored.shape)
    spots = _spots(stored)
    spots -= spots.sum() / max(spots.size, 1)  # codes are offset by their zero point
    return max(values, values.T, key=lambda matrix: abs(_spots(matrix) @ spots)).reshape(stored.shape)
