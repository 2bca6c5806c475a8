"""Tells a network's own reference from another model with the same layers."""

from collections.abc import Mapping
from math import prod
from statistics import median

import numpy as np

from qinspect.analysis.study.constants.neighbours import Neighbours
from qinspect.analysis.study.constants.pairing import paired_weights
from qinspect.analysis.study.constants.samples import Sample, sample_of
from qinspect.errors import wrong_reference
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Tensor

_SURVEYED_WEIGHTS = 16
_FEWEST_WEIGHTS = 3
"""With fewer, another model cannot be told from a damaged one."""
_RELATED_COSINE = 0.5


def refuse_another_model(graph: Graph, reference: Graph, pairs: Mapping[Tensor, Tensor]) -> None:
    """Raise WrongReference if no sampled weight is related to its twin, and the graph shows no rotation."""
    neighbours = Neighbours(graph, reference, pairs)
    weights = [
        (tensor, weight)
        for tensor, weight in paired_weights(graph, reference, pairs).items()
        if weight.twins and tensor.grid and tensor.role == "weight" and not is_vector(weight.shape)
    ]
    cosines = []
    surveyed = weights[:: len(weights) // _SURVEYED_WEIGHTS + 1]
    for tensor, weight in sorted(surveyed, key=lambda item: prod(item[1].shape)):  # the first usually settles it
        sample = sample_of(weight)
        if not len(sample.unit_rows[0]) or neighbours.follows_a_new_step(tensor):
            continue
        cosines.append(_cosine(sample))
        if cosines[-1] >= _RELATED_COSINE:
            return
    if len(cosines) >= _FEWEST_WEIGHTS:
        why = f"the layers match, but the weights are unrelated (median cosine {median(cosines):.2f})"
        raise wrong_reference(reference.path, graph.path, f"{why}; give the model that was quantized")


def _cosine(sample: Sample) -> float:
    """The cosine of all the sampled values, or that of their signs, which rescaled channels keep."""
    x, y = sample.unit_rows
    signs = np.sign(x) * np.sign(y)
    return max(abs(float(np.vecdot(x, y).mean())), abs(float(signs.sum())) / max(int(np.count_nonzero(signs)), 1))
