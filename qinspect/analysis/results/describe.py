"""Turns a Graph, its findings and its measurements into the list of tensors that users see."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import structs

from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.graph import Graph, Tensor
from qinspect.model.inspection import Parameter, TensorResult
from qinspect.model.measurements import Measurement
from qinspect.model.sizes import format_shape
from qinspect_kernels.number_types import Array

MAX_NEIGHBOURS = 8


def by_depth(graph: Graph) -> list[Tensor]:
    """The quantized tensors in the order of computing, each constant just before the layer that uses it."""
    ordered = dict.fromkeys(graph.inputs)
    for layer in graph.layers:
        ordered.update(dict.fromkeys(tensor for tensor in (*layer.inputs, *layer.outputs) if tensor is not None))
    ordered.update(dict.fromkeys(graph.tensors))
    return [tensor for tensor in ordered if tensor.quantizer is not None]


def nearest_producers(graph: Graph) -> dict[Tensor, tuple[str, ...]]:
    """For each computed tensor, the nearest quantized tensors before it."""
    nearest: dict[Tensor, tuple[str, ...]] = {}
    for layer in graph.layers:
        names: tuple[str, ...] = ()
        for tensor in layer.inputs:
            if tensor is not None:
                names += (tensor.name,) if tensor.quantizer is not None else nearest.get(tensor, ())
        if len(names) > 1:
            names = tuple(dict.fromkeys(names))[:MAX_NEIGHBOURS]
        for tensor in layer.outputs:
            nearest[tensor] = names
    return nearest


def _parameter(name: str, array: Array, listed: bool) -> Parameter:
    values = array.astype(np.float32, copy=False).ravel()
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


def describe(graph: Graph, proved: Mapping[str, tuple[float, float]], invalid: Mapping[str, str]) -> list[TensorResult]:
    """What the file alone says of each quantized tensor."""
    tensors, producers, consumers = by_depth(graph), nearest_producers(graph), defaultdict(list)
    for tensor in tensors:
        for name in producers.get(tensor, ()):
            consumers[name].append(tensor.name)
    results = []
    for depth, tensor in enumerate(tensors):
        quantizer = tensor.quantizer
        assert quantizer is not None
        layer = graph.origin(tensor) or next(iter(graph.consumers(tensor) if tensor.is_constant else ()), None)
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
                op=layer.op if layer else "input" if tensor in graph.inputs else "",
                scheme=quantizer.scheme,
                levels=quantizer.levels,
                parameters=tuple(_parameter(name, array, listed) for name, array in quantizer.parameters.items()),
                axis=axis,
                range=limits,
                proved=proved.get(tensor.name),
                producers=producers.get(tensor, ()),
                consumers=tuple(consumers[tensor.name][:MAX_NEIGHBOURS]),
                invalid=invalid.get(tensor.name),
            )
        )
    return results


def sqnr_for_ordering_db(measurement: Measurement) -> float:
    """The local SQNR or, if lower, that of a bell curve with as many values zeroed. Infinite if not measured.

    A few huge values can carry nearly all the signal, so that SQNR stays high while everything else is lost.
    """
    local = measurement.local
    if local is None:
        return math.inf
    if math.isnan(local.sqnr_db):
        return -math.inf
    if not local.zeroed or local.source in ("file", "reference"):  # weights that round to zero are often just pruned
        return local.sqnr_db
    return min(local.sqnr_db, 2.8 - 20 * math.log10(local.zeroed))


def worst_first(
    tensors: Iterable[TensorResult],
    findings: Iterable[Finding],
    measured: Mapping[str, Measurement],
    impacts: Mapping[str, float],
) -> tuple[TensorResult, ...]:
    """Add severities, measurements and impacts. Errors come first, then impact, warnings and local error decide."""
    places: dict[str, tuple[int, int, int]] = {}
    for index, finding in enumerate(findings):
        for position, name in enumerate(finding.tensors):
            place = SEVERITIES.index(finding.severity), index, position
            places[name] = min(place, places.get(name, place))
    results = []
    for tensor in tensors:
        changes = structs.asdict(measured[tensor.name]) if tensor.name in measured else {}
        if tensor.name in places:
            changes["severity"] = SEVERITIES[places[tensor.name][0]]
        if tensor.name in impacts:
            changes["impact"] = impacts[tensor.name]
        results.append(structs.replace(tensor, **changes) if changes else tensor)

    def order(tensor: TensorResult) -> tuple[float, ...]:
        if tensor.severity == "error":
            return 0, -(tensor.impact or 0), *places[tensor.name]
        return 1, -(tensor.impact or 0), tensor.severity != "warning", sqnr_for_ordering_db(tensor), tensor.depth

    return tuple(sorted(results, key=order))
