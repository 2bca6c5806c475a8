"""Decides what each constant is compared with: its twin, its twin rescaled, or nothing.

A method such as a rotation changes a projection in every block, or shows in the graph. A weight that differs from its
twin with no such evidence is damaged. It keeps its twin, so that the difference shows as error.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from qinspect.analysis.study.constants.conversion import Conversion
from qinspect.analysis.study.constants.equalized import equalized_weights
from qinspect.analysis.study.constants.folding import folded_biases, folded_weights
from qinspect.analysis.study.constants.neighbours import Neighbours
from qinspect.analysis.study.constants.pairing import paired_weights
from qinspect.analysis.study.constants.rescaling import with_factors
from qinspect.analysis.study.constants.rows import GridRows
from qinspect.analysis.study.constants.samples import LEAST_COSINE, Sample, gains, open_twin, sample_of
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import kind_of
from qinspect_kernels.number_types import Array

RESCALED = (
    "its channels were rescaled before quantizing, as AWQ and SmoothQuant do, by factors that could not be found, "
    "so its distance from the reference is not its error"
)
ROTATED = "it was rotated before quantizing, so its distance from the reference is not its error"
CONVERTED = "it differs from the reference's in every block, and the converter of this architecture may be why"
_SURVEYED_KINDS = 24
_SAME_GAIN = 0.05

Weights = dict[Tensor, PairedWeight]


@np.errstate(all="ignore")
def related_weights(graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> Weights:
    """Every quantized constant, and every float one that has a twin, ready to be compared."""
    weights = paired_weights(graph, reference, pairs)
    if reference is None:
        return weights
    neighbours = Neighbours(graph, reference, pairs)
    folded = folded_weights(weights, graph, reference, pairs)
    unfolded = {tensor: weight for tensor, weight in weights.items() if tensor not in folded}
    equalized = equalized_weights(unfolded, neighbours, pairs)
    others = {tensor: weight for tensor, weight in unfolded.items() if tensor not in equalized}
    weights |= folded | equalized | with_factors(others, neighbours)
    weights |= dict(folded_biases(weights, graph, reference, pairs))
    if graph.layers:
        reasons = dict(_rotated_in_the_graph(weights, neighbours))
    else:
        reasons = dict(_changed_across_the_model(weights, Conversion.between(graph, reference)))
    return {t: weight.set_aside(reasons[t]) if t in reasons else weight for t, weight in weights.items()}


@np.errstate(all="ignore")
def original_values(weight: PairedWeight) -> Array | None:
    """The twin of a network's quantized constant, in the tensor's own shape and scaling. None if that is unknown."""
    rows = weight.open() if weight.open and weight.twins else None
    if not isinstance(rows, GridRows):
        return None
    twin = open_twin(weight, rows)
    sample = Sample(twin(rows.sample), rows.directions(rows.sample))
    if not is_vector(weight.shape) and sample.left_as_it_is > _SAME_GAIN**2 and sample.has_column_gains:
        return None  # something that was not found may make up for them
    return rows.as_stored(twin(slice(None))).reshape(weight.shape)


def _rotated_in_the_graph(weights: Weights, neighbours: Neighbours) -> Iterator[tuple[Tensor, str]]:
    """The weights whose layer follows a step that the reference lacks, and whose rows were turned all alike."""
    for tensor, weight in weights.items():
        if weight.twins and neighbours.follows_a_new_step(tensor):
            sample = sample_of(weight)
            if sample.cosine < 1 - LEAST_COSINE and sample.keeps_angles:
                yield tensor, ROTATED


def _changed_across_the_model(weights: Weights, conversion: Conversion) -> Iterator[tuple[Tensor, str]]:
    """A checkpoint's tensors that a method has changed. The first, middle and last of each kind are sampled."""
    kinds = defaultdict(list)
    for tensor, weight in weights.items():
        if weight.twins:
            kinds[kind_of(weight.name)].append(tensor)
    largest = sorted(kinds.values(), key=lambda members: (not weights[members[0]].is_packed, -len(members)))
    surveyed = largest[:_SURVEYED_KINDS] if conversion.is_known else largest
    samples = [[sample_of(weights[t]) for t in dict.fromkeys((m[0], m[len(m) // 2], m[-1]))] for m in surveyed]
    matrices = [
        (m, found) for m, found in zip(surveyed, samples, strict=True) if not is_vector(m[0].static_shape or ())
    ]
    unrelated = [(m, found) for m, found in matrices if max(sample.cosine for sample in found) < LEAST_COSINE]
    rescaled = [sample.has_column_gains for _, found in matrices for sample in found]
    compared = [tensor for members in kinds.values() for tensor in members]
    if not conversion.is_known:
        for members in surveyed:
            if len(members) > 1 and all(_differs(weights[tensor]) for tensor in (members[0], members[-1])):
                yield from ((tensor, CONVERTED) for tensor in members)
    if sum(rescaled) > max(len(rescaled) / 5, 1):
        yield from ((tensor, RESCALED) for tensor in compared if _has_gains(weights[tensor]))
    if not any(
        all(sample.keeps_angles and not sample.has_shuffled_columns for sample in found) for _, found in unrelated
    ):
        return
    if len(unrelated) > max(len(matrices) / 2, 1):
        yield from ((tensor, ROTATED) for tensor in compared if _is_turned(weights[tensor]))
    else:
        yield from ((tensor, ROTATED) for members, _ in unrelated if len(members) > 1 for tensor in members)


def _sampled_reals(weight: PairedWeight) -> Sample:
    assert weight.open is not None
    rows = weight.open()
    return Sample(open_twin(weight, rows)(rows.sample), rows.reals(rows.sample))


def _differs(weight: PairedWeight) -> bool:
    """Whether the sampled rows point elsewhere than the twin's, or have other lengths."""
    sample = _sampled_reals(weight)
    return sample.cosine < 1 - LEAST_COSINE or _has_row_gains(sample, weight)


def _has_row_gains(sample: Sample, weight: PairedWeight) -> bool:
    rounding = sample.left_as_it_is if weight.is_packed else 0
    return bool(np.mean(np.abs(gains(sample.floats, sample.reals) - 1) > _SAME_GAIN + rounding) > 0.1)


def _has_gains(weight: PairedWeight) -> bool:
    """Whether the constant is its twin with a gain for each row or column."""
    sample = _sampled_reals(weight)
    if not len(sample.unit_rows[0]) or sample.cosine < LEAST_COSINE:
        return False
    return _has_row_gains(sample, weight) or (not is_vector(weight.shape) and sample.has_column_gains)


def _is_turned(weight: PairedWeight) -> bool:
    """Whether the constant has changed as those of a rotated model do. Its norms are folded into the matrices."""
    sample = _sampled_reals(weight)
    return _has_row_gains(sample, weight) if is_vector(weight.shape) else sample.cosine < 1 - LEAST_COSINE
