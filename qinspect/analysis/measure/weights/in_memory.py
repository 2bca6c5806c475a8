"""Measures the quantized constants, which needs no inputs and no runtime."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from msgspec import structs

from qinspect.analysis.measure.summaries import measurement_of
from qinspect.analysis.measure.weights.sketch import weight_sketch
from qinspect.analysis.study.matching import float_weights, output_axis, spot_cosine
from qinspect.errors import FileError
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


def measure_weight(graph: Graph, tensor: Tensor, twin: Tensor | None) -> tuple[Measurement, float]:
    """The measurement, and the cosine between the stored weights and the twin's, which is NaN if unknown."""
    grid = tensor.grid
    if tensor.misfit:
        return Measurement(gap="its parameters do not fit its shape"), math.nan
    if grid is None or tensor.load is None or 0 in (tensor.static_shape or ()):
        return Measurement(gap="it holds no values"), math.nan
    axis = grid.channel_axis
    axis = output_axis(graph, tensor) if axis is None else axis
    if twin is not None:
        is_large = tensor.holds_codes and math.prod(tensor.static_shape or ()) > _WORTH_A_KERNEL
        stored = dequantize(tensor.load(), grid, threads=1) if is_large else tensor.reals()
        original = float_weights(twin, stored)
        summary = compare(original, stored, channel_axis=axis, grid=grid)
        return _with_own_sketch(measurement_of(summary, "reference", axis), original), spot_cosine(original, stored)
    if not tensor.holds_codes:
        meter = Meter(grid, channel_axis=axis)
        meter.update(tensor.load())
        summary = meter.summary()
        # Some exporters round the weights and store them as floats, which leaves no trace of the error.
        if summary.rmse_steps is None or not summary.rmse_steps < _ALREADY_ROUNDED_STEPS:
            measurement = measurement_of(summary, "file", axis)
            return measurement if tensor.rescales else _with_own_sketch(measurement, tensor.load()), math.nan
    codes = CodeMeter(grid, channel_axis=axis)
    codes.update(tensor.codes())
    gap = "weight error is unknown without float values from a --reference"
    return structs.replace(measurement_of(codes.summary(), "file", axis), gap=gap), math.nan


def _with_own_sketch(measurement: Measurement, values: Array) -> Measurement:
    if measurement.channels is None:
        return measurement
    return structs.replace(measurement, sketch=weight_sketch(values, measurement.channels))


def measure_weights(graph: Graph, reference: Graph | None, pairs: Mapping[Tensor, Tensor]) -> dict[str, Measurement]:
    """Raises FileError if the reference's weights show that it is another model."""
    constants = [tensor for tensor in graph.quantized.values() if tensor.is_constant]
    with ThreadPoolExecutor(min(CORES, _MOST_THREADS)) as pool:
        found = dict(zip(constants, pool.map(lambda t: measure_weight(graph, t, pairs.get(t)), constants), strict=True))
    cosines = [abs(cosine) for t, (_, cosine) in found.items() if t.role == "weight" and not math.isnan(cosine)]
    if reference is not None and cosines and median(cosines) < 0.5 and max(cosines) < 0.999:
        raise FileError(
            reference.path,
            f"it is not the float twin of {graph.path.name}: the layers match, but the weights are unrelated "
            f"(median cosine {median(cosines):.2f}); give the model that was quantized",
        )
    return {tensor.name: measurement for tensor, (measurement, _) in found.items()}
