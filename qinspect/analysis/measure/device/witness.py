"""The two sources of a device's tensors: a runtime that runs here, and the dumps that one wrote elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

from qinspect.analysis.measure.outputs.compared import model_reader
from qinspect.analysis.study.study import Study
from qinspect.engines import RunOptions
from qinspect.engines.devices import DeviceSession, device_engine
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.walks import PRODUCTS, computed_from, rereadings
from qinspect.rules.facts.pairs import rounded_source
from qinspect_kernels.cores import CORES

_DEPLOYED = RunOptions(CORES, optimize=True)


class Witness(Protocol):
    name: str
    tensors: Sequence[Tensor]
    """The activations that it tries to give, in the graph's order."""
    notes: Sequence[str]
    unmatched: Sequence[str]

    @property
    def doubt(self) -> str | None: ...

    def run(self, batch: Batch) -> Values | None:
        """The device's tensors, as the CPU's engine would store them. None once there are no more samples.

        Batches must come in order.
        """
        ...


def open_witness(study: Study, device: str | None, dumps: Path | None, first: Batch) -> Witness:
    """The named device, or else the dumps."""
    if device is not None:
        return LiveDevice(study, device)
    from qinspect.analysis.measure.device.dumped import DumpedDevice

    assert dumps is not None
    return DumpedDevice(study, dumps, first)


class LiveDevice:
    """A device that runs here. Capturing tensors can change what it compiles, so it also runs the untouched model."""

    notes: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    doubt: str | None = None

    def __init__(self, study: Study, device: str) -> None:
        self.tensors: Sequence[Tensor] = _worth_capturing(study.graph)
        self._engine = device_engine(study.graph, device)
        self._inner_keys = model_reader(study).inner_keys
        self._tapped = self._engine.open({*self._inner_keys, *(tensor.key for tensor in self.tensors)}, _DEPLOYED)
        self.name = self._tapped.runtime

    @cached_property
    def _untouched(self) -> DeviceSession:
        return self._engine.open(self._inner_keys, _DEPLOYED)

    def run(self, batch: Batch) -> Values:
        return self._tapped.run(batch.arrays)

    def run_untouched(self, batch: Batch) -> Values:
        return self._untouched.run(batch.arrays)

    def left_to_cpu(self) -> tuple[str, ...] | None:
        """The names of the untouched model's layers that the device did not take, once that model has run."""
        layers = self._untouched.left_to_cpu()
        return None if layers is None else tuple(layer.name for layer in layers)


def _worth_capturing(graph: Graph) -> list[Tensor]:
    """The tensors that exist on a device anyway: quantized ones, float inputs of products, and the outputs."""
    wanted = {tensor for tensor in graph.quantized.values() if tensor.grid is not None}
    for layer in graph.layers:
        if layer.kind in PRODUCTS and (x := layer.input(0)):
            source = rounded_source(graph, x)
            if source is None or source.grid is None:
                wanted.add(graph.unrounded(x) or x)
    wanted -= {read for _, read in rereadings(graph)}  # they are another tensor's codes
    wanted = (wanted & computed_from(graph, set(graph.inputs))) | set(graph.outputs)
    return [tensor for layer in graph.layers for tensor in layer.outputs if tensor in wanted and not tensor.scope]
