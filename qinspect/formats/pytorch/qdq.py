"""Reads the nodes that quantize and dequantize."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from qinspect.formats.code_ranges import type_with_range
from qinspect.formats.pytorch.builder import Builder
from qinspect.formats.pytorch.program import Program, Value
from qinspect.formats.pytorch.quantizing import Choice, Rounding, choice_of
from qinspect.formats.unread import NotRead
from qinspect.model.graph import Layer, Role, Tensor
from qinspect.model.kept_weight import KeptWeight
from qinspect.model.quantizers import Affine, Dynamic, Quantizer, same_quantizer
from qinspect.model.sizes import Shape, shape_of
from qinspect_kernels.number_types import Array, NumberType


def read_rounding(builder: Builder, rounding: Rounding) -> None:
    """Add what the node makes. Raises NotRead, having added nothing."""
    quantizer = _quantizer(builder.program, rounding)
    result = rounding.node.results[0]
    if rounding.dequantizes:
        tensor = _dequantized(builder, rounding, quantizer)
        builder.source.dequantizers[tensor.name].append(rounding.node)
    else:
        tensor = _seen(builder, rounding.source, quantizer) or _quantized(builder, rounding, quantizer)
        builder.source.quantizers[tensor.name].append(rounding.node)
        builder.codes.add(result)
    builder.by_value[result] = tensor


def _parameter(program: Program, given: Any) -> Array:
    if not isinstance(given, Value):
        return np.asarray(0 if given is None else given)
    if given.name not in program.stored:
        raise NotRead("its parameters are not constants")
    return program.stored[given.name].load()


def _quantizer(program: Program, rounding: Rounding) -> Affine | Dynamic:
    dtype = type_with_range(rounding.qmin, rounding.qmax)
    stored = program.stored.get(rounding.source)
    shape = shape_of(*stored.shape) if stored else program.types[rounding.source][0]
    maker = program.makers.get(rounding.scale.name) if isinstance(rounding.scale, Value) else None
    if maker is not None and (choice := choice_of(maker)) is not None and stored is None:
        return _dynamic(program, rounding, choice, dtype, shape)
    scale = _parameter(program, rounding.scale).astype(np.float32)
    zero_point = _parameter(program, rounding.zero_point)
    zero_point = np.array(zero_point, None if zero_point.dtype.kind in "iu" else np.float32)
    if scale.size == zero_point.size == 1:
        return Affine(dtype, scale.reshape(()), zero_point.reshape(()))
    if rounding.layout == "channel":
        return Affine(dtype, scale.ravel(), zero_point.ravel(), rounding.node.arguments["axis"])
    return _in_blocks(dtype, scale, zero_point, shape, rounding.block(len(shape)))


def _dynamic(program: Program, rounding: Rounding, choice: Choice, dtype: NumberType, shape: Shape) -> Dynamic:
    quantizing = program.makers.get(rounding.source) if rounding.dequantizes else rounding.node
    is_own = quantizing is not None and quantizing.reads[:3] == [choice.source, *choice.node.results]
    if not is_own or rounding.node.reads[1:3] != list(choice.node.results):
        raise NotRead("its parameters are chosen from another tensor")
    block = choice.block(len(shape))
    is_whole = [each in (None, size.exact) for each, size in zip(block, shape, strict=True)]
    if not all(is_whole) and not (is_whole[-1] and set(block[:-1]) == {1}):
        raise NotRead("its range is chosen in each run for groups of values")
    is_by_token = len(block) > 1 and set(block[:-1]) == {1}
    return Dynamic(dtype, "axis" if is_by_token else "tensor", choice.symmetric, choice.least_scale)


def _in_blocks(dtype: NumberType, scale: Array, zero_point: Array, shape: Shape, block: list[int | None]) -> Affine:
    sizes = [size.exact or 1 for size in shape]
    lengths = [min(each or size, size) for each, size in zip(block, sizes, strict=True)]
    counts = [-(-size // length) for size, length in zip(sizes, lengths, strict=True)]
    scale, zero_point = (each.reshape(counts) if each.size == prod(counts) else each for each in (scale, zero_point))
    varying = [axis for axis, count in enumerate(counts) if count > 1]
    grouped = [axis for axis, length in enumerate(lengths) if length > 1]
    if len(varying) == 1 and varying[0] not in grouped:
        return Affine(dtype, scale.ravel(), zero_point.ravel(), varying[0])
    if set(varying).isdisjoint(grouped):
        return Affine(dtype, scale, zero_point)
    if len(grouped) > 1:
        raise NotRead("its blocks span several axes")
    return Affine(dtype, scale, zero_point, grouped[0], lengths[grouped[0]])


def _is_same(one: Quantizer | None, other: Quantizer) -> bool:
    if isinstance(one, Dynamic) and isinstance(other, Dynamic):
        return vars(one) == vars(other)
    return same_quantizer(one, other)


def _seen(builder: Builder, value: str, quantizer: Quantizer) -> Tensor | None:
    """The tensor that was already made of this value with these parameters."""
    return next((tensor for tensor in builder.views[value] if _is_same(tensor.quantizer, quantizer)), None)


def _role(rounding: Rounding) -> Role:
    return "bias" if rounding.storage == "int32" else "weight"


def _quantized(builder: Builder, rounding: Rounding, quantizer: Quantizer) -> Tensor:
    """The result of rounding a value. It takes that value's name."""
    result = rounding.node.results[0]
    if (stored := builder.program.stored.get(rounding.source)) is not None:
        tensor = builder.constant(result, stored, quantizer=quantizer, role=_role(rounding))
    else:
        x = builder.tensor(rounding.source)
        tensor = builder.activation(result, x.name, quantizer=quantizer, holds_codes=True)
        builder.layers.append(Layer(f"{x.name}.quantize", rounding.node.op, "quantize", (x,), (tensor,)))
    builder.views[rounding.source].append(tensor)
    return tensor


def _dequantized(builder: Builder, rounding: Rounding, quantizer: Quantizer) -> Tensor:
    """The tensor that codes stand for, when they are read with these parameters."""
    value = rounding.source
    if (tensor := _seen(builder, value, quantizer)) is not None:
        return tensor
    fields: dict[str, Any] = {"quantizer": quantizer, "holds_codes": True}
    if (stored := builder.program.stored.get(value)) is not None:
        if stored.storage != rounding.storage:
            raise NotRead("its codes are not of the type that it states")
        name, kept = builder.weight_names.of(stored, rounding.node)
        if kept is not None:
            original = Tensor(name, name, shape_of(*kept.shape), kept.storage, role="weight", load=kept.load)
            fields |= {"kind": KeptWeight, "original": original}
        tensor = builder.constant(value, stored, name, role=_role(rounding), **fields)
    else:
        written = builder.tensor(value)
        if _is_same(written.quantizer, quantizer):
            return written
        if isinstance(quantizer, Dynamic):
            raise NotRead("its codes were made with other parameters")
        tensor = builder.activation(value, written.name, **fields)
        # `walks.rereadings` knows this step by ONNX's name for it.
        builder.layers.append(Layer(f"{written.name}.dequantize", "DequantizeLinear", "other", (written,), (tensor,)))
    builder.views[value].append(tensor)
    return tensor
