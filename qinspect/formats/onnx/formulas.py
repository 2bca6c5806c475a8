"""The float formula of each of onnxruntime's integer operators that has no exact kernel.

The attributes and their defaults are those of its ContribOperators.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qinspect.formats.onnx.builder import Node
from qinspect.formats.onnx.constants import attributes
from qinspect.model.graph import Formula, Tensor

_SOFTMAX_ON_ONE_AXIS_OPSET = 13


def formula(node: Node, op: str, inputs: Sequence[Tensor | None]) -> Formula | None:
    """The formula of a node that computes the float operator `op` on codes, if it has one."""
    given = attributes(node.proto)
    operands = tuple(inputs)
    match op:
        case "Mul" | "Sigmoid":
            return Formula(op.lower(), operands)
        case "LeakyRelu":
            return Formula("leaky_relu", operands, {"alpha": given.get("alpha", 0.01)})
        case "Softmax" if given.get("opset", 1) >= _SOFTMAX_ON_ONE_AXIS_OPSET:
            return Formula("softmax", operands, {"axes": (given.get("axis", -1),)})
        case "Softmax":
            return Formula("flat_softmax", operands, {"axes": (given.get("axis", -1),)})
        case "GlobalAveragePool":
            return Formula("global_average", operands, {"channels_last": bool(given.get("channels_last"))})
        case "AveragePool" if "kernel_shape" in given:
            return Formula("average_pool", operands, _pooling(given))
        case "ReduceMean" if given.get("axes"):
            return Formula("mean", operands, {"axes": tuple(given["axes"])})
        case "Concat" if "axis" in given:
            return Formula("concat", operands, {"axes": (given["axis"],)})
        case "Gemm" | "MatMul":
            transposed = tuple(position for position, name in enumerate(("transA", "transB")) if given.get(name))
            settings = {"axes": (-2, -1), "transposed": transposed, "alpha": given.get("alpha", 1)}
            return Formula("matmul", operands, settings)
    return None


def _pooling(given: dict[str, Any]) -> dict[str, Any]:
    rank = len(given["kernel_shape"])
    first = 1 if given.get("channels_last") else 2
    automatic = given.get("auto_pad")
    same = automatic in (b"SAME_UPPER", b"SAME_LOWER")
    return {
        "axes": tuple(range(first, first + rank)),
        "kernel": tuple(given["kernel_shape"]),
        "strides": tuple(given.get("strides", [1] * rank)),
        "padding": given["auto_pad"].decode().lower() if same else tuple(given.get("pads", [0] * rank)),
        "counts_padding": bool(given.get("count_include_pad")),
    }
