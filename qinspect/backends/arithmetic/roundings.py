"""Which rounding each backend uses for which layer. A backend's choice depends on the types, too.

What XNNPACK does not take falls to TFLite's optimized kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qinspect_kernels.integer.roundings import Adding, Requantizing, Scaling
from qinspect_kernels.number_types import Array, NumberType

BACKENDS = (
    "onnxruntime",
    "xnnpack",
    "tflite-reference",
    "tflite-optimized",
    "tflite-single-rounding",
    "nnapi",
    "nnapi-2018",
)


@dataclass(frozen=True)
class ProductTraits:
    form: Literal["fully_connected", "matmul", "conv", "depthwise"]
    source: NumberType
    accumulator_bits: int
    offset_weights: bool
    """Some zero point of the weights is not 0."""


def product_rounding(backend: str, traits: ProductTraits) -> Scaling:
    delegated = traits.source.name == "uint8" or (traits.source.bits <= 8 and not traits.offset_weights)
    if backend == "onnxruntime" or (backend == "xnnpack" and delegated):
        return "float"
    wide, reference = traits.accumulator_bits == 64, backend == "tflite-reference"
    if backend == "tflite-single-rounding":
        return "tflite-int64" if wide else "tflite-single"
    if traits.form == "fully_connected" and (wide or reference):
        return "tflite-float64"
    if wide:
        return "tflite-int64"
    if reference or backend.startswith("nnapi") or traits.form == "matmul":
        return "tflite-double"
    return "tflite-double-half-up"


def channels_rounded_away(traits: ProductTraits, channels: int) -> Array:
    """Where TFLite's optimized kernels keep gemmlowp's ties: depthwise channels that no int8 vector loop covers."""
    if traits.form != "depthwise":
        return np.zeros(channels, bool)
    return np.arange(channels) >= (channels - channels % 8 if traits.source.name == "int8" else 0)


def requantize_rounding(backend: str, source: NumberType, result: NumberType, ratio: float) -> Requantizing:
    """`ratio` is the old scale over the new."""
    if backend == "xnnpack" and source == result and source.bits == 8 and 2**-8 <= ratio <= 2**7:
        return "xnnpack-convert"
    if backend in ("xnnpack", "tflite-optimized") and source.bits == result.bits == 8:
        return "tflite-double-half-up"
    by_backend: dict[str, Requantizing] = {
        "onnxruntime": "dequantize-quantize",
        "tflite-single-rounding": "tflite-single",
        "nnapi": "nnapi",
        "nnapi-2018": "nnapi-2018",
    }
    return by_backend.get(backend, "tflite-double")


def add_rounding(backend: str, result: NumberType, ratios: Sequence[float], broadcasts: bool) -> Adding:
    """`ratios` are the inputs' scales over the output's."""
    if backend == "xnnpack" and result.bits == 8 and all(2**-10 <= ratio < 256 for ratio in ratios):
        return "xnnpack-add"
    if backend in ("xnnpack", "tflite-optimized") and (result.bits == 8 or not broadcasts):
        return "tflite-vector"
    if backend == "onnxruntime":
        return "float"
    return "tflite-single" if backend == "tflite-single-rounding" else "tflite-double"
