"""Finds each tensor's counterpart in the float reference: by name where that works, otherwise by structure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from qinspect.analysis.study.clamps import can_stand_for
from qinspect.errors import wrong_reference
from qinspect.model.channel_steps import convolution_before
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import (
    CASTS,
    CASTS_AND_CLAMPS,
    MOVES_AND_CASTS,
    feeds_clamp,
    sole_clamp,
    walk_back,
    walk_forward,
)

_NUMBERED = re.compile(r"const(ant)?[_.]?\d*(_output_0)?$", re.IGNORECASE)
"""A name that a converter made up by counting, so that two files may give it to different constants."""
_COMMUTATIVE = frozenset({"add", "mul", "minimum", "maximum"})
_OUTPUT_AXES = {"OI": 0, "OI*": 0, "O*I": 0, "GOI*": 0, "IO": -1, "IO*": 1, "1*O": -1}


def _compatible(tensor: Tensor, twin: Tensor) -> bool:
    if tensor.is_constant != twin.is_constant or twin.scope:
        return False
    if tensor.shape is None or twin.shape is None:
        return True
    if tensor.is_constant:  # weights may be stored transposed, or reshaped into groups
        return tensor.value_count == twin.value_count
    return len(tensor.shape) == len(twin.shape) and all(
        not (a & b).is_empty for a, b in zip(tensor.shape[1:], twin.shape[1:], strict=True)
    )


def stored_constant(graph: Graph, tensor: Tensor | None) -> Tensor | None:
    """The constant that this tensor is, or merely rearranges."""
    return next((source for source in walk_back(graph, tensor, MOVES_AND_CASTS) if source.is_constant), None)


def folded_normalization(graph: Graph, layer: Layer, reference: Graph, twin: Layer) -> Layer | None:
    """The batch normalization that alone reads the twin's result, if the model has none after the layer."""
    readers = reference.consumers(twin.outputs[0]) if twin.weight_layout and twin.outputs else []
    if len(readers) != 1 or readers[0].kind != "scale" or readers[0].axis is None:
        return None
    results = walk_forward(graph, layer.outputs[0], CASTS)
    is_kept = any(reader.kind == "scale" for result in results for reader in graph.consumers(result))
    return None if is_kept else readers[0]


class _Matcher:
    def __init__(self, graph: Graph, reference: Graph) -> None:
        self.graph = graph
        self.reference = reference
        self.pairs: dict[Tensor, Tensor] = {}
        self._claimed: set[Layer] = set()
        self._in_paired_layers: set[Tensor] = set()
        self._twins_of_quantized: set[Tensor] = set()
        """A float layer that reads like the owner of one of these is a new step, such as a rotation."""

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
                    if tensor.quantizer is not None and not _NUMBERED.search(tensor.name):
                        self._twins_of_quantized.add(found)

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

    def drop_coincidences(self) -> None:
        """Unpair the float constants that only a numbered name speaks for."""
        for tensor in self.pairs.keys() - self._in_paired_layers:
            if tensor.is_constant and tensor.quantizer is None and _NUMBERED.search(tensor.name):
                del self.pairs[tensor]

    def _rounded(self, twin: Tensor) -> Tensor:
        """What the reference goes on with, if it quantizes this tensor too. Its range may hold a ReLU."""
        readers = self.reference.consumers(twin)
        rounds = len(readers) == 1 and readers[0].kind == "quantize" and twin.quantizer is None
        return readers[0].outputs[0] if rounds and isinstance(readers[0].outputs[0].quantizer, Affine) else twin

    def _named_twin(self, layer: Layer) -> Layer | None:
        """The twin of a layer whose output is matched. It may have absorbed a ReLU, or a batch normalization."""
        output = self.pairs.get(layer.outputs[0])
        convolves = layer.kind == "conv" or layer.weight_layout == "IO*"
        if output is not None and convolves:
            *_, output = walk_back(self.reference, output, frozenset({"identity"}))
        twin = None if output is None else self.reference.producer(output)
        if twin is not None and twin.kind == "clamp" and layer.kind != "clamp" and twin.inputs[0] is not None:
            twin = self.reference.producer(twin.inputs[0])
        if twin is not None and convolves and twin.weight_layout is None:
            twin = convolution_before(self.reference, twin) or twin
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
        if len(candidates) > 1:
            candidates = [twin for twin in candidates if self._is_named_alike(layer, twin)]
        return candidates[0] if len(candidates) == 1 else None

    def _is_named_alike(self, layer: Layer, twin: Layer) -> bool:
        """Whether their weights' names or their own agree, which is all that tells parallel branches apart.

        OpenVINO names the parts of an imported layer by adding to its name, as in `Conv_47/WithoutBiases`.
        """
        if any(self.pairs.get(ours) is theirs for ours, theirs in self._constants(layer, twin)):
            return True
        return bool(twin.name) and layer.name.rpartition("/")[0] == twin.name

    def _alike(self, layer: Layer, twin: Layer) -> bool:
        if twin.kind != layer.kind or (layer.kind == "other" and layer.op != twin.op):
            return False
        if len(layer.outputs) != len(twin.outputs) or not all(map(_compatible, layer.outputs, twin.outputs)):
            return False
        return all(
            _compatible(ours, theirs) if ours.quantizer else theirs not in self._twins_of_quantized
            for ours, theirs in self._constants(layer, twin, 2)
        )

    def _constants(self, layer: Layer, twin: Layer, most: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        ours = [stored_constant(self.graph, tensor) for tensor in layer.inputs[:most]]
        theirs = [stored_constant(self.reference, tensor) for tensor in twin.inputs]
        if layer.kind in _COMMUTATIVE:
            ours = list(filter(None, ours))
            theirs = list(filter(None, theirs))
        for tensor, other in zip(ours, theirs, strict=False):
            if (
                tensor is not None
                and other is not None
                and (tensor.quantizer or layer.kind != "other" or layer.op == twin.op)
            ):
                yield tensor, other

    def _pair(self, tensor: Tensor, twin: Tensor, fused: bool = False) -> None:
        """Pair them or, if the tensor has the ReLU after its twin folded into it, pair it with that ReLU's result."""
        twin = self.pairs.setdefault(tensor, twin)
        source = self.graph.unrounded(tensor)
        clamp = sole_clamp(self.reference, twin)
        if source is not None and len(self.graph.consumers(source)) > 1:  # the ReLU may be on this branch alone
            clamp = next((after for after in self.reference.consumers(twin) if after.kind == "clamp"), None)
        if clamp is None or clamp.clamp is None or feeds_clamp(self.graph, tensor):
            return
        if fused or can_stand_for(tensor, clamp.clamp):
            self.pairs[tensor] = clamp.outputs[0]

    def _pair_layers(self, layer: Layer, twin: Layer) -> None:
        self._claimed.add(twin)
        if normalization := folded_normalization(self.graph, layer, self.reference, twin):
            self._claimed.add(normalization)
            if self.pairs.get(layer.outputs[0]) is twin.outputs[0]:
                del self.pairs[layer.outputs[0]]
            self._pair(layer.outputs[0], normalization.outputs[0], fused=layer.clamp is not None)
        for tensor, other in zip(layer.outputs, twin.outputs, strict=False):
            self._pair(tensor, other, fused=layer.kind != "clamp" and layer.clamp is not None)
        for tensor, other in self._constants(layer, twin):
            if _compatible(tensor, other):
                self.pairs[tensor] = other  # converters number their constants, so equal names can be a coincidence
                self._in_paired_layers.add(tensor)


def match(graph: Graph, reference: Graph) -> dict[Tensor, Tensor]:
    """The reference's tensor for each of the graph's that has one. Raises WrongReference."""
    matcher = _Matcher(graph, reference)
    matcher.by_name()
    matcher.by_position(graph.inputs, reference.inputs)
    matcher.by_structure()
    matcher.by_position(graph.outputs, reference.outputs)
    matcher.drop_coincidences()
    if not any(tensor in matcher.pairs for tensor in (*graph.quantized.values(), *graph.outputs)):
        raise wrong_reference(reference.path, graph.path, "no tensor matches")
    return matcher.pairs


def output_axis(graph: Graph, tensor: Tensor) -> int | None:
    """The axis of a weight that indexes its layer's outputs."""
    layouts = {layer.weight_layout for layer in graph.consumers(tensor) if layer.input(1) is tensor}
    layout = layouts.pop() if len(layouts) == 1 else None
    return None if layout is None or not tensor.shape else _OUTPUT_AXES[layout] % len(tensor.shape)


def is_one_filter(graph: Graph, tensor: Tensor) -> bool:
    """Whether it is the weights of a layer with one output. They are a matrix of one row, though shaped as a vector."""
    axis = output_axis(graph, tensor)
    shape = tensor.static_shape or ()
    return axis is not None and len(shape) > 1 and shape[axis] == 1
