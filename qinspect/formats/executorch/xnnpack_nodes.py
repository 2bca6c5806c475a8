"""What each of XNNPACK's nodes reads and writes, and what it means as a Layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from qinspect.formats.flatbuffer import Table
from qinspect.model.graph import Kind, Tensor, WeightLayout, Window


class _Signature(NamedTuple):
    op: str
    kind: Kind = "other"
    inputs: Sequence[int] = (0,)
    """The fields of the node's table that hold its operands."""
    outputs: Sequence[int] = (1,)


def _unary(op: str, kind: Kind = "other", field: int = 0) -> _Signature:
    return _Signature(op, kind, (field,), (field + 1,))


def _binary(op: str, kind: Kind = "other") -> _Signature:
    return _Signature(op, kind, (0, 1), (2,))


def _convolution(op: str, kind: Kind = "conv") -> _Signature:
    return _Signature(op, kind, (15, 16, 17), (18,))


def _concatenation(count: int) -> _Signature:
    return _Signature("concatenate", "concat", (1, 2, 3, 4, 7)[:count], (5,))


_SIGNATURES = (
    _binary("add", "add"), _Signature("fully_connected", "dense", (0, 1, 2), (3,)), _unary("softmax", "softmax"),
    _unary("sigmoid", "sigmoid"), _unary("transpose", "transpose", 2), _unary("clamp", "clamp"),
    _convolution("conv2d"), _binary("div", "div"), _unary("resize_bilinear", "resize", 2), _unary("pad", "other", 3),
    _unary("average_pool", "average_pool", 10), _binary("minimum", "minimum"), _convolution("depthwise_conv2d"),
    _unary("max_pool", "max_pool", 10), _binary("multiply", "mul"), _binary("subtract", "sub"), _unary("floor"),
    _unary("convert", "quantize"), _unary("global_average_pool", "mean"), _unary("reshape", "reshape", 2),
    _Signature("argmax_pool", "other", (6,), (7, 8)), _unary("sqrt"), _unary("ceiling"), _unary("hardswish"),
    _unary("leaky_relu", "other", 1), _binary("maximum", "maximum"), _unary("negate"), _unary("square"),
    _unary("elu", "other", 1), _unary("abs"), _binary("prelu"), *map(_concatenation, (2, 3, 4)),
    _unary("slice", "pick", 3), _Signature("attention", "other", range(5), (5,)), _binary("batch_matmul", "dense"),
    _concatenation(5), _convolution("conv_transpose2d", "other"), _unary("rsqrt"), _unary("log"), _unary("gelu"),
    _unary("tanh", "tanh"), _unary("exp"), _unary("sin"), _unary("copy", "reshape"), _unary("cos"),
)  # fmt: skip
"""In the order of the union XNodeUnion, which counts from 1."""
_LAYOUTS: dict[str, tuple[WeightLayout, WeightLayout]] = {
    "fully_connected": ("OI", "IO"),
    "batch_matmul": ("IO", "OI"),
    "conv2d": ("O*I", "O*I"),
    "depthwise_conv2d": ("1*O", "1*O"),
    "conv_transpose2d": ("O*I", "O*I"),
}
"""Without and with the flag that transposes the weights."""
_TRANSPOSES_WEIGHTS = 1
_PASS_CODES = ("transpose", "max_pool", "reshape", "concat", "pick")


class Operation(NamedTuple):
    op: str
    kind: Kind
    inputs: list[int]
    outputs: list[int]
    node: Table
    flags: int

    @property
    def has_weights(self) -> bool:
        return self.op in _LAYOUTS


def operation_of(node: Table) -> Operation | None:
    """The node's operator and the numbers of its values, or None if the operator is newer than this reader."""
    number = node.scalar(0, "<B")
    if not 0 < number <= len(_SIGNATURES):
        return None
    op, kind, *fields = _SIGNATURES[number - 1]
    table = node.required(1)
    inputs, outputs = ([table.scalar(field, "<i") for field in each] for each in fields)
    return Operation(op, kind, inputs, outputs, node, table.scalar(fields[1][-1] + 1, "<I"))


def meaning(operation: Operation, inputs: Sequence[Tensor | None], output: Tensor) -> tuple[Kind, dict[str, Any]]:
    """The layer's kind, and its other fields."""
    kind = operation.kind
    x = inputs[0]
    if x is None or None in inputs[:2]:
        return "other", {}
    if kind == "quantize":
        return kind if output.quantizer else "identity", {}
    integer = x.quantizer is not None
    fields: dict[str, Any] = {"integer": integer, "passes_codes": integer and kind in _PASS_CODES}
    if bounds := operation.node.table(3):
        fields["clamp"] = (bounds.scalar(0, "<f"), bounds.scalar(1, "<f"))
    own = _weighted(operation, inputs[1]) if operation.has_weights else _settings(operation, x, "clamp" in fields)
    return ("other", fields) if own is None else (kind, fields | own)


def _settings(operation: Operation, x: Tensor, has_clamp: bool) -> dict[str, Any] | None:
    """The fields that an unweighted layer's kind needs, or None if the node does not give them."""
    table = operation.node.required(1)
    match operation.kind:
        case "clamp" if not has_clamp:
            return None
        case "softmax":
            return {"axis": -1}
        case "concat":
            return {"axis": table.scalar(0, "<i")}
        case "transpose":
            order = table.integers(1)
            return {"permutation": order} if sorted(order) == list(range(len(x.shape or ()))) else None
    return {}


def _weighted(operation: Operation, weights: Tensor | None) -> dict[str, Any] | None:
    """The weights' layout and a convolution's geometry, or None if they do not fit the weights."""
    layout = _LAYOUTS[operation.op][operation.flags & _TRANSPOSES_WEIGHTS]
    shape = (weights and weights.static_shape) or ()
    if operation.kind == "dense":
        return {"weight_layout": layout} if len(shape) >= 2 else None
    table = operation.node.required(1)
    top, right, bottom, left, _, _, *steps, _, _, groups = (table.scalar(field, "<I") for field in range(13))
    if len(shape) != 4 or min(groups, *steps) < 1:
        return None
    window = Window(tuple(steps[:2]), tuple(steps[2:]), ((top, bottom), (left, right)), groups, channels_last=True)
    return {"weight_layout": layout, "window": window if operation.kind == "conv" else None}
