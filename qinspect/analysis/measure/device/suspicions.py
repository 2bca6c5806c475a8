"""Ways in which a device may compute any layer wrongly. Those inside a product have their own file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec import structs

from qinspect.analysis.measure.device.reordering import other_layouts
from qinspect.analysis.measure.device.steps import stored_as
from qinspect.analysis.measure.readout import Readout
from qinspect.backends.arithmetic import Unsupported, compile_layer
from qinspect.backends.records import ARITHMETICS
from qinspect.model.device import CauseKind
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.walks import CASTS, CASTS_AND_CLAMPS, MOVES, PRODUCTS, walk_back, walk_forward
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import FLOAT16_MAX, Array

AS_THE_FILE_SAYS = "computes what the file says"
"""Describes the suspicion of no fault, which every other must beat."""
_ACTIVATIONS = ("clamp", "sigmoid", "tanh", "other")
"""The kinds that an activation function can have."""


class Suspicion(NamedTuple):
    """What one tensor would hold if the device had a certain fault."""

    kind: CauseKind
    description: str
    tensor: Tensor
    stored: Array


def reals_in(values: Values, tensor: Tensor) -> Array:
    reals = tensor.reals() if tensor.is_constant else Readout.of(tensor).reals(values)
    assert reals is not None
    return reals.astype(np.float32, copy=False)


def rounded_result(graph: Graph, layer: Layer, values: Values) -> tuple[Tensor, Layer] | None:
    """The tensor that first rounds the layer's result, and the layer as an integer kernel would do it all."""
    clamp = layer.clamp
    for tensor in walk_forward(graph, layer.outputs[0], CASTS_AND_CLAMPS):
        producer = graph.producer(tensor)
        if tensor.key not in values or producer is None:
            return None
        clamp = producer.clamp or clamp
        if tensor.grid is not None:
            return tensor, structs.replace(layer, integer=True, outputs=(tensor,), clamp=clamp)
    return None


def of_any_layer(graph: Graph, layer: Layer, values: Values) -> Iterator[Suspicion]:
    """The suspicions that apply to a layer of any kind.

    `values` holds the layer's inputs as the device had them, and what the model computes from those.
    """
    output = layer.outputs[0]
    operands = [tensor for tensor in layer.inputs if tensor and not tensor.is_constant and tensor.key in values]
    if output.key not in values or not operands:
        return
    yield from _float16_overflows(output, values)
    if layer.kind in CASTS and operands[0].quantizer is None:
        return
    if layer.kind in _ACTIVATIONS and len(operands) == 1 and values[operands[0].key].shape == values[output.key].shape:
        skipped = stored_as(output, reals_in(values, operands[0]), values[output.key])
        yield Suspicion("dropped-activation", f"leaves out the {layer.op}", output, skipped)
    if layer.kind == "add" and len(operands) == 1 and values[operands[0].key].shape == values[output.key].shape:
        alone = finished(layer, reals_in(values, operands[0]), values[output.key])
        yield Suspicion("dropped-bias", "leaves out the bias", output, alone)
    yield from _dropped_zero_points(layer, operands, values)
    if layer.kind == "mul" and len(operands) == 2:
        yield from _fused_silu(graph, layer, operands, values)
    if layer.kind in PRODUCTS and len(operands) > 1:
        yield from _clipped_operand(operands[1], values)
    if layer.kind not in MOVES:
        for tensor, verb in ((output, "writes its result"), *((each, "reads its input") for each in operands)):
            for order, stored in other_layouts(values[tensor.key]):
                yield Suspicion("swapped-layout", f"{verb} with {order}", tensor, stored)
    if found := rounded_result(graph, layer, values):
        yield from _of_rounding(layer, *found, values)


def overflowed(reals: Array) -> Iterator[Array]:
    """Three results of overflowing float16, or none if all the values fit.

    They are the values rounded to float16, the values with those beyond it made infinite, and the values clipped to it.
    """
    beyond = np.abs(reals) > FLOAT16_MAX
    if beyond.any():
        yield reals.astype(np.float16).astype(np.float32)
        yield np.where(beyond, np.copysign(np.float32(np.inf), reals), reals)
        yield reals.clip(-FLOAT16_MAX, FLOAT16_MAX)


def _float16_overflows(output: Tensor, values: Values) -> Iterator[Suspicion]:
    stored = values[output.key]
    if stored.dtype.kind == "f" and output.quantizer is None:
        for reals in overflowed(stored):
            description = f"computes it in float16, which its values of up to {np.abs(stored).max():.3g} overflow"
            yield Suspicion("float16", description, output, reals.astype(stored.dtype))


def _clipped_operand(operand: Tensor, values: Values) -> Iterator[Suspicion]:
    """Qualcomm's NPU takes the zero point from a product's second operand, and keeps the rest in 8 signed bits."""
    grid = operand.grid
    if isinstance(grid, AffineGrid) and grid.is_per_tensor and grid.dtype.bits == 8:
        step = np.float32(grid.step.item())
        stored = stored_as(operand, reals_in(values, operand).clip(-128 * step, 127 * step), values[operand.key])
        description = f"clips {operand.name} to 8 signed bits around its zero point"
        yield Suspicion("clipped-operand", description, operand, stored)


def _fused_silu(graph: Graph, layer: Layer, operands: list[Tensor], values: Values) -> Iterator[Suspicion]:
    """Qualcomm's NPU computes x * sigmoid(x) in one step, without the quantizer on the sigmoid."""
    output = layer.outputs[0]
    for x, gate in (operands, operands[::-1]):
        *_, source = walk_back(graph, gate, CASTS)
        maker = graph.producer(source)
        if gate.quantizer is not None and maker is not None and maker.kind == "sigmoid" and maker.input(0) is x:
            reals = reals_in(values, x)
            stored = finished(layer, reals / (1 + np.exp(-reals)), values[output.key])
            description = f"fuses it with the {maker.op} before it, so {gate.name} is neither rounded nor clipped"
            yield Suspicion("skipped-quantizer", description, output, stored)


def _offset(tensor: Tensor) -> Array | None:
    """The real value by which the tensor's zero point shifts it, unless that is 0."""
    grid = tensor.grid
    if not isinstance(grid, AffineGrid) or grid.block is not None or not grid.zero_point.any():
        return None
    return (grid.scale * grid.zero_point).astype(np.float32)


def _dropped_zero_points(layer: Layer, operands: list[Tensor], values: Values) -> Iterator[Suspicion]:
    """The suspicions that an addition ignores its inputs' zero points. A product has its own."""
    if layer.kind != "add" or len(layer.inputs) != 2:
        return
    output = layer.outputs[0]
    total = sum(reals_in(values, tensor) for tensor in layer.inputs if tensor)
    offsets = [offset for offset in map(_offset, operands) if offset is not None]
    for offset in [*offsets, sum(offsets)] if len(offsets) > 1 else offsets:
        stored = finished(layer, np.asarray(total + offset), values[output.key])
        yield Suspicion("dropped-zero-point", "ignores the zero point of its input", output, stored)
    if layer.clamp:
        stored = stored_as(output, np.asarray(total), values[output.key])
        yield Suspicion("dropped-activation", "leaves out its fused activation", output, stored)


def finished(layer: Layer, reals: Array, like: Array) -> Array:
    """What the layer stores for these results, after its fused activation."""
    return stored_as(layer.outputs[0], reals.clip(*layer.clamp) if layer.clamp else reals, like)


def _of_rounding(layer: Layer, result: Tensor, fused: Layer, values: Values) -> Iterator[Suspicion]:
    """Faults in the step from the layer's exact result to its codes."""
    like = values[result.key]
    exact = None if layer.outputs[0] is result else reals_in(values, layer.outputs[0])
    with suppress(Unsupported, ValueError, KeyError):
        if exact is None:
            exact = _unrounded(fused, values)
        if layer.kind in (*PRODUCTS, "add", "quantize") and result.holds_codes:
            for name in ARITHMETICS:
                codes = compile_layer(fused, name)(values).stored.reshape(like.shape)
                yield Suspicion("rounding", f"rounds as {name} does", result, np.ascontiguousarray(codes, like.dtype))
    if (offset := _offset(result)) is not None:
        results = [reals_in(values, result)]
        if exact is not None:
            results += [exact, exact.clip(*fused.clamp)] if fused.clamp else [exact]
        for reals in results:
            stored = stored_as(result, reals.reshape(like.shape) - offset, like)
            yield Suspicion("dropped-zero-point", "leaves out the zero point of its result", result, stored)
    grid = result.grid
    if exact is None or grid is None or not grid.dtype.is_integer or not grid.is_per_tensor:
        return
    step = np.float32(grid.step.item())
    ratio = exact / step
    roundings: tuple[tuple[CauseKind, str, Array], ...] = (
        ("truncation", "rounds down, and not to the nearest code", np.floor(ratio)),
        ("truncation", "rounds toward zero, and not to the nearest code", np.trunc(ratio)),
        ("rounding", "rounds ties away from zero", np.trunc(ratio + np.copysign(np.float32(0.5), ratio))),
        ("rounding", "rounds ties up", np.floor(ratio + np.float32(0.5))),
    )
    for kind, description, whole in roundings:
        yield Suspicion(kind, description, result, finished(fused, whole * step, like))


def _unrounded(layer: Layer, values: Values) -> Array | None:
    """An integer layer's real results, in its output's layout. Raises Unsupported."""
    computation = compile_layer(layer, "onnxruntime")
    reals = computation(values).reals
    return None if reals is None else np.moveaxis(reals, -1, computation.channel_axis)
