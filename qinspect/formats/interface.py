"""A network's inputs and outputs as metadata, for `diff` to compare."""

from collections.abc import Sequence

from qinspect.model.graph import Tensor
from qinspect.model.sizes import format_shape


def interface_values(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[str, str]:
    """The name, type and shape of each input and output, by its position, since programs may feed them by that."""
    return {
        f"{side} {position}": f"{tensor.name}: {tensor.storage or 'unknown type'} {format_shape(tensor.shape)}"
        for side, tensors in (("input", inputs), ("output", outputs))
        for position, tensor in enumerate(tensors)
    }
