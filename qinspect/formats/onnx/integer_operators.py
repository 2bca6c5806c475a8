"""Operators that compute on codes: QLinear*, QGemm, MatMulInteger, ConvInteger and weight-only products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import index
from typing import NamedTuple

import numpy as np

from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import Constant, attributes
from qinspect.formats.onnx.float_operators import meaning, product
from qinspect.formats.onnx.product_scales import stored_input_scale, weight_scale
from qinspect.formats.onnx.qdq import affine
from qinspect.formats.unread import NotRead
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Affine, Dynamic
from qinspect_kernels.number_types import NUMBER_TYPES, Array
from qinspect_kernels.unpack import unpack_bits


class Operand(NamedTuple):
    """Positions among a node's inputs. An operand with no scale is not quantized."""

    data: int
    scale: int | None = None
    zero_point: int | None = None
    axis: int | None = None


@dataclass(frozen=True)
class Signature:
    op: str
    """The float operator that it stands for."""
    operands: tuple[Operand, ...]
    output: int | None = None
    """The position of the output's scale. Its zero point comes next."""
    bias: int | None = None


_X = Operand(0, 1, 2)
_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")
_SIGNATURES = {
    "QLinearConv": Signature("Conv", (_X, Operand(3, 4, 5, 0)), output=6, bias=8),
    "QLinearConvTranspose": Signature("ConvTranspose", (_X, Operand(3, 4, 5, 1)), output=6, bias=8),
    "QLinearMatMul": Signature("MatMul", (Operand(0, 1, 2, -2), Operand(3, 4, 5, -1)), output=6),
    "QGemm": Signature("Gemm", (_X, Operand(3, 4, 5, 1)), output=7, bias=6),
    "QLinearAdd": Signature("Add", (_X, Operand(3, 4, 5)), output=6),
    "QLinearMul": Signature("Mul", (_X, Operand(3, 4, 5)), output=6),
    "QLinearWhere": Signature("Where", (Operand(0), Operand(1, 2, 3), Operand(4, 5, 6)), output=7),
    "QLinearConcat": Signature("Concat", (), output=0),
    **{f"QLinear{op}": Signature(op, (_X,), output=3) for op in _UNARY},
    # These quantize a float input inside the kernel, or take its parameters at run time.
    "DynamicQuantizeMatMul": Signature("", (Operand(0), Operand(1, 2, 3, -1), Operand(4))),
    "MatMulIntegerToFloat": Signature("", (Operand(0), Operand(1, 3, 5, -1), Operand(6))),
    "QAttention": Signature("", (Operand(0), Operand(1, 4, 7, -1), Operand(2))),
}


def _operands(node: Node) -> tuple[Operand, ...]:
    if node.op == "QLinearConcat":
        return tuple(Operand(position, position + 1, position + 2) for position in range(2, len(node.inputs), 3))
    operands = _SIGNATURES[node.op].operands
    if node.op == "QGemm" and attributes(node.proto).get("transB"):
        return operands[0], operands[1]._replace(axis=0)
    return operands


def _quantizer(builder: Builder, node: Node, operand: Operand) -> Affine | None:
    storage = builder.storage_of(node.input(operand.data))
    quantizer = affine(builder, node.input(operand.scale), node.input(operand.zero_point), storage, axis=operand.axis)
    return replace(quantizer, axis=None) if quantizer is not None and quantizer.scale.ndim > 1 else quantizer


def declared_inputs(builder: Builder, node: Node) -> Iterator[tuple[str, Affine | None]]:
    """Each edge of codes that the node reads, with the parameters that it gives it."""
    if node.op in _SIGNATURES:
        for operand in _operands(node):
            if operand.scale is not None:
                yield node.input(operand.data), _quantizer(builder, node, operand)
    elif node.op in ("MatMulInteger", "ConvInteger") and len(node.inputs) > 1 and node.outputs:
        scale = stored_input_scale(builder, node)
        zero_point = builder.constants.value(node.input(2))
        storage = builder.storage_of(node.input(2))
        if scale is not None and zero_point is not None and zero_point.size == 1 and storage in NUMBER_TYPES:
            yield node.inputs[0], Affine(NUMBER_TYPES[storage], scale, zero_point)


def _bias(builder: Builder, name: str, x: Affine, weights: Affine, alpha: float) -> Tensor:
    """The bias's int32 codes as a tensor.

    The bias is added to the accumulator, so QGemm's `alpha` multiplies it too.
    """
    with np.errstate(all="ignore"):
        scale = np.asarray(
            np.float32(alpha) * x.scale.astype(np.float32).ravel()[:1] * weights.scale.astype(np.float32)
        )
    return builder.codes(name, Affine(NUMBER_TYPES["int32"], scale, np.zeros((), np.int32), axis=-1))


def qlinear(builder: Builder, node: Node) -> bool:
    signature = _SIGNATURES[node.op]
    operands = _operands(node)
    quantizers = {operand: _quantizer(builder, node, operand) for operand in operands if operand.scale is not None}
    fixed = {operand: quantizer for operand, quantizer in quantizers.items() if quantizer is not None}
    if not fixed or len(fixed) < len(quantizers):
        return False
    first = next(iter(fixed.values()))
    output = None
    if signature.output is not None and node.input(signature.output):
        output = affine(builder, node.input(signature.output), node.input(signature.output + 1), first.type_name)
        if output is None:
            return False
    inputs = [
        builder.codes(node.inputs[operand.data], fixed[operand])
        if operand in fixed
        else builder.edge(node.input(operand.data))
        for operand in operands
    ]
    if bias := node.input(signature.bias):
        inputs.append(_bias(builder, bias, first, fixed[operands[1]], float(attributes(node.proto).get("alpha", 1))))
    kind, inputs, fields = meaning(builder, node, signature.op, inputs)
    outputs = [
        builder.new_edge(node.outputs[0], output),
        *(builder.new_edge(name) for name in node.outputs[1:] if name),
    ]
    builder.layer(node, kind, inputs, outputs, integer=True, **fields)
    return True


def _integer_operand(builder: Builder, node: Node, position: int, scale: Array | None, axis: int) -> Tensor | None:
    """An input of an integer product, with this scale if it has none. None unless its zero point is known."""
    name = node.inputs[position]
    zero_point = node.input(position + 2)
    tensor = builder.edges.get(name)
    maker = builder.producers.get(name)
    if tensor and maker and isinstance(tensor.quantizer, Dynamic) and zero_point == maker.outputs[-1]:
        return tensor
    zero_points = builder.constants.value(zero_point) if zero_point else np.zeros((), np.int8)
    storage = builder.storage_of(name)
    if zero_points is None or storage not in NUMBER_TYPES:
        return None
    if tensor is not None and isinstance(tensor.quantizer, Affine):
        return builder.codes(name, replace(tensor.quantizer, zero_point=zero_points))
    scale = np.ones((), np.float32) if scale is None else scale
    return builder.codes(name, Affine(NUMBER_TYPES[storage], scale, zero_points, axis))


def integer_product(builder: Builder, node: Node) -> bool:
    op = node.op.removesuffix("Integer")
    x = _integer_operand(builder, node, 0, stored_input_scale(builder, node), -2)
    scale = weight_scale(builder, node, x.quantizer if x else None)
    weights = _integer_operand(builder, node, 1, scale, 0 if op == "Conv" else -1)
    if x is None or weights is None:
        return False
    if scale is None and weights.is_constant and weights.holds_codes and builder.consumers[node.outputs[0]]:
        builder.unread.add(weights.name, "no scale was found after its product", "read with scale 1")
    kind, inputs, fields = product(op, node, [x, weights])
    builder.layer(node, kind, inputs, [builder.new_edge(node.outputs[0])], integer=True, accumulates=True, **fields)
    return True


def matmul_n_bits(builder: Builder, node: Node) -> bool:
    """Read a MatMulNBits, and return whether that worked.

    B is uint8 [N, blocks, bytes of a block]. Packed zero points are padded to whole bytes on each row.
    """
    settings = attributes(node.proto)
    rows, columns, bits, block = map(
        index, (settings["N"], settings["K"], settings.get("bits", 4), settings["block_size"])
    )
    if bits not in (2, 4, 8) or min(rows, columns, block) < 1:
        raise NotRead("qinspect does not know its bit width or sizes")
    if settings.get("weight_prepacked"):
        raise NotRead("its weights are prepacked in a GPU's layout")
    packed = builder.constants.get(node.inputs[1])
    scale = builder.constants.value(node.input(2))
    zero_point = builder.constants.value(node.inputs[3]) if node.input(3) else np.array(2 ** (bits - 1), np.int16)
    blocks = -(-columns // block)
    if packed is not None and _is_omitted(packed, (rows, blocks, block * bits // 8)):
        return _omitted_product(builder, node, bits)
    if packed is None or scale is None or zero_point is None:
        return False
    if packed.storage != "uint8" or np.prod(packed.shape) != rows * blocks * block * bits // 8:
        raise ValueError(f"its weights have shape {list(packed.shape)}, which does not fit N, K and block_size")
    if zero_point.dtype == np.uint8:
        zero_point = unpack_bits(zero_point.reshape(rows, -1), bits, blocks)
    scale, zero_point = (p.reshape(rows, blocks) if p.size == rows * blocks else p for p in (scale, zero_point))
    quantizer = Affine(NUMBER_TYPES[f"uint{bits}"], scale, zero_point, axis=1, block_size=block)
    codes = Constant(
        packed.name,
        (rows, columns),
        quantizer.type_name,
        lambda: unpack_bits(packed.load().reshape(rows, -1), bits, columns),
    )
    weights = builder.weights(node.inputs[1], codes, quantizer)
    inputs = [builder.edge(node.inputs[0]), weights, builder.edge(node.input(5))]
    if node.input(4):
        builder.unread.add(packed.name, "its groups are reordered by a g_idx", "may be misread")
    builder.layer(
        node, "other" if node.input(4) else "dense", inputs, [builder.new_edge(node.outputs[0])], weight_layout="OI"
    )
    return True


def _is_omitted(packed: Constant, full_shape: tuple[int, ...]) -> bool:
    """Whether B stands for a projection that was left out, by having 0 in place of some of its sizes."""
    fits = all(size in (0, full) for size, full in zip(packed.shape, full_shape, strict=False))
    return 0 in packed.shape and len(packed.shape) == len(full_shape) and fits


def _omitted_product(builder: Builder, node: Node, bits: int) -> bool:
    """Read a MatMulNBits without weights.

    The result is zeros, or the bias. The runtime ignores the parameters, so the empty weight gets neutral ones.
    """
    quantizer = Affine(NUMBER_TYPES[f"uint{bits}"], np.ones((), np.float32), np.zeros((), np.uint8))
    inputs = [builder.edge(node.inputs[0]), builder.codes(node.inputs[1], quantizer), builder.edge(node.input(5))]
    builder.layer(node, "other", inputs, [builder.new_edge(node.outputs[0])])
    return True


def _gate_weights(builder: Builder, name: str, scale: str, zero_point: str) -> Tensor | None:
    """An LSTM's weights as the float operator has them, [directions, gates, inputs].

    They are stored as [directions, inputs, gates]. The parameters are [directions] or [directions, gates].
    """
    stored = builder.constants.get(name)
    quantizer = affine(builder, scale, zero_point, builder.storage_of(name))
    if stored is None or quantizer is None:
        return None
    directions, inputs, gates = stored.shape
    scales, zero_points = (np.expand_dims(p, tuple(range(p.ndim, 3))) for p in (quantizer.scale, quantizer.zero_point))
    quantizer = replace(quantizer, scale=scales, zero_point=zero_points)
    codes = replace(stored, shape=(directions, gates, inputs), load=lambda: stored.load().swapaxes(1, 2).copy())
    return builder.weights(name, codes, quantizer)


def dynamic_lstm(builder: Builder, node: Node) -> bool:
    """Read a DynamicQuantizeLSTM, and return whether that worked.

    It has an LSTM's eight inputs, then a scale and a zero point for W and for R.
    """
    x, w, r, *others = node.inputs[:8]
    weights = _gate_weights(builder, w, *node.inputs[8:10]), _gate_weights(builder, r, *node.inputs[10:12])
    if None in weights:
        return False
    inputs = [builder.edge(x), *weights, *map(builder.edge, others)]
    builder.layer(node, "other", inputs, [builder.new_edge(name) for name in node.outputs if name], integer=True)
    return True


READERS: dict[str, Callable[[Builder, Node], bool]] = {
    **dict.fromkeys(_SIGNATURES, qlinear),
    "MatMulInteger": integer_product,
    "ConvInteger": integer_product,
    "MatMulNBits": matmul_n_bits,
    "DynamicQuantizeLSTM": dynamic_lstm,
}
