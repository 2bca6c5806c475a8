"""What a rule is given: a `Subject` for the file alone, or `Evidence` with measurements."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

from qinspect.backends.records import Target
from qinspect.model import judge
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.measurements import Local, Measurement, Measurements
from qinspect.model.request import Thresholds
from qinspect.model.walks import PRODUCTS, quantized_result
from qinspect.rules.facts.block_scales import BadScales, scan_block_scales
from qinspect.rules.facts.bounds.propagation import Bounds
from qinspect.rules.facts.products import Product
from qinspect.rules.facts.quantized import Quantized, fit

LEVELS_TO_JUDGE = 64
"""A grid of under 6 bits is coarse by design, so its measured error shows no fault."""


class Subject:
    """A model and its target, with the facts that rules share, each worked out once."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph = graph
        self.target = target
        self.fitted: dict[Tensor | None, Quantized] = {}
        """The tensors whose parameters are fixed, in memory and of the right shape."""
        for tensor in graph.quantized.values():
            if quantized := fit(tensor):
                self.fitted[tensor] = quantized
        self.invalid = [quantized for quantized in self.fitted.values() if not quantized.is_valid]
        self.activations = [q for q in self.fitted.values() if q.is_valid and q.tensor.role == "activation"]
        """Only those with valid parameters."""

    @cached_property
    def bad_block_scales(self) -> list[BadScales]:
        return scan_block_scales(self.graph)

    @cached_property
    def products(self) -> dict[Layer, Product]:
        """The dense and convolution layers."""
        layers = (layer for layer in self.graph.layers if layer.kind in PRODUCTS)
        return {
            layer: Product(self.graph, layer, self.fitted, self.target)
            for layer in layers
            if layer.input(0) and layer.input(1) and layer.outputs
        }

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.graph, self.fitted, self.products)

    def result_of(self, layer: Layer) -> Quantized | None:
        """The quantizer that rounds a layer's result: its own, or one that follows it and its activation function."""
        quantized = self.fitted.get(quantized_result(self.graph, layer))
        return quantized if quantized and quantized.is_valid else None

    def kernel_result_of(self, layer: Layer) -> Quantized | None:
        """The codes that an integer kernel would write for the layer. None if the runtime keeps it in float."""
        return self.result_of(layer) if layer.integer or layer.fusable else None

    def proved(self) -> dict[str, tuple[float, float]]:
        if all(tensor.role != "activation" for tensor in self.graph.quantized.values()):
            return {}
        extremes = {tensor.name: reaching.extremes() for tensor, reaching in self.bounds.reaching.items()}
        return {name: (low, high) for name, (low, high) in extremes.items() if isfinite(high - low)}

    def refusals(self) -> dict[str, str]:
        refusals = {bad.tensor: bad.description for bad in self.bad_block_scales}
        for quantized in self.invalid:
            entry, channels, extent = quantized.locate(quantized.invalid)
            channel = f"channel {channels[0]} has " if channels else ""
            refusals[quantized.name] = f"{channel}{quantized.describe(entry)}{extent}"
        return refusals


@dataclass(frozen=True)
class Evidence:
    graph: Graph
    target: Target
    measurements: Measurements
    thresholds: Thresholds

    @cached_property
    def model(self) -> Subject:
        """The facts of the file alone. They are worked out anew, so a rule asks only once it has found something."""
        return Subject(self.graph, self.target)

    @property
    def outputs_are_close(self) -> bool:
        """Whether every output was compared with the reference's, and is close."""
        outputs = self.measurements.outputs
        return bool(outputs) and not self.measurements.uncompared and judge.worst_grade(outputs) == "close"

    def of(self, tensor: Tensor) -> Measurement:
        """A tensor's measurement, which is empty if it was not measured."""
        return self.measurements.of(tensor) or Measurement()

    def local_errors(self) -> Iterator[tuple[Tensor, Local]]:
        """The quantized tensors whose local error was measured, each with that error."""
        for name, measurement in self.measurements.tensors.items():
            if measurement.local is not None:
                yield self.graph.quantized[name], measurement.local
