"""onnxruntime's other operators with low-bit weights: GatherBlockQuantized, MatMulBnb4 and QMoE.

The layouts are those of its ContribOperators.md.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import gcd, prod
from operator import index
from typing import Any

import numpy as np

from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import Constant, attributes
from qinspect.formats.onnx.qdq import affine
from qinspect.formats.unread import NotRead
from qinspect.model.codebooks import table_type
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES, Array
from qinspect_kernels.unpack import unpack_bits

_FP4_MAGNITUDES = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3], np.float32) / 12
_BNB_VALUES = {
    0: np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES]),
    1: np.array(NUMBER_TYPES["nf4"].table, np.float32),
}
"""By MatMulBnb4's `quant_type`, the value of each code in bitsandbytes' FP4 and NF4."""
_BNB_TYPES = {0: table_type("fp4", _BNB_VALUES[0]), 1: NUMBER_TYPES["nf4"]}
_PROJECTIONS = {"fc1": (2, 11), "fc2": (5, 12), "fc3": (8, 13)}
"""Where QMoE takes each projection's codes, which its scales and its bias follow, and its zero points."""


def _unpacked(packed: Constant, bits: int) -> Constant:
    """The codes that fill the bytes of the last axis, low bits first."""
    columns = packed.shape[-1] * 8 // bits
    shape = (*packed.shape[:-1], columns)
    return Constant(packed.name, shape, f"uint{bits}", lambda: unpack_bits(packed.load(), bits, columns))


def _unsigned(builder: Builder, scale: str, zero_point: str, bits: int) -> Affine | None:
    """The quantizer of packed codes. Its zero points are packed likewise, and are the middle code if left out."""
    quantizer = affine(builder, scale, zero_point, "uint8")
    if quantizer is None:
        return None
    if zero_point:
        zero_points = unpack_bits(quantizer.zero_point, bits, quantizer.scale.shape[-1])
    else:
        zero_points = np.array(2 ** (bits - 1), np.uint8)
    return Affine(NUMBER_TYPES[f"uint{bits}"], quantizer.scale, zero_points)


def _bits(value: Any, known: tuple[int, ...]) -> int:
    if value not in known:
        raise NotRead("qinspect does not know its bit width")
    return index(value)


def gather_block_quantized(builder: Builder, node: Node) -> bool:
    settings = attributes(node.proto)
    table = builder.constants.get(node.inputs[0])
    if table is None:
        return False
    if table.storage == "uint8":
        bits = _bits(settings.get("bits", 4), (2, 4, 8))
        quantizer = _unsigned(builder, node.input(2), node.input(3), bits)
        table = _unpacked(table, bits)
    else:
        quantizer = affine(builder, node.input(2), node.input(3), table.storage)
    if quantizer is None:
        return False
    axis = index(settings.get("quantize_axis", 1))
    block = index(settings.get("block_size", 128))
    quantizer = _in_blocks(quantizer, table.shape, axis, block) if block > 0 else quantizer
    inputs = [builder.weights(node.inputs[0], table, quantizer), builder.edge(node.inputs[1])]
    builder.layer(node, "pick", inputs, [builder.new_edge(node.outputs[0])])
    return True


def _in_blocks(quantizer: Affine, shape: tuple[int, ...], axis: int, block: int) -> Affine:
    """The quantizer with blocks along this axis. The scales of float codes may be shared along the other axes."""
    scale = quantizer.scale
    if not quantizer.dtype.is_integer and scale.ndim == len(shape):
        sizes = [size if count == 1 else count for count, size in zip(scale.shape, shape, strict=True)]
        sizes[axis] = scale.shape[axis]
        scale = np.broadcast_to(scale, sizes)
    return replace(quantizer, scale=scale, axis=axis, block_size=block)


def matmul_bnb4(builder: Builder, node: Node) -> bool:
    """Read a MatMulBnb4, and return whether that worked.

    B is the flattened [N, K], high bits first, so a block may run on into the next row.
    Such blocks are read as several smaller ones with the same scale.
    """
    settings = attributes(node.proto)
    rows, columns, block, kind = (index(settings[name]) for name in ("N", "K", "block_size", "quant_type"))
    if kind not in _BNB_TYPES or min(rows, columns, block) < 1:
        raise NotRead("qinspect does not know its type or sizes")
    packed = builder.constants.get(node.inputs[1])
    stated = affine(builder, node.input(2), "", "nf4")
    if packed is None or stated is None:
        return False
    count = rows * columns
    if packed.storage != "uint8" or prod(packed.shape) != -(-count // 2):
        raise ValueError(f"its weights have shape {list(packed.shape)}, which does not fit N and K")
    part = gcd(block, columns)
    scale: Array = stated.scale.ravel()
    if scale.size == -(-count // block):
        builder.constants.allowance.take(count // part)
        scale = scale[np.arange(0, count, part) // block].reshape(rows, -1)
    quantizer = Affine(_BNB_TYPES[kind], scale, stated.zero_point, axis=1, block_size=part)

    def values() -> Array:
        return _BNB_VALUES[kind][unpack_bits(packed.load().ravel(), 4, count, high_first=True)].reshape(rows, columns)

    weights = builder.weights(node.inputs[1], Constant(packed.name, (rows, columns), "uint4", values), quantizer)
    layout = "OI" if settings.get("transB", 1) else "IO"
    inputs = [builder.edge(node.inputs[0]), weights]
    builder.layer(node, "dense", inputs, [builder.new_edge(node.outputs[0])], weight_layout=layout)
    return True


def _experts(builder: Builder, node: Node, projection: str) -> tuple[Constant, Affine] | None:
    """A projection's codes as [experts, outputs, inputs], with a scale for each output or for each block of inputs."""
    settings = attributes(node.proto)
    position, zero_point = _PROJECTIONS[projection]
    bits = settings.get(f"{projection}_expert_weight_bits", settings.get("expert_weight_bits", 4))
    bits = _bits(bits, (2, 4, 8))
    packed = builder.constants.get(node.inputs[position])
    quantizer = _unsigned(builder, node.input(position + 1), node.input(zero_point), bits)
    if packed is None or quantizer is None:
        return None
    if packed.storage != "uint8" or len(packed.shape) != 3 or packed.shape[:2] != quantizer.scale.shape[:2]:
        raise NotRead("its weights do not have a row for each output")
    codes = _unpacked(packed, bits)
    if quantizer.scale.ndim == 2:
        return codes, replace(quantizer, scale=quantizer.scale[..., None], zero_point=quantizer.zero_point[..., None])
    block = index(settings.get("block_size", 0)) or codes.shape[2] // quantizer.scale.shape[2]
    return codes, replace(quantizer, axis=2, block_size=max(block, 0))


def mixture_of_experts(builder: Builder, node: Node) -> bool:
    settings = attributes(node.proto)
    if settings.get("quant_type", b"int") != b"int":
        raise NotRead("its codes are not integers")
    if settings.get("weights_prepacked", 0) > 0:
        raise NotRead("its weights are prepacked in a GPU's layout")
    found = {place: _experts(builder, node, name) for name, (place, _) in _PROJECTIONS.items() if node.input(place)}
    if None in found.values():
        return False
    inputs: list[Tensor | None] = [builder.edge(name) for name in node.inputs[:2]]
    for place, experts in found.items():
        assert experts is not None
        inputs += [builder.weights(node.inputs[place], *experts), builder.edge(node.input(place + 2))]
    builder.layer(node, "other", [*inputs, builder.edge(node.input(14))], [builder.new_edge(node.outputs[0])])
    return True


READERS: dict[str, Callable[[Builder, Node], bool]] = {
    "GatherBlockQuantized": gather_block_quantized,
    "MatMulBnb4": matmul_bnb4,
    "QMoE": mixture_of_experts,
}
