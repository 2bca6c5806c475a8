"""Describes a Graph's tensors as the results that users see."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec import structs

from qinspect.analysis.results.naming import Naming
from qinspect.model.graph import Graph, Tensor
from qinspect.model.inspection import FloatTensorResult, Parameter, TensorResult
from qinspect.model.measurements import Measurement
from qinspect.model.place import place_of
from qinspect.model.sizes import format_shape
from qinspect.model.walks import MAX_NEIGHBOURS, by_depth, nearest_producers
from qinspect_kernels.number_types import Array


def _parameter(name: str, array: Array, listed: bool) -> Parameter:
    # A kept view would hold the model's file open, which locks it on Windows.
    values = array.astype(np.float32, copy=listed or array.size == 1).ravel()
    if values.size == 1 and math.isfinite(value := values.item()):
        return Parameter(name, 1, value, value, 0, values)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (math.nan, math.nan)
    return Parameter(
        name, values.size, low, high, values.size - finite.size, values if listed or values.size == 1 else None
    )


def _axis_and_range(tensor: Tensor) -> tuple[int | None, tuple[float, float] | None]:
    grid = tensor.grid
    if grid is None:
        return None, None
    low, high = grid.output_range
    if not low.ndim:
        return None, (float(low), float(high))
    return grid.channel_axis, (float(low.min()), float(high.max())) if low.size else None


def describe(
    graph: Graph, naming: Naming, proved: Mapping[str, tuple[float, float]], invalid: Mapping[str, str]
) -> list[TensorResult]:
    """What the file alone says of each quantized tensor."""
    tensors = by_depth(graph)
    producers = nearest_producers(graph)
    consumers = defaultdict(list)
    for tensor in tensors:
        for name in producers.get(tensor, ()):
            consumers[name].append(tensor.name)
    results = []
    for depth, tensor in enumerate(tensors):
        quantizer = tensor.quantizer
        assert quantizer is not None
        axis, limits = _axis_and_range(tensor)
        listed = quantizer.granularity != "block"
        results.append(
            TensorResult(
                name=tensor.name,
                role=tensor.role,
                dtype=quantizer.type_name,
                granularity=quantizer.granularity,
                shape=format_shape(tensor.shape),
                depth=depth,
                op=_operator(graph, tensor),
                scheme=quantizer.scheme,
                levels=quantizer.levels,
                parameters=tuple(_parameter(name, array, listed) for name, array in quantizer.parameters.items()),
                axis=axis,
                range=limits,
                proved=proved.get(tensor.name),
                producers=producers.get(tensor, ()),
                consumers=tuple(consumers[tensor.name][:MAX_NEIGHBOURS]),
                invalid=invalid.get(tensor.name),
                place=place_of(graph, tensor),
                label=naming.label(tensor),
                block=naming.block(tensor),
            )
        )
    return results


def describe_floats(graph: Graph, measured: Mapping[str, Measurement]) -> tuple[FloatTensorResult, ...]:
    """A result for each float tensor that was measured. The keys of `measured` are `Tensor.key`."""
    return tuple(
        FloatTensorResult(
            name=tensor.name,
            role=tensor.role,
            shape=format_shape(tensor.shape),
            op=_operator(graph, tensor),
            **structs.asdict(measured[tensor.key]),
        )
        for tensor in graph.tensors
        if tensor.quantizer is None and tensor.key in measured
    )


def _operator(graph: Graph, tensor: Tensor) -> str:
    """The operator that computes the tensor or, for a constant, the first that uses it."""
    layer = graph.origin(tensor) or next(iter(graph.consumers(tensor) if tensor.is_constant else ()), None)
    return layer.op if layer else "input" if tensor in graph.inputs else ""
