"""What ONNX's ordinary operators mean, as neutral layer kinds."""

from __future__ import annotations

from math import inf
from operator import index
from typing import Any

from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import attributes
from qinspect.formats.onnx.formulas import formula
from qinspect.model.graph import Kind, Tensor, Window
from qinspect.model.quantizers import Limits

_KINDS: dict[str, Kind] = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Where": "where",
    "Sigmoid": "sigmoid", "Tanh": "tanh",
    "MaxPool": "max_pool", "GlobalMaxPool": "max_pool",
    "AveragePool": "average_pool", "GlobalAveragePool": "average_pool",
    "ReduceMean": "mean", "Identity": "identity",
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), "reshape"),
    **dict.fromkeys(
        ("Slice", "Gather", "GatherElements", "GatherND", "Split", "Tile", "Expand", "DepthToSpace", "SpaceToDepth"),
        "pick",
    ),
}  # fmt: skip

CODE_PASSING = frozenset(
    ("Transpose", "Cast", *(op for op, kind in _KINDS.items() if kind in ("reshape", "pick", "max_pool", "identity")))
)
"""Operators whose result, given codes, is codes under the same parameters. A Cast must also keep the type."""

Meaning = tuple[Kind, list[Tensor | None], dict[str, Any]]


def window(node: Node, weights: Tensor | None) -> Window | None:
    settings = attributes(node.proto)
    if weights is None or weights.shape is None or len(weights.shape) < 3:
        return None
    rank = len(weights.shape) - 2
    strides, dilations = (tuple(map(index, settings.get(name, [1] * rank))) for name in ("strides", "dilations"))
    pads = tuple(map(index, settings.get("pads", [0] * 2 * rank)))
    automatic = settings.get("auto_pad")
    groups = index(settings.get("group", 1))
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(groups, *strides, *dilations) < 1:
        return None
    padding: Any = tuple(zip(pads[:rank], pads[rank:], strict=True))
    if automatic in (b"SAME_UPPER", b"SAME_LOWER"):
        padding = automatic.decode().lower()
    return Window(strides, dilations, padding, groups, bool(settings.get("channels_last")))


def product(op: str, node: Node, inputs: list[Tensor | None]) -> Meaning:
    """A Conv, Gemm or MatMul, in float or on codes."""
    if len(inputs) < 2 or inputs[0] is None or inputs[1] is None:
        return "other", inputs, {}
    if op == "Conv":
        geometry = window(node, inputs[1])
        return ("conv", inputs, {"weight_layout": "OI*", "window": geometry}) if geometry else ("other", inputs, {})
    settings = attributes(node.proto)
    vector = any(tensor and tensor.shape is not None and len(tensor.shape) < 2 for tensor in inputs[1:2])
    if vector or settings.get("transA") or settings.get("alpha", 1) != 1 or settings.get("beta", 1) != 1:
        return "other", inputs, {}
    return "dense", inputs, {"weight_layout": "OI" if settings.get("transB") else "IO"}


def _clip_bounds(builder: Builder, node: Node) -> Limits | None:
    settings = attributes(node.proto)
    bounds = [float(settings.get("min", -inf)), float(settings.get("max", inf))]
    for position in (1, 2):
        if node.input(position):
            value = builder.constants.value(node.inputs[position])
            if value is None or value.size != 1:
                return None
            bounds[position - 1] = float(value.item())
    return bounds[0], bounds[1]


def meaning(builder: Builder, node: Node, op: str, inputs: list[Tensor | None]) -> Meaning:
    """The kind, inputs and other Layer fields of a node that computes `op` on these inputs.

    A node that only stands for `op`, as QLinearMul does for Mul, also gets a formula.
    """
    kind, inputs, fields = _meaning(builder, node, op, inputs)
    if node.op != op:
        fields["formula"] = formula(node, op, inputs)
    return kind, inputs, fields


def _meaning(builder: Builder, node: Node, op: str, inputs: list[Tensor | None]) -> Meaning:
    if not inputs or inputs[0] is None:
        return "other", inputs, {}
    if op in _KINDS:
        kind = _KINDS[op]
        if (kind == "max_pool" and len(node.outputs) > 1) or (
            kind == "div" and "int" in inputs[0].storage and not inputs[0].quantizer
        ):
            return "other", inputs, {}
        return kind, inputs, {}
    if op in ("Conv", "Gemm", "MatMul"):
        return product(op, node, inputs)
    settings = attributes(node.proto)
    match op:
        case "ConvTranspose" if settings.get("group", 1) == 1:
            return "other", inputs, {"weight_layout": "IO*"}
        case "Relu":
            return "clamp", inputs, {"clamp": (0.0, inf)}
        case "Clip" if bounds := _clip_bounds(builder, node):
            return "clamp", inputs[:1], {"clamp": bounds}
        case "Min" | "Max" if len(inputs) == 2:
            return "minimum" if op == "Min" else "maximum", inputs, {}
        case "Softmax" | "LogSoftmax":
            axis = index(settings.get("axis", -1 if builder.opset >= 13 else 1))
            return "softmax" if op == "Softmax" else "log_softmax", inputs, {"axis": axis}
        case "Concat":
            return "concat", inputs, {"axis": index(settings["axis"]) if "axis" in settings else None}
        case "Transpose":
            order = settings.get("perm") or (None if inputs[0].shape is None else range(len(inputs[0].shape))[::-1])
            if order is None or sorted(order) != list(range(len(order))):
                return "pick", inputs, {}
            return "transpose", inputs, {"permutation": tuple(map(index, order))}
        case "Pad" if "value" not in settings:
            return "pad", [inputs[0], *inputs[2:3]], {}
        case "Resize" | "Upsample" if settings.get("mode") != b"cubic" and "extrapolation_value" not in settings:
            return "resize", inputs, {}
    return "other", inputs, {}
