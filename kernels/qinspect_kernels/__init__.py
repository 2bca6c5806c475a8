"""Numba CPU kernels for quantized networks: arrays in, arrays out.

Numba loads on the first use of a kernel, not on import.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "fake_quantize": "quantizers",
    "quantize": "quantizers",
    "dequantize": "quantizers",
    "apply": "quantizers",
    "InvalidRangeError": "quantizers",
    "AffineGrid": "grids",
    "RangeGrid": "grids",
    "NUMBER_TYPES": "number_types",
    "dynamic_grid": "formulas",
    "inner_product": "integer.layers",
    "convolution": "integer.layers",
    "pack_weights": "integer.layers",
    "requantize": "integer.elementwise",
    "minimum": "integer.elementwise",
    "maximum": "integer.elementwise",
    "select": "integer.elementwise",
    "scale": "integer.scale_layer",
    "Meter": "statistics",
    "CodeMeter": "statistics",
    "PairMeter": "statistics",
    "Distance": "statistics",
    "Summary": "summary",
    "Sketch": "sketch",
    "compare": "statistics",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)  # later uses find it at once
    return globals()[name]
