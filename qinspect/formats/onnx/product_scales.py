"""Finds the weights' scale of a MatMulInteger or ConvInteger, which only the nodes after it state.

    sums -> [Add a bias] -> Cast -> Mul [-> Mul]      or      sums -> [Add a bias] -> DequantizeLinear

The factors are the input's scale and the weights', apart or as one constant.
"""

from __future__ import annotations

import numpy as np

from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.float_operators import CODE_PASSING
from qinspect.model.quantizers import Affine, Quantizer
from qinspect_kernels.number_types import Array


@np.errstate(all="ignore")
def weight_scale(builder: Builder, product: Node, x: Quantizer | None) -> Array | None:
    """The weights' scale as a vector, or None if no node gives it. `x` is the quantizer of the product's input."""
    first, second = _factors(builder, product.outputs[0])
    input_scale = x.scale.astype(np.float32).ravel() if isinstance(x, Affine) else None

    def is_inputs(factor: Array | None) -> bool:
        return factor is None or (input_scale is not None and np.array_equal(factor, input_scale))

    factors = first if len(first) > 1 else first + second
    others = [factor for factor in factors if not is_inputs(factor)]
    if len(factors) == 2 and len(others) == 1:
        return others[0]
    if input_scale is None or input_scale.size != 1 or not first or first[-1] is None:
        return None
    # Codes that state no scale have 1, so of two constants the first is theirs, as onnxruntime orders them.
    return first[-1] if len(first) > 1 else np.asarray(first[-1] / input_scale)


def stored_input_scale(builder: Builder, product: Node) -> Array | None:
    """The scale of an input whose codes are a constant's, as after a lookup in a table. Only the product states it."""
    name = product.inputs[0]
    seen = set()
    while name not in seen and (maker := builder.producers.get(name)) and maker.op in CODE_PASSING - {"Cast"}:
        seen.add(name)
        name = maker.input(0)
    factors, _ = _factors(builder, product.outputs[0])
    if builder.constants.get(name) is None or len(factors) != 2 or factors[0] is None or factors[1] is None:
        return None
    return factors[0].reshape(()) if factors[0].size == 1 else None


def _factors(builder: Builder, sums: str) -> tuple[list[Array | None], list[Array | None]]:
    """What the first and the second node that scale these sums multiply by. A computed factor is None."""
    if biased := _reader(builder, sums, "Add"):
        sums = biased.outputs[0]
    if dequantizer := _reader(builder, sums, "DequantizeLinear"):
        return _values(builder, dequantizer.input(1)), []
    cast = _reader(builder, sums, "Cast")
    first = cast and _reader(builder, cast.outputs[0], "Mul")
    if cast is None or first is None:
        return [], []
    second = _reader(builder, first.outputs[0], "Mul")
    return _multipliers(builder, first, cast), _multipliers(builder, second, first) if second else []


def _reader(builder: Builder, edge: str, op: str) -> Node | None:
    return next((node for node in builder.consumers[edge] if node.op == op), None)


def _multipliers(builder: Builder, multiplication: Node, before: Node) -> list[Array | None]:
    return _values(builder, next((name for name in multiplication.inputs if name != before.outputs[0]), ""))


def _values(builder: Builder, edge: str) -> list[Array | None]:
    """The edge's values, or those of its two factors if a Mul makes it."""
    maker = builder.producers.get(edge)
    values = map(builder.constants.value, maker.inputs if maker and maker.op == "Mul" else [edge])
    return [None if each is None else each.astype(np.float32).ravel() for each in values]
