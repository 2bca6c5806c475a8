"""Measures the quantized constants, which needs no inputs and no runtime."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from msgspec import structs

from qinspect.analysis.measure.summaries import measurement_of
from qinspect.analysis.measure.weights.sketch import weight_sketch
from qinspect.analysis.study.matching import float_weights, output_axis
from qinspect.analysis.study.study import Study
from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import Measurement
from qinspect_kernels.cores import CORES
from qinspect_kernels.number_types import Array
from qinspect_kernels.quantizers import dequantize
from qinspect_kernels.statistics import CodeMeter, Meter, compare

_ALREADY_ROUNDED_STEPS = 0.02
_WORTH_A_KERNEL = 1 << 18
"""NumPy makes three copies of the values. For fewer, that is cheaper than compiling on a first run."""
_MOST_THREADS = 4
"""Each holds a few float copies of one tensor."""


def measure_weight(graph: Graph, tensor: Tensor, twin: Tensor | None) -> Measurement:
    grid = tensor.grid
    if tensor.misfit:
        return Measurement(gap="its parameters do not fit its shape")
    if grid is None or tensor.load is None or 0 in (tensor.static_shape or ()):
        return Measurement(gap="it holds no values")
    axis = grid.channel_axis
    axis = output_axis(graph, tensor) if axis is None else axis
    if twin is not None:
        is_large = tensor.holds_codes and math.prod(tensor.static_shape or ()) > _WORTH_A_KERNEL
        stored = dequantize(tensor.load(), grid, threads=1) if is_large else tensor.reals()
        original = float_weights(twin, stored)
        summary = compare(original, stored, channel_axis=axis, grid=grid)
        return _with_own_sketch(measurement_of(summary, "reference", axis), original)
    if not tensor.holds_codes:
        meter = Meter(grid, channel_axis=axis)
        meter.update(tensor.load())
        summary = meter.summary()
        # Some exporters round the weights and store them as floats, which leaves no trace of the error.
        if summary.rmse_steps is None or not summary.rmse_steps < _ALREADY_ROUNDED_STEPS:
            measurement = measurement_of(summary, "file", axis)
            return measurement if tensor.rescales else _with_own_sketch(measurement, tensor.load())
    codes = CodeMeter(grid, channel_axis=axis)
    codes.update(tensor.codes())
    gap = "weight error is unknown without float values from a --reference"
    return structs.replace(measurement_of(codes.summary(), "file", axis), gap=gap)


def _with_own_sketch(measurement: Measurement, values: Array) -> Measurement:
    if measurement.channels is None:
        return measurement
    return structs.replace(measurement, sketch=weight_sketch(values, measurement.channels))


def measure_in_memory(study: Study) -> Iterator[tuple[str, Measurement]]:
    """Each quantized constant's name and measurement."""
    graph, pairs = study.graph, study.pairs
    constants = {name: tensor for name, tensor in graph.quantized.items() if tensor.is_constant}
    with ThreadPoolExecutor(min(CORES, _MOST_THREADS)) as pool:
        measured = pool.map(lambda tensor: measure_weight(graph, tensor, pairs.get(tensor)), constants.values())
        yield from zip(constants, measured, strict=True)
