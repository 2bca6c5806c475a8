"""Tells a checkpoint's own reference from a relative, such as the base of a fine-tuned model."""

from __future__ import annotations

from statistics import median_low

from qinspect.analysis.study.constants.pairing import paired_weights
from qinspect.analysis.study.constants.samples import sample_of
from qinspect.errors import wrong_reference
from qinspect.model.graph import Graph
from qinspect.model.packed import Packed

_SURVEYED_WEIGHTS = 16
_USUAL_ERROR = 4.0
"""Over 4 to the power of its bits, this is about a ggml type's squared error as a share of the signal."""
_MOST_EXCESS = 4.0


def refuse_a_relative(model: Graph, reference: Graph) -> None:
    """Raise WrongReference if most weights are further from the reference than rounding explains.

    A file built from such a reference would score well, and be another model.
    """
    weights = [
        (weight, tensor.quantizer.bits_per_weight)
        for tensor, weight in paired_weights(model, reference, {}).items()
        if weight.twins and isinstance(tensor.quantizer, Packed)
    ]
    surveyed = weights[:: len(weights) // _SURVEYED_WEIGHTS + 1]
    excesses = [(1 - sample_of(weight).cosine ** 2) * 4**bits / _USUAL_ERROR for weight, bits in surveyed]
    if excesses and (excess := median_low(excesses)) > _MOST_EXCESS:
        why = f"the weights differ {excess:,.0f} times as much as rounding explains; give the model that was quantized"
        raise wrong_reference(reference.path, model.path, why)
