"""One tap for each quantized activation: what to capture for it, and the meter that the values go through."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from qinspect.analysis.measure.activations.positions import REAL_POSITIONS, at_positions, padded_axis, without_padding
from qinspect.analysis.measure.activations.stacking import Shapes
from qinspect.analysis.measure.readout import Readout
from qinspect.analysis.measure.summaries import measurement_of
from qinspect.analysis.study.clamps import rectifier
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.measurements import Accumulated, Measurement
from qinspect.model.quantizers import Affine, Dynamic
from qinspect.model.sizes import shape_of
from qinspect.model.walks import sole_clamp
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics import CodeMeter, Distance, Meter


@dataclass
class Tap:
    """Measures one quantized activation, batch by batch. It holds no Tensor, so that it pickles."""

    name: str
    port: Readout
    meter: Meter | CodeMeter
    twin: Readout | None
    regrid: Affine | Dynamic | None = None
    """A quantizer whose grid only a batch can tell: a dynamic one, or one along an axis of a tensor of unknown rank."""
    fed: bool = False
    """It is a model input whose real values were quantized for it."""
    batches: int = 0
    distance: Distance = field(default_factory=Distance)
    """The distance from the twin, for the batches whose other figures come from a replay of the layer."""

    def stacks(self, shapes: Shapes) -> bool:
        """Whether nothing that it measures runs along the first axis, or depends on the batch."""
        grids = self.meter.grid, self.port.grid, self.twin and self.twin.grid
        return (
            self.regrid is None
            and self.meter.channel_axis not in (0, -len(shapes[self.port.key]))
            and all(grid.is_per_tensor for grid in grids if grid)
        )

    def update_distance(self, values: Values, reference: Values) -> None:
        """Measure only the distance from the twin, for codes whose other figures come from their layer's replay."""
        codes = values[self.port.key]
        if (twin := self._twin_of(codes, reference)) is None:
            return
        if self.meter.grid.is_per_tensor:
            codes, twin = without_padding(codes, twin, values)
        self.distance.update(codes, twin, grid=self.meter.grid)

    def _twin_of(self, x: Array, reference: Values) -> Array | None:
        twin = None if self.twin is None else self.twin.reals(reference)
        if twin is not None and twin.shape != x.shape:
            twin = self.twin = None  # the same name, but another tensor
        return twin

    def update(self, values: Values, reference: Values) -> None:
        x = self.port.reals(values)
        if x is None or not x.size:
            return
        grid = None
        if isinstance(self.regrid, Dynamic):
            grid = self.regrid.grid_for(x)
        elif self.regrid is not None:
            grid = self.regrid.grid(shape_of(*x.shape))
        twin = self._twin_of(x, reference)
        axis = padded_axis(x, values)
        if twin is None or axis is None or not self._can_part(x, axis, grid or self.meter.grid):
            self.meter.update(x, twin, grid=grid)
        else:
            real = values[REAL_POSITIONS]
            self.meter.update(at_positions(x, real, axis), at_positions(twin, real, axis), grid=grid)
            self.meter.update(at_positions(x, ~real, axis), grid=grid)
        self.batches += 1

    def _can_part(self, x: Array, axis: int, grid: Grid) -> bool:
        """Whether neither its parameters nor its figures by channel run along the samples or this axis."""
        along = [channel % x.ndim for channel in (grid.channel_axis, self.meter.channel_axis) if channel is not None]
        return (grid.is_per_tensor or grid.channel_axis is not None) and {0, axis}.isdisjoint(along)

    def merge(self, other: Tap) -> None:
        self.meter.merge(other.meter)  # type: ignore[arg-type]
        self.distance.merge(other.distance)
        self.batches += other.batches
        self.twin = self.twin and other.twin

    def result(self, replayed: bool = False) -> Measurement:
        if replayed:
            compared = self.twin and self.distance.count
            return Measurement(
                accumulated=Accumulated(self.distance.sqnr_db, self.distance.cosine) if compared else None
            )
        if not self.batches:
            return Measurement(gap="the runtime returned no values for it")
        measurement = measurement_of(self.meter.summary(), "inputs", self.meter.channel_axis)
        if self.fed and measurement.local is not None and measurement.local.max_error == 0:
            return structs.replace(measurement, local=None, gap="the inputs were given already rounded")
        return measurement if self.twin else structs.replace(measurement, accumulated=None)


def fed_key(key: str) -> str:
    """Where a run's values hold the real data behind an integer input."""
    return f"{key}/before quantizing"


def _channel_axis(tensor: Tensor, channels_last: bool) -> int | None:
    if tensor.grid is not None and (axis := tensor.grid.channel_axis) is not None:
        return axis
    if tensor.shape is None:
        return -1
    if len(tensor.shape) < 2:
        return None
    axis = 1 if len(tensor.shape) > 3 and not channels_last else len(tensor.shape) - 1
    return None if tensor.shape[axis].exact == 1 else axis


def _tap(graph: Graph, tensor: Tensor, reference: Graph | None, twin: Tensor | None, channels_last: bool) -> Tap:
    origin = graph.origin(tensor)
    if origin is not None and origin.window is not None and not origin.window.channels_last:
        axis = _channel_axis(tensor, False) if tensor.shape is None or len(tensor.shape) > 3 else 1
    else:
        axis = _channel_axis(tensor, channels_last)
    source, clamp = graph.unrounded(tensor), rectifier(graph, tensor, reference, twin)
    if reference is not None and twin is not None and sole_clamp(graph, tensor) and source is not None:
        after = sole_clamp(reference, twin)  # the meter clamps its values, so the reference's must be clamped too
        twin, clamp = (after.outputs[0], clamp) if after else (twin, None)
    twin_port = None if twin is None else Readout.of(twin)
    if isinstance(tensor.quantizer, Dynamic):
        assert source is not None
        grid = formulas.dynamic_grid(np.zeros(1), tensor.quantizer.dtype)
        return Tap(tensor.name, Readout.of(source), Meter(grid, channel_axis=axis), twin_port, tensor.quantizer)
    assert tensor.grid is not None
    regrid = None
    if isinstance(tensor.quantizer, Affine) and tensor.shape is None and tensor.quantizer.granularity != "tensor":
        regrid, axis = tensor.quantizer, tensor.quantizer.axis
    if source is None and tensor not in graph.inputs:
        return Tap(tensor.name, Readout(tensor.key), CodeMeter(tensor.grid, channel_axis=axis), twin_port, regrid)
    port = Readout(fed_key(tensor.key)) if source is None else Readout.of(source)
    meter = Meter(tensor.grid, channel_axis=axis, clamp=clamp)
    return Tap(tensor.name, port, meter, twin_port, regrid, fed=source is None)


def plan_taps(
    graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]
) -> tuple[list[Tap], dict[str, str]]:
    """The taps, and for each quantized activation that gets none, the reason."""
    channels_last = any(layer.window and layer.window.channels_last for layer in graph.layers)
    taps, gaps = [], {}
    for name, tensor in graph.quantized.items():
        if tensor.is_constant:
            continue
        if tensor.scope:
            gaps[name] = "it is inside a subgraph, where the runtime cannot capture it"
        elif tensor.misfit or (graph.unrounded(tensor) or tensor).misfit:
            gaps[name] = "its parameters do not fit its shape"
        elif isinstance(tensor.quantizer, Dynamic) and tensor.quantizer.granularity == "block":
            gaps[name] = "its range is chosen in each run for blocks of values"
        else:
            taps.append(_tap(graph, tensor, reference, pairs.get(tensor), channels_last))
    return taps, gaps
