"""A quantized constant whose file has also kept its values from before rounding."""

from qinspect.model.graph import Tensor


class KeptWeight(Tensor, frozen=True, eq=False, dict=True, kw_only=True):
    original: Tensor
    """The float constant. No layer reads it, so it is not among the Graph's tensors."""
