"""Chooses the tensors on which a model's outputs are compared, and reads them from any model's runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from qinspect.analysis.measure.readout import Readout
from qinspect.analysis.study.study import Study
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.operators import SHAPE_OPS
from qinspect.model.walks import PRODUCTS, computed_from

_SELECTING = (
    "topk", "nonmaxsuppression", "nms", "detectionoutput", "detectionpostprocess", "proposal", "nonzero", "unique",
)  # fmt: skip
"""Parts of the names that ONNX, OpenVINO and TFLite give to operators which sort or choose among their inputs."""
_DRAWING = ("random", "bernoulli", "multinomial")
"""The same for those that draw random numbers."""


def selects(layer: Layer) -> bool:
    name = layer.op.lower().replace("_", "")
    return layer.kind == "other" and any(part in name for part in _SELECTING)


def reordered_tensors(graph: Graph) -> set[Tensor]:
    """The tensors after a layer that sorts or chooses among computed values. One rounding can change their order.

    A scatter that puts the chosen values back in their places ends that, as in `x[mask] = f(x[mask])`.
    """
    if not any(map(selects, graph.layers)):
        return set()
    computed = computed_from(graph, set(graph.quantized.values()))
    reordered: set[Tensor] = set()
    places: set[Tensor] = set()  # these say where the chosen values lay in a tensor of fixed order
    for layer in graph.layers:
        follows_a_choice = not reordered.isdisjoint(layer.inputs)
        if layer.op.startswith("Scatter") and layer.input(0) not in reordered and layer.input(1) in places:
            continue
        if selects(layer) and not computed.isdisjoint(layer.inputs):
            reordered.update(layer.outputs)
            places.update(() if follows_a_choice else layer.outputs)
        elif follows_a_choice:
            reordered.update(layer.outputs)
            if layer.op not in SHAPE_OPS and not places.isdisjoint(layer.inputs):
                places.update(layer.outputs)
    return reordered


def random_tensors(graph: Graph) -> set[Tensor]:
    """The tensors that are random numbers, or are computed from some."""
    drawing = [layer for layer in graph.layers if any(part in layer.op.lower() for part in _DRAWING)]
    drawn = {tensor for layer in drawing for tensor in layer.outputs}
    return drawn | computed_from(graph, drawn)


def compared_tensors(study: Study) -> dict[Tensor, tuple[Tensor, ...]]:
    """For each output, the tensors to compare: itself or, if it is sorted or selected, those before that."""
    reordered = reordered_tensors(study.graph)
    compared = {}
    for output in study.graph.outputs:
        before = _before_selection(study.graph, output, reordered) if output in reordered else []
        usable = before and (study.reference is None or all(tensor in study.pairs for tensor in before))
        compared[output] = tuple(before) if usable else (output,)
    return compared


def _before_selection(graph: Graph, output: Tensor, reordered: set[Tensor]) -> list[Tensor]:
    """The computed tensors from which the output is selected. There are none if a quantizer follows the selection.

    Probabilities come with their logits. Most are those of the background, which hides errors in the rest.
    """
    computed = computed_from(graph, set(graph.quantized.values()))
    after = _ancestors(graph, [output], within=reordered)
    if any(tensor.quantizer is not None for tensor in after):
        return []
    layers = [layer for layer in graph.layers if not after.isdisjoint(layer.outputs)]
    entering = [tensor for layer in layers for tensor in layer.inputs if tensor and tensor not in reordered]
    if any(tensor.is_constant and tensor.quantizer is not None for tensor in entering):
        return []
    entering = [tensor for tensor in entering if tensor in computed and is_real(tensor) and not tensor.scope]
    not_products = {t for layer in graph.layers if layer.kind not in PRODUCTS for t in layer.outputs}
    last = _ancestors(graph, entering, within=not_products - computed_before_products(graph))
    squashing = [layer for layer in graph.layers if layer.kind in ("softmax", "sigmoid") and layer.outputs[0] in last]
    return list(dict.fromkeys([*entering, *filter(None, (layer.input(0) for layer in squashing))]))


def computed_before_products(graph: Graph) -> set[Tensor]:
    """The tensors on which some dense or convolution layer depends."""
    needed: set[Tensor] = set()
    for layer in reversed(graph.layers):
        if layer.kind in PRODUCTS or not needed.isdisjoint(layer.outputs):
            needed.update(filter(None, layer.inputs))
    return needed


def _ancestors(graph: Graph, tensors: Iterable[Tensor], within: set[Tensor]) -> set[Tensor]:
    """The tensors and all that they are computed from, along paths that stay within a set."""
    found = within.intersection(tensors)
    for layer in reversed(graph.layers):
        if not found.isdisjoint(layer.outputs):
            found.update(within.intersection(layer.inputs))
    return found


def is_real(tensor: Tensor) -> bool:
    """Whether the tensor stands for real numbers, as far as its type is known. Indices, sizes and flags do not."""
    return tensor.quantizer is not None or not tensor.storage.startswith(("int", "uint", "bool"))


class OutputReader:
    """Takes a run of some model, and gives the compared tensors' real values under the studied model's keys."""

    def __init__(self, graph: Graph, counterparts: Mapping[Tensor, Tensor]) -> None:
        """`counterparts` gives the tensor of `graph` for each compared tensor."""
        self._readouts = {tensor.key: Readout.of(other) for tensor, other in counterparts.items()}
        self.inner_keys = {other.key for other in counterparts.values() if other not in graph.outputs}
        """The keys that a session must capture besides its outputs."""

    def __call__(self, values: Values) -> Values:
        reals = {key: readout.reals(values) for key, readout in self._readouts.items()}
        return {key: array for key, array in reals.items() if isinstance(array, np.ndarray)}


def _all_compared(study: Study) -> list[Tensor]:
    return [*study.graph.outputs, *(tensor for tensors in compared_tensors(study).values() for tensor in tensors)]


def model_reader(study: Study, copy: Graph | None = None) -> OutputReader:
    """The reader of the model's runs, or of an edited copy's. A copy keeps the outputs' order and the inner names."""
    tensors = _all_compared(study)
    if copy is None:
        return OutputReader(study.graph, {tensor: tensor for tensor in tensors})
    by_name = {(tensor.name, tensor.quantizer is None): tensor for tensor in copy.tensors}
    found = {t: by_name.get((t.name, t.quantizer is None)) or by_name.get((t.name, True)) for t in tensors}
    counterparts = {tensor: other for tensor, other in found.items() if other is not None}
    return OutputReader(copy, counterparts | dict(zip(study.graph.outputs, copy.outputs, strict=True)))


def reference_reader(study: Study) -> OutputReader:
    assert study.reference is not None
    return OutputReader(study.reference, {t: study.pairs[t] for t in _all_compared(study) if t in study.pairs})
