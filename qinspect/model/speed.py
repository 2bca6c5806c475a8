"""How a runtime computes a model: the kernel of each layer, and how long they take."""

from __future__ import annotations

from msgspec import Struct, structs

XNNPACK = "XNNPACK"
BUILT_IN = "built-in"
"""The first word of a LiteRT kernel's name: the delegate took the layer, or it was asked and left it."""


class LayerSpeed(Struct, frozen=True, kw_only=True):
    """A dense or convolution layer or, in a timed result, any other step that the runtime takes."""

    name: str
    kernel: str
    """The runtime's name for the operator that computes it, after optimizing."""
    key: str = ""
    """The `Tensor.key` of a dense or convolution layer's output. Empty for other steps."""
    operands: tuple[str, ...] = ()
    """The types in which the kernel takes the input and the weights."""
    integer: bool | None = None
    """Whether the kernel multiplies integers. None for other steps, and if the runtime does not tell."""
    multiply_adds: int | None = None
    """For one sample."""
    implementation: str | None = None
    """The code that ran on this host, where the profile names another than `kernel`."""
    time_ms: float | None = None
    block: str = ""
    op: str = ""
    """Its layer's block and operator, as a tensor has them. A step that is no layer of the model has its kernel."""


class Speed(Struct, frozen=True, kw_only=True, eq=False):
    """Two of these are equal if they differ only in what a clock gave."""

    latency_ms: float | None = None
    """The least CPU time for the first batch, on one thread."""
    reference_latency_ms: float | None = None
    reference_runtime: str | None = None
    """The runtime that ran the reference, if it is not the model's."""
    samples: int = 1
    """How many samples the first batch has."""
    integer_share: float | None = None
    """Of the dense and convolution layers' multiply-adds, those that integer kernels do."""
    uncounted: tuple[str, ...] = ()
    """The layers that multiply matrices, but whose kernel or size is not known. `integer_share` leaves them out."""
    slow_clamps: tuple[str, ...] = ()
    """The results of the integer ReLUs that XNNPACK was asked to take, and left to LiteRT's own kernels."""
    layers: tuple[LayerSpeed, ...] = ()
    """The dense and convolution layers in the model's order, and then the other steps."""

    @property
    def products(self) -> tuple[LayerSpeed, ...]:
        """The dense and convolution layers, without what timing added."""
        return tuple(structs.replace(layer, implementation=None, time_ms=None) for layer in self.layers if layer.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Speed) and self._facts() == other._facts()

    def __hash__(self) -> int:
        return hash(self._facts())

    def _facts(self) -> tuple[object, ...]:
        return self.samples, self.integer_share, self.uncounted, self.slow_clamps, self.products
