"""How many of a checkpoint's weights each type holds."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from qinspect.model.graph import Tensor
from qinspect.model.packed import Packed
from qinspect_kernels.unpack import dtype_named

CHECKPOINT_FORMATS = ("gguf", "safetensors")
"""The formats that hold weights and no graph."""


class WeightType(Struct, frozen=True, kw_only=True):
    """A checkpoint's tensors of one type, which may be a float type."""

    dtype: str
    tensors: int
    weights: int
    """How many values they hold."""
    bits_per_weight: float
    """With their share of the scales and zero points."""


def weight_types(tensors: Iterable[Tensor]) -> tuple[WeightType, ...]:
    """The types of a checkpoint's tensors, the one with most weights first. What cannot be decoded is left out."""
    sizes = defaultdict(list)
    for tensor in tensors:
        if isinstance(tensor.quantizer, Packed):
            sizes[tensor.quantizer.type_name].append((tensor.value_count, tensor.quantizer.bits_per_weight))
        elif tensor.quantizer is None:
            sizes[tensor.storage].append((tensor.value_count, 8 * dtype_named(tensor.storage).itemsize))
    found = []
    for dtype, each in sizes.items():
        if weights := sum(count for count, _ in each):
            bits = sum(count * width for count, width in each)
            found.append(WeightType(dtype=dtype, tensors=len(each), weights=weights, bits_per_weight=bits / weights))
    return tuple(sorted(found, key=lambda each: -each.weights))
