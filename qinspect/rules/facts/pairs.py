"""Which layers could saturate on x86 without VNNI, as far as the file shows."""

import numpy as np

from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.walks import KEEPS_GRID, first_quantized, walk_back
from qinspect.rules.facts.filters import Filters
from qinspect.rules.facts.products import Product
from qinspect_kernels.integer.weight_pairs import LARGEST_SAFE_PAIR, pair_magnitudes
from qinspect_kernels.number_types import Array

_FIRST_LOOK = 8  # outputs; nearly every layer that can saturate shows it in these
_KEEPS_LEVELS = KEEPS_GRID | {"pick", "concat", "pad"}


def rounded_source(graph: Graph, tensor: Tensor) -> Tensor | None:
    """The quantized tensor whose values this one holds, if there is one."""
    return first_quantized(walk_back(graph, tensor, _KEEPS_LEVELS))


def byte_source(graph: Graph, tensor: Tensor) -> Tensor | None:
    """The tensor of 8-bit integers whose values this one holds, if there is one."""
    source = rounded_source(graph, tensor)
    quantizer = source and source.quantizer
    is_float8 = isinstance(quantizer, Affine) and not quantizer.dtype.is_integer
    return source if quantizer and quantizer.levels in (255, 256) and not is_float8 else None


def _is_signed(tensor: Tensor) -> bool:
    """Whether a runtime may hold its levels as int8."""
    quantizer = tensor.quantizer
    if isinstance(quantizer, Affine):
        return quantizer.dtype.qmin < 0
    return tensor.grid is not None and bool((tensor.grid.output_range[0] < 0).any())


def signed_codes(filters: Filters, rows: slice = slice(None)) -> Array:
    """These outputs' weights as the int8 codes that a kernel multiplies: [outputs, inputs, taps]."""
    weights = filters.quantized
    assert weights is not None
    codes = filters.values[rows] if weights.affine else filters.values[rows].astype(np.int16) - weights.levels // 2
    return codes.astype(np.int8, copy=False)


def saturating_pair(filters: Filters, across_taps: bool) -> tuple[int, int, int] | None:
    """An output channel, and two of its weights that a kernel pairs and that are too large together."""
    weights = filters.quantized
    if weights is None or filters.step is None or not 128 < weights.levels <= 256:
        return None
    if weights.affine and weights.affine.dtype.qmin == 0:
        return None
    is_depthwise = filters.inputs == 1 and filters.outputs == filters.groups  # those kernels widen their operands first
    for rows in (slice(_FIRST_LOOK), slice(_FIRST_LOOK, None)):
        codes = signed_codes(filters, rows)
        if across_taps and not is_depthwise:
            codes = codes.swapaxes(1, 2).reshape(len(codes), filters.length, 1)
        sums = pair_magnitudes(codes)
        if sums.max(initial=0) > LARGEST_SAFE_PAIR:
            row, pair, tap = np.unravel_index(sums.argmax(), sums.shape)
            return int(row) + (rows.start or 0), int(codes[row, 2 * pair, tap]), int(codes[row, 2 * pair + 1, tap])
    return None


def may_saturate(graph: Graph, product: Product, across_taps: bool) -> bool:
    """Whether the layer has 8-bit inputs, and a second operand that does not rule saturation out."""
    if byte_source(graph, product.x) is None:
        return False
    if product.filters:
        return saturating_pair(product.filters, across_taps) is not None
    source = byte_source(graph, product.weights)
    return source is not None and _is_signed(source)
