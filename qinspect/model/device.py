"""How a device's tensors compare with what the model computes from the device's own earlier ones."""

from typing import Literal

from msgspec import Struct

from qinspect_kernels.histogram import Histogram

CauseKind = Literal[
    "rounding",
    "cpu-runtime",
    "truncation",
    "saturating-pairs",
    "wrapped-accumulator",
    "float16",
    "one-scale",
    "dropped-bias",
    "dropped-zero-point",
    "dropped-activation",
    "swapped-layout",
    "other-parameters",
    "clipped-operand",
    "skipped-quantizer",
]
Verdict = Literal["wrong", "cpu", "inherited", "rounding", "exact"]
"""The gravest first. With "cpu", the device is right and the CPU's runtime is not. An "inherited" tensor is computed
through a layer that already made an earlier one wrong."""


class DeviceCause(Struct, frozen=True):
    """A way of computing one layer that reproduces the device's values."""

    kind: CauseKind
    layer: str
    description: str
    """Completes "the device ...", as in "leaves out the bias"."""


class DeviceDifference(Struct, frozen=True, kw_only=True):
    """One tensor of the device, less what the model computes from the device's values of `sources`.

    A step is the tensor's quantization step. For a float tensor, it is 1/255 of the range of its values.
    """

    position: int
    """Its place among the compared tensors, in the order of computing, from 0."""
    verdict: Verdict
    max_steps: int
    different: float
    """The share of the values that differ at all."""
    mean_steps: float
    allowed_steps: int
    """The largest difference that rounding explains."""
    histogram: Histogram
    """Of the signed differences, in steps."""
    worst_sample: int
    """The first sample of the batch with the largest difference, from 0."""
    sources: tuple[str, ...]
    """The nearest earlier tensors whose values on the device are known."""
    layers: tuple[str, ...]
    """The layers between those and this tensor, without the quantizers."""
    cause: DeviceCause | None = None
    pattern: str | None = None
    """A clause on where the errors lie, for a wrong tensor with no known cause."""
    channels: tuple[int, ...] = ()
    """The channels that the errors keep to, if they do."""

    @property
    def explanation(self) -> str | None:
        """A clause on why the tensor differs, if anything is known."""
        if self.cause is not None:
            where = f"in {self.cause.layer}, " if len(self.layers) > 1 else ""
            return f"{where}the device {self.cause.description}"
        return "it shares layers with an earlier wrong tensor" if self.verdict == "inherited" else self.pattern
