"""Finds out what an output holds, from the graph and from the float model's values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import CAST_OPS
from qinspect.model.request import OutputKind
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.number_types import Array

Form = Literal["values", "logits", "probabilities", "log-probabilities", "indices", "embeddings", "unordered"]

STATED = "as you stated"
_CLASS_NAMES = re.compile(r"logit|class|cls_score", re.IGNORECASE)
_NORMS = re.compile(r"(layer|rms|lp)_?norm|mvn|normalizel2", re.IGNORECASE)
_INVERSES = re.compile(r"reciprocal|rsqrt", re.IGNORECASE)
_KEEPS_MEANING = ("quantize", "identity", "reshape", "transpose", "pick", "resize")
_AFTER_WEIGHING = ("add", "mul", "div", "scale", "average_pool", "mean")
_SUM_TOLERANCE = 1e-2
_NARROWEST_EMBEDDING = 32
_SMALLEST_VOCABULARY = 256
_FEWEST_ROWS = 6
_MANY_CLASSES = 100
"""Among so many values, a clear lead in two rows is already no chance."""
_FEWEST_TO_CENTRE = 4
_CLEAR_LEAD = 1.0
"""In standard deviations of a row. The largest of ten values from a bell curve leads by 0.5, and of more by less."""
_FAR_OUT = 2.5
"""In standard deviations from a row's mean. The largest of 256 values from a bell curve is at 2.8, and of an even
spread at 1.7."""
_WIDEST_LOGITS = 25.0
"""A row's standard deviation. Any values that spread wider, such as pixel coordinates, have a peaked softmax."""
FEWEST_ANCHORS = 100
MOST_DETECTED = 0.1
"""The share of a detector's anchors that may hold an object. The rest is background."""
_FINEST_PROBABILITY = 1e-7
_COARSEST_PROBABILITY = 1 / 510
"""Half a step of an 8-bit probability. A coarser quantizer is a fault, and earns no more allowance."""


@dataclass(frozen=True)
class Part:
    """One input of the concatenation that makes an output. Its errors could hide behind a larger part's values."""

    name: str
    axis: int
    indices: slice
    is_probability: bool


@dataclass(frozen=True)
class ObjectScores:
    """The output that says which of a detector's positions hold an object."""

    key: str
    axis: int
    """The axis of its classes. The others are those of the samples and the positions."""
    needs_sigmoid: bool = False
    background: int | None = None
    """In a softmax, the class that means no object."""


@dataclass(frozen=True)
class Reading:
    """How one tensor is compared."""

    key: str
    name: str
    kind: OutputKind
    form: Form
    basis: str
    axis: int = -1
    """The axis of the classes, or of an embedding's dimensions."""
    least_probability: float = _FINEST_PROBABILITY
    """The tensor cannot tell smaller probabilities from zero."""
    is_probability: bool = False
    """Each value is a probability of its own, as after a sigmoid."""
    parts: tuple[Part, ...] = ()
    may_be_logits: bool = False
    """It is read as plain values, but nothing rules out scores along `axis`, whose common offset would be no signal."""
    needs_sigmoid: bool = False
    """It holds a detector's logits. The background's can be far off and do no harm, so their sigmoid is judged."""
    objects: ObjectScores | None = None
    """If it holds a detector's boxes, the scores that pick the positions to compare."""


@dataclass(frozen=True)
class Clues:
    """What is known of a tensor besides its place in the graph."""

    first: Array
    """The float model's values for the first batch."""
    more: Callable[[], Sequence[Array]]
    """Its values for the first few batches. Calling this runs the float model."""
    stated: OutputKind | None = None
    labels: Array | None = None
    names: tuple[str, ...] = ()
    least_probability: float = _FINEST_PROBABILITY


def reading_of(graph: Graph, tensor: Tensor, clues: Clues) -> Reading:
    """How to compare a tensor of the float model. It is read as plain values unless the evidence shows more."""
    x = clues.first

    def reading(kind: OutputKind, form: Form, basis: str, axis: int = -1) -> Reading:
        if (
            kind == "classes"
            and axis in (-1, x.ndim - 1)
            and x.ndim > 2
            and (x[0].size > x.shape[-1] or _is_open(tensor))
        ):
            kind = "tokens"
        basis = basis if clues.stated is None else STATED
        return Reading(tensor.key, tensor.name, clues.stated or kind, form, basis, axis, clues.least_probability)

    if x.dtype.kind in "iub":
        return reading("classes", "indices", "it holds integers")
    if clues.stated == "boxes":
        return reading("boxes", "unordered", STATED)
    if x.ndim and x.size and clues.stated in (None, "classes", "tokens"):
        if (axis := _axis_summing_to_one(graph, tensor, x)) is not None:
            return reading("classes", "probabilities" if x.min() >= 0 else "log-probabilities", "it sums to 1", axis)
        axis = _feature_axis(graph, tensor, x)
        if basis := STATED if clues.stated else _sign_of_logits(graph, tensor, clues, axis):
            return reading("classes", "logits", basis, axis)
    if x.ndim and (clues.stated == "embedding" or (clues.stated is None and _is_normalized(graph, tensor, x))):
        return reading("embedding", "embeddings", "its rows are normalized")
    basis = STATED if clues.stated else "nothing shows another kind"
    if clues.stated is None and _scores_anchors(graph, tensor, clues):
        basis = "it scores many anchors, and nearly all are background"
        return Reading(tensor.key, tensor.name, "values", "values", basis, is_probability=True, needs_sigmoid=True)
    parts = tuple(_parts(graph, tensor, x))
    axis = _feature_axis(graph, tensor, x)
    may_be_logits = (
        clues.stated is None and x.ndim > 1 and x.shape[axis] >= _FEWEST_TO_CENTRE and _is_weighed(graph, tensor)
    )
    return Reading(
        tensor.key,
        tensor.name,
        "values",
        "values",
        basis,
        axis,
        is_probability=_after_sigmoid(graph, tensor),
        parts=parts,
        may_be_logits=may_be_logits,
    )


def _is_open(tensor: Tensor) -> bool:
    """Whether the number of positions can vary."""
    return tensor.shape is not None and any(size.exact is None for size in tensor.shape[1:-1])


def _lineage(graph: Graph, tensor: Tensor | None) -> Iterator[Layer]:
    """The layer that makes the tensor, the one that makes its first computed input, and so on. Casts are left out."""
    seen = set()
    while tensor is not None and (layer := graph.producer(tensor)) is not None and layer not in seen:
        seen.add(layer)
        if layer.op not in CAST_OPS:
            yield layer
        tensor = next((source for source in layer.inputs if source and not source.is_constant), None)


def _maker(graph: Graph, tensor: Tensor, skipping: Sequence[str] = ()) -> Layer | None:
    """The last layer that gives the tensor's values their meaning."""
    return next((layer for layer in _lineage(graph, tensor) if layer.kind not in (*_KEEPS_MEANING, *skipping)), None)


def _is_weighed(graph: Graph, tensor: Tensor) -> bool:
    return _weighing_kind(graph, tensor) is not None


def _weighing_kind(graph: Graph, tensor: Tensor) -> str | None:
    """The kind of the dense or convolution layer that makes the tensor, apart from a bias, a scale or an average."""
    maker = _maker(graph, tensor, skipping=_AFTER_WEIGHING)
    if maker is not None and _stacks_steps(graph, maker):
        return "dense"
    return maker.kind if maker is not None and maker.kind in PRODUCTS else None


def _stacks_steps(graph: Graph, layer: Layer) -> bool:
    """Whether it joins results of dense layers that all have the same weights, as an unrolled decoder does."""
    if layer.kind != "concat":
        return False
    heads = [source and _maker(graph, source, skipping=_AFTER_WEIGHING) for source in layer.inputs]
    weights = {head.input(1) if head and head.kind == "dense" else None for head in heads}
    return len(weights) == 1 and None not in weights


def _after_sigmoid(graph: Graph, tensor: Tensor) -> bool:
    maker = _maker(graph, tensor)
    return maker is not None and maker.kind == "sigmoid"


def least_probability(graph: Graph, tensor: Tensor) -> float:
    """Half the step of the quantizer that rounds the tensor last, if there is one."""
    holders = [tensor]
    for layer in _lineage(graph, tensor):
        holders += layer.outputs[:1]
        if layer.kind not in _KEEPS_MEANING:
            break
    steps = [float(each.grid.step.max()) for each in holders if each.grid is not None and each.grid.size]
    return min(_COARSEST_PROBABILITY, max([_FINEST_PROBABILITY, *(step / 2 for step in steps)]))


def _axis_summing_to_one(graph: Graph, tensor: Tensor, x: Array) -> int | None:
    """The axis along which the values, or their exponentials, are a probability distribution."""
    shares = x if x.min() >= 0 else np.exp(x) if x.max() <= 0 else None
    if shares is None:
        return None
    maker = _maker(graph, tensor)
    # A quantized softmax has rounded its small probabilities away.
    tolerance = 0.5 if maker is not None and maker.kind == "softmax" else _SUM_TOLERANCE
    for axis in dict.fromkeys([x.ndim - 1, min(1, x.ndim - 1)]):
        if x.shape[axis] > 1 and np.abs(shares.sum(axis, np.float64) - 1).max() < tolerance:
            return axis
    return None


def _feature_axis(graph: Graph, tensor: Tensor, x: Array) -> int:
    """The last axis, unless a convolution with channels first made the values, or only another axis has several."""
    long_axes = [axis for axis in range(1, x.ndim) if x.shape[axis] > 1]
    if len(long_axes) == 1:
        return long_axes[0]
    for layer in _lineage(graph, tensor):
        if layer.window is not None and x.ndim == 2 + len(layer.window.strides):
            return -1 if layer.window.channels_last else 1
        if layer.kind not in ("quantize", "identity", "resize", "add"):
            break
    return -1


def _sign_of_logits(graph: Graph, tensor: Tensor, clues: Clues, axis: int) -> str | None:
    """What shows that the tensor holds a score for each class. They must come from a dense or convolution layer."""
    classes = clues.first.shape[axis]
    if classes < 2 or not _is_weighed(graph, tensor):
        return None
    if clues.labels is not None and clues.labels.size * classes == clues.first.size:
        return "the labels fit it"
    if any(map(_CLASS_NAMES.search, clues.names)):
        return "it is named as logits, and a layer with weights makes it"
    tags_positions = classes < _NARROWEST_EMBEDDING and _weighing_kind(graph, tensor) == "dense"
    if clues.first[0].size > classes and classes < _SMALLEST_VOCABULARY and not tags_positions:
        return None  # a feature map or a hidden state
    rows = np.concatenate([np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])[:64] for x in clues.more()])
    return _sign_in_values(rows.astype(np.float64)) if len(rows) >= _FEWEST_ROWS or classes >= _MANY_CLASSES else None


@np.errstate(all="ignore")
def _sign_in_values(rows: Array) -> str | None:
    classes = rows.shape[1]
    if len(set(rows.argmax(1).tolist())) < 2:
        return None  # embeddings often have one outlying dimension
    if classes == 2:
        return "its two values move against each other" if np.corrcoef(rows.T)[0, 1] < -0.9 else None
    second, best = np.partition(rows, -2)[:, -2:].T
    if classes > 4 and np.median((best - second) / rows.std(1)) > _CLEAR_LEAD:
        return "one value of each row stands out"
    likeliest = 1 / np.exp(rows - best[:, None]).sum(1)
    spread = rows.std(1)
    is_peaked_by_scale = np.median((best - rows.mean(1)) / spread) < _FAR_OUT or np.median(spread) > _WIDEST_LOGITS
    if classes >= _SMALLEST_VOCABULARY and np.median(likeliest) > 0.1 and not is_peaked_by_scale:
        return "a few values of each row hold most of its softmax"
    return None


def _scores_anchors(graph: Graph, tensor: Tensor, clues: Clues) -> bool:
    """Whether it joins a detector's heads into [samples, anchors, classes], and few anchors have a logit over 0.

    If none has, the inputs hold no object, and the sigmoid would pass a model that finds nothing.
    """
    joiner = _maker(graph, tensor)
    if joiner is None or joiner.kind != "concat" or clues.first.ndim != 3 or clues.first.shape[1] < FEWEST_ANCHORS:
        return False
    if not all(head and _weighing_kind(graph, head) == "conv" for head in joiner.inputs):
        return False
    return bool(0 < np.concatenate([x.max(-1).ravel() > 0 for x in clues.more()]).mean() < MOST_DETECTED)


def _is_normalized(graph: Graph, tensor: Tensor, x: Array) -> bool:
    """Whether the rows are long, and come from a normalization or have unit length."""
    if x.ndim not in (2, 3) or x.shape[-1] < _NARROWEST_EMBEDDING or not x.size:
        return False
    if np.abs(np.linalg.norm(x.astype(np.float64), axis=-1) - 1).max() < _SUM_TOLERANCE:
        return True
    for layer in _lineage(graph, tensor):
        if _NORMS.search(layer.op) or _divides_by_computed(graph, layer):
            return True
        if layer.kind not in (*_KEEPS_MEANING, "add", "mul", "scale", "mean"):
            break
    return False


def _divides_by_computed(graph: Graph, layer: Layer) -> bool:
    """Whether the layer divides one computed tensor by another, or multiplies it by the other's inverse."""
    sources = [source for source in layer.inputs if source and not source.is_constant]
    if len(sources) != 2:
        return False
    makers = filter(None, (_maker(graph, source) for source in sources))
    return layer.kind == "div" or (layer.kind == "mul" and any(map(_inverts, makers)))


def _inverts(layer: Layer) -> bool:
    operand = layer.input(1)
    if layer.op.lower() in ("pow", "power"):
        return operand is not None and operand.is_constant and bool((operand.reals() < 0).all())
    is_divided = layer.kind == "div" and operand is not None and not operand.is_constant
    return is_divided or _INVERSES.search(layer.op) is not None


def _parts(graph: Graph, tensor: Tensor, x: Array) -> Iterator[Part]:
    """The inputs of the concatenation that makes the tensor, where their sizes are known."""
    order = list(range(x.ndim))  # for each axis of the layer's result, the tensor's axis
    for layer in _lineage(graph, tensor):
        if layer.kind == "transpose" and layer.permutation and len(layer.permutation) == x.ndim:
            order = [order[layer.permutation.index(axis)] for axis in range(x.ndim)]
        elif layer.kind not in ("quantize", "identity"):
            break
    else:
        return
    if layer.kind != "concat" or layer.axis is None or not -x.ndim <= layer.axis < x.ndim:
        return
    sources = [source for source in layer.inputs if source and source.shape and len(source.shape) == x.ndim]
    sizes = [source.shape[layer.axis].exact or 0 for source in sources if source.shape]
    if len(sizes) < len(layer.inputs) or not all(sizes) or sum(sizes) != x.shape[order[layer.axis]]:
        return
    for source, size, end in zip(sources, sizes, np.cumsum(sizes).tolist(), strict=True):
        yield Part(source.name, order[layer.axis], slice(end - size, end), _after_sigmoid(graph, source))
