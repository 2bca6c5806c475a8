"""Nodes that only quantize or dequantize: QuantizeLinear, DequantizeLinear, their dynamic form and QONNX's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import index
from typing import Any

import ml_dtypes
import numpy as np

from qinspect.formats.onnx.builder import Builder, Node, float_names
from qinspect.formats.onnx.constants import attributes, storage_name
from qinspect.formats.onnx.protos import STANDARD_DOMAINS
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Affine, Dynamic, FakeRange, Quantizer
from qinspect.model.sizes import Shape
from qinspect_kernels.grids import AffineGrid, Rounding
from qinspect_kernels.number_types import NUMBER_TYPES, Array, integer_type

_ZERO = np.zeros((), np.int8)
_SCALE_TYPES = (np.float32, np.float16, ml_dtypes.bfloat16)
_QONNX_ROUNDING: dict[bytes, Rounding] = {
    b"ROUND": "half_even", b"HALF_EVEN": "half_even", b"HALF_UP": "half_away", b"FLOOR": "floor",
    b"ROUND_TO_ZERO": "toward_zero", b"DOWN": "toward_zero",
}  # fmt: skip
_DEFAULT_TYPES = {"QuantizeLinear": "uint8", "TRT_FP8QuantizeLinear": "float8_e4m3fn", "TRT_INT4QuantizeLinear": "int4"}
_PRECISION_OPSET = 23
"""From this opset on, QuantizeLinear divides in the type that `precision` names, or else in the scale's."""


@dataclass(frozen=True, eq=False)
class HalfPrecisionAffine(Affine):
    """An affine quantizer that divides by its scale in float16 or bfloat16."""

    division_type: str = "float16"

    def grid(self, shape: Shape | None) -> AffineGrid:
        return replace(super().grid(shape), division_type=self.division_type)


def _scales(builder: Builder, name: str) -> Array | None:
    """A constant scale's values. It may be quantized itself, as the block scales of NVFP4 are."""
    scales = builder.constants.value(name)
    stored = builder.edges.get(name)
    if scales is None and stored is not None and stored.is_constant and stored.grid and name not in builder.code_edges:
        builder.constants.allowance.take(stored.value_count)
        return stored.reals().astype(stored.grid.real_type)
    return scales


def affine(builder: Builder, scale: str, zero_point: str, storage: str, **fields: Any) -> Affine | None:
    """The quantizer with these two constants, or None if they are computed while the model runs."""
    scales = _scales(builder, scale)
    zero_points = builder.constants.value(zero_point) if zero_point else _ZERO
    storage = (builder.storage_of(zero_point) if zero_point else "") or storage
    if scales is None or zero_points is None or storage not in NUMBER_TYPES:
        return None
    if scales.dtype not in _SCALE_TYPES:
        scales = scales.astype(np.float32)
    if zero_points.dtype.kind not in "iu":
        zero_points = zero_points.astype(np.float32)
    return Affine(NUMBER_TYPES[storage], scales, zero_points, **fields)


def code_storage(builder: Builder, name: str) -> str:
    """The type of an edge of codes. Those of a float constant that a node quantizes have no storage of their own."""
    tensor = builder.edges.get(name)
    if tensor is not None and tensor.quantizer is not None and name in builder.code_edges:
        return tensor.quantizer.type_name
    return builder.storage_of(name)


def linear_quantizer(builder: Builder, node: Node) -> Affine | None:
    settings = attributes(node.proto)
    if node.op in _DEFAULT_TYPES:
        storage = storage_name(settings.get("output_dtype", 0)) or _DEFAULT_TYPES[node.op]
    else:
        storage = code_storage(builder, node.inputs[0])
    quantizer = affine(
        builder,
        node.input(1),
        node.input(2),
        storage,
        axis=index(settings.get("axis", 1)),
        block_size=max(index(settings.get("block_size", 0)), 0),
        saturate=bool(settings.get("saturate", 1)),
    )
    has_precision = node.op == "QuantizeLinear" and builder.opset >= _PRECISION_OPSET
    if quantizer is None or not has_precision or node.proto.domain not in STANDARD_DOMAINS:
        return quantizer
    division_type = storage_name(settings.get("precision", 0)) or quantizer.scale.dtype.name
    if division_type not in ("float16", "bfloat16"):
        return quantizer
    return HalfPrecisionAffine(**vars(quantizer), division_type=division_type)


def _feeds_bias(builder: Builder, edge: str) -> bool:
    return any(
        node.op in ("Conv", "ConvTranspose", "Gemm") and node.input(2) == edge for node in builder.consumers[edge]
    )


def _quantized(builder: Builder, node: Node, quantizer: Quantizer, *, holds_codes: bool) -> Tensor:
    """The result of rounding the node's first input. It takes that input's name."""
    name = node.inputs[0]
    key = node.outputs[0]
    if (tensor := builder.view(name, quantizer)) is not None:
        return tensor
    readers = [reader.outputs[0] for reader in builder.consumers[key] if reader.op == "DequantizeLinear"]
    if (constant := builder.constants.get(name)) is not None and not isinstance(quantizer, Dynamic):
        role = "bias" if any(_feeds_bias(builder, edge) for edge in (key, *readers)) else "weight"
        return builder.remember(name, builder.constant(key, constant, quantizer, role=role))
    x = builder.edge(name)
    assert x is not None
    tensor = builder.add(
        key,
        name,
        shape=x.shape,
        storage=quantizer.type_name if holds_codes else x.storage,
        quantizer=quantizer,
        holds_codes=holds_codes,
        aliases=float_names(name),
    )
    builder.layer(node, "quantize", [x], [tensor])
    return builder.remember(name, tensor)


def quantize_linear(builder: Builder, node: Node) -> bool:
    quantizer = linear_quantizer(builder, node)
    if quantizer is None:
        return False
    key = node.outputs[0]
    tensor = builder.edges[key] = _quantized(builder, node, quantizer, holds_codes=True)
    builder.code_edges.add(key)
    builder.source.code_edges[tensor.name].append(key)
    return True


def is_dynamically_quantized(builder: Builder, node: Node) -> bool:
    """Whether a dequantizing node takes codes with the parameters that were found for them as the model runs."""
    tensor = builder.edges.get(node.inputs[0])
    maker = builder.producers.get(node.inputs[0])
    if tensor is None or maker is None or not isinstance(tensor.quantizer, Dynamic):
        return False
    scale = node.input(1)
    for op in ("Cast", "DequantizeLinear"):  # the block scales of NVFP4 are quantized themselves
        if (step := builder.producers.get(scale)) is not None and step.op == op:
            scale = step.input(0)
    return maker.outputs == [node.inputs[0], scale, *node.inputs[2:]]


def dequantize_linear(builder: Builder, node: Node) -> bool:
    name = node.inputs[0]
    result = node.outputs[0]
    if is_dynamically_quantized(builder, node):
        tensor = builder.edges[name]
    elif (quantizer := linear_quantizer(builder, node)) is None:
        return False
    else:
        tensor = builder.codes(name, quantizer, **({"role": "bias"} if _feeds_bias(builder, result) else {}))
    builder.edges[result] = tensor
    builder.source.dequantized_edges[tensor.name].append(result)
    return True


def quantize_dynamically(builder: Builder, node: Node, quantizer: Dynamic) -> bool:
    key = node.outputs[0]
    builder.edges[key] = _quantized(builder, node, quantizer, holds_codes=True)
    builder.code_edges.add(key)
    return True


def dynamic_quantize_linear(builder: Builder, node: Node) -> bool:
    return quantize_dynamically(builder, node, Dynamic(NUMBER_TYPES["uint8"]))


def qonnx_quant(builder: Builder, node: Node) -> bool:
    scale, zero_point, bits = (builder.constants.value(node.input(position)) for position in (1, 2, 3))
    settings = attributes(node.proto)
    rounding = _QONNX_ROUNDING.get(settings.get("rounding_mode", b"ROUND").upper())
    if scale is None or zero_point is None or bits is None or bits.size != 1 or bits.item() not in range(1, 33):
        return False
    signed = bool(settings.get("signed", 1))
    if bits.item() == 1 and signed:
        return bipolar_quant(builder, node)
    if rounding is None:
        return False
    dtype = integer_type(int(bits.item()), signed=signed, narrow=bool(settings.get("narrow", 0)))
    quantizer = Affine(dtype, scale.astype(np.float32), zero_point.astype(np.float32), rounding=rounding)
    builder.edges[node.outputs[0]] = _quantized(builder, node, quantizer, holds_codes=False)
    return True


def bipolar_quant(builder: Builder, node: Node) -> bool:
    scale = builder.constants.value(node.input(1))
    if scale is None:
        return False
    threshold = np.nextafter(np.zeros((), np.float32), np.float32(-1))  # zero itself goes to +scale
    quantizer = FakeRange(np.asarray(threshold), np.asarray(threshold), np.asarray(-scale), scale, levels=2)
    builder.edges[node.outputs[0]] = _quantized(builder, node, quantizer, holds_codes=False)
    return True


READERS = {
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "Quant": qonnx_quant,
    "IntQuant": qonnx_quant,
    "BipolarQuant": bipolar_quant,
}
"""Each returns False if the node's parameters are not constants that it can read."""
