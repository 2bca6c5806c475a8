"""A change to one quantized tensor, which a format can write into a copy of its model."""

from dataclasses import dataclass

from qinspect.model.quantizers import Fixed, Limits
from qinspect_kernels.number_types import Array


@dataclass(frozen=True, eq=False)
class Edit:
    tensor: str
    """A name in `Graph.quantized`."""
    quantizer: Fixed | None
    """The new quantizer, of the same class as the old one. None leaves the tensor in float."""
    reals: Array | None = None
    """For a constant, the real values to store under the new quantizer."""
    clamp: Limits | None = None
    """The bounds of a ReLU whose job the old quantizer did, and the new one would not."""


@dataclass(frozen=True, eq=False)
class PairedEdit(Edit):
    """An edit that also puts a tensor's quantizer in front of layers that read it in float."""

    readers: tuple[str, ...] = ()
    """The keys of those layers' first results. Each layer gets a Q/DQ pair with the edit's quantizer."""
