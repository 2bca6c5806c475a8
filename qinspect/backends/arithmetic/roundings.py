"""Reads from an arithmetic's record which rounding it gives to a layer of some types and scales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qinspect.backends.records import Arithmetic, ProductForm
from qinspect_kernels.integer.roundings import Adding, Requantizing, Scaling
from qinspect_kernels.number_types import Array, NumberType


@dataclass(frozen=True)
class ProductTraits:
    """What the choice of rounding for a dense or convolution layer depends on."""

    form: ProductForm
    source: NumberType
    accumulator_bits: int
    offset_weights: bool
    """Some zero point of the weights is not 0."""


def product_rounding(arithmetic: Arithmetic, traits: ProductTraits) -> Scaling:
    """The rounding from a product's accumulators to its codes."""
    can_delegate = traits.source.name == "uint8" or (traits.source.bits <= 8 and not traits.offset_weights)
    if arithmetic.delegate and can_delegate:
        return arithmetic.delegate.product
    by_form = arithmetic.wide_products if traits.accumulator_bits == 64 else arithmetic.products
    return by_form[traits.form]


def channels_rounded_away(traits: ProductTraits, channels: int) -> Array:
    """Where TFLite's optimized kernels keep gemmlowp's ties: depthwise channels that no int8 vector loop covers."""
    if traits.form != "depthwise":
        return np.zeros(channels, bool)
    return np.arange(channels) >= (channels - channels % 8 if traits.source.name == "int8" else 0)


def requantize_rounding(arithmetic: Arithmetic, source: NumberType, result: NumberType, ratio: float) -> Requantizing:
    """The rounding from one quantizer's codes to another's. `ratio` is the old scale over the new."""
    both_bytes = source.bits == result.bits == 8
    if arithmetic.delegate and both_bytes and source == result:
        low, high = arithmetic.delegate.requantize_ratios
        if low <= ratio <= high:
            return arithmetic.delegate.requantize
    if arithmetic.byte_requantize and both_bytes:
        return arithmetic.byte_requantize
    return arithmetic.requantize


def add_rounding(arithmetic: Arithmetic, result: NumberType, ratios: Sequence[float], broadcasts: bool) -> Adding:
    """The rounding of an addition. `ratios` are the inputs' scales over the output's."""
    if arithmetic.delegate and result.bits == 8:
        low, high = arithmetic.delegate.add_ratios
        if all(low <= ratio < high for ratio in ratios):
            return arithmetic.delegate.add
    if arithmetic.vector_add and (result.bits == 8 or not broadcasts):
        return arithmetic.vector_add
    return arithmetic.add
