"""What ATen's operators mean, as neutral layer kinds. Arguments have the names of native_functions.yaml."""

from __future__ import annotations

from math import inf
from operator import index
from typing import Any

import numpy as np

from qinspect.formats.pytorch.archive import Stored
from qinspect.formats.pytorch.builder import Builder
from qinspect.formats.pytorch.program import Node, Program, Value
from qinspect.model.graph import Kind, Tensor, Window
from qinspect_kernels.number_types import Array

_OPS: dict[Kind, str] = {
    "identity": "alias clone contiguous detach lift_fresh_copy",
    "sigmoid": "sigmoid",
    "tanh": "tanh",
    "max_pool": "max_pool1d max_pool2d max_pool3d",
    "average_pool": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d",
    "mean": "mean",
    "reshape": "_unsafe_view flatten reshape squeeze unflatten unsqueeze view",
    "pick": "chunk embedding expand flip gather index index_select narrow pixel_shuffle repeat roll select slice split "
    "split_with_sizes unbind",
    "resize": "upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d",
}
_KINDS = {op: kind for kind, ops in _OPS.items() for op in ops.split()}
_VIEWS = {*_OPS["reshape"].split(), *_OPS["pick"].split(), "alias", "permute", "t", "transpose"}
"""The operators whose result may share its input's memory."""
_BINARY: dict[str, Kind] = {
    "add": "add", "sub": "sub", "mul": "mul", "div": "div", "minimum": "minimum", "maximum": "maximum"
}  # fmt: skip

Meaning = tuple[Kind, list[Tensor | None], dict[str, Any]]


def overwritten(program: Program) -> set[str]:
    """The values that are read after a node has written to a view of them, so that their own operator says little."""
    found = set()
    order = {node: position for position, node in enumerate(program.nodes)}
    for node in program.nodes:
        view = program.makers.get(node.name_of("self")) if node.op.endswith("_") else None
        later = node
        while view is not None and view.op in _VIEWS and order[view] < order[later]:
            base = view.name_of("self")
            is_read = any(order[reader] > order[node] for reader in program.readers[base])
            if is_read or base in program.outputs.values():
                found.add(base)
            later = view
            view = program.makers.get(base)
    return found


def meaning(builder: Builder, node: Node) -> Meaning:
    """The kind, inputs and other Layer fields of a node. One that changes its input means what its plain form does."""
    inputs: list[Tensor | None] = [builder.tensor(name) for name in node.reads if name in builder.program.types]
    is_plain = inputs and node.target.startswith("aten.") and builder.codes.isdisjoint(node.reads)
    is_final = builder.overwritten.isdisjoint(node.results)
    return (_meaning(builder, node, inputs) if is_plain and is_final else None) or ("other", inputs, {})


def _meaning(builder: Builder, node: Node, inputs: list[Tensor | None]) -> Meaning | None:
    op = node.op.removesuffix("_")
    given = node.arguments
    shape, storage = builder.program.types.get(node.reads[0], ((), ""))

    def operands(*names: str) -> list[Tensor | None]:
        return [_operand(builder, node, name) for name in names if given.get(name) is not None]

    if op in _KINDS:
        changes_meaning = given.get("divisor_override") or node.target == "aten.view.dtype"
        return None if changes_meaning else (_KINDS[op], inputs, {})
    if op in _BINARY:
        pair = operands("self", "other")
        is_exact = given.get("alpha", 1) == 1 and not given.get("rounding_mode") and len(pair) == 2 and all(pair)
        return (_BINARY[op], pair, {}) if is_exact else None
    match op:
        case "linear" if _rank(inputs[1]) == 2:
            return "dense", inputs, {"weight_layout": "OI"}
        case "matmul" | "mm" | "bmm" if _rank(inputs[1]) > 1:
            return "dense", inputs, {"weight_layout": "IO"}
        case "addmm" if given.get("alpha", 1) == given.get("beta", 1) == 1:
            return "dense", operands("mat1", "mat2", "self"), {"weight_layout": "IO"}
        case "conv1d" | "conv2d" | "conv3d" | "convolution" if not given.get("transposed"):
            window = _window(node, _rank(inputs[1]) - 2)
            return ("conv", inputs, {"weight_layout": "OI*", "window": window}) if window else None
        case "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d" if given.get("groups", 1) == 1:
            return "other", inputs, {"weight_layout": "IO*"}
        case "batch_norm" | "_native_batch_norm_legit_no_training" if not given.get("training"):
            return _normalization(builder, node, inputs[0], len(shape))
        case "dropout" | "feature_dropout" if not given["train"]:
            return "identity", inputs, {}
        case "to" | "_to_copy" if "float" in storage and "float" in builder.program.types[node.results[0]][1]:
            return "identity", inputs[:1], {}
        case "relu" | "relu6":
            return "clamp", inputs, {"clamp": (0.0, 6.0 if op == "relu6" else inf)}
        case "hardtanh" if len(node.reads) == 1:
            return "clamp", inputs, {"clamp": (float(given.get("min_val", -1)), float(given.get("max_val", 1)))}
        case "clamp" | "clip" | "clamp_min" | "clamp_max" if len(node.reads) == 1:
            low = -inf if given.get("min") is None else float(given["min"])
            return "clamp", inputs, {"clamp": (low, inf if given.get("max") is None else float(given["max"]))}
        case "softmax" | "_softmax" | "log_softmax" | "_log_softmax":
            return "log_softmax" if "log" in op else "softmax", inputs, {"axis": index(given["dim"])}
        case "cat" | "concat":
            return "concat", inputs, {"axis": index(given.get("dim", 0))}
        case "where" if len(chosen := operands("condition", "self", "other")) == 3 and all(chosen):
            return "where", chosen, {}
        case "masked_fill" if all(chosen := operands("mask", "value", "self")):
            return "where", chosen, {}
        case "pad" | "constant_pad_nd" if all(padded := operands("self", "value")):
            return "pad", padded, {}
        case "permute" | "transpose" | "t" if shape:
            return "transpose", inputs, {"permutation": _permutation(node, len(shape))}
    return None


def _rank(tensor: Tensor | None) -> int:
    return len(tensor.shape or ()) if tensor else 0


def _operand(builder: Builder, node: Node, argument: str) -> Tensor | None:
    """The argument's tensor. A number becomes a constant, and a size that only a run knows gives None."""
    given = node.arguments[argument]
    if isinstance(given, Value):
        return builder.tensor(given.name) if given.name in builder.program.types else None
    return _computed(builder, node, argument, np.array(given, np.float32)) if isinstance(given, int | float) else None


def _computed(builder: Builder, node: Node, role: str, values: Array) -> Tensor:
    name = f"{builder.layer_names[node]}.{role}"
    return builder.constant(name, Stored(name, values.shape, values.dtype.name, lambda: values))


def _window(node: Node, rank: int) -> Window | None:
    def along_axes(argument: str, default: int) -> tuple[int, ...]:
        sizes = tuple(map(index, node.arguments.get(argument, [default])))
        return sizes * rank if len(sizes) == 1 else sizes

    stated = node.arguments.get("padding")
    pads = (0,) * rank if isinstance(stated, str) else along_axes("padding", 0)
    strides = along_axes("stride", 1)
    dilations = along_axes("dilation", 1)
    groups = index(node.arguments.get("groups", 1))
    if rank < 1 or {len(pads), len(strides), len(dilations)} != {rank} or min(groups, *strides, *dilations) < 1:
        return None
    return Window(strides, dilations, "same_upper" if stated == "same" else tuple(zip(pads, pads, strict=True)), groups)


def _permutation(node: Node, rank: int) -> tuple[int, ...]:
    order = list(range(rank))
    if node.op == "permute":
        order = [order[axis] for axis in node.arguments["dims"]]
    else:
        one = node.arguments.get("dim0", 0)
        other = node.arguments.get("dim1", -1)
        order[one], order[other] = order[other], order[one]
    if sorted(order) != list(range(rank)):
        raise ValueError(f"{order} is no order of {rank} axes")
    return tuple(order)


def _normalization(builder: Builder, node: Node, x: Tensor | None, rank: int) -> Meaning | None:
    """A batch normalization, as the factor and the shift that it gives each channel."""
    names = [node.name_of(argument) for argument in ("weight", "bias", "running_mean", "running_var")]
    if not all(name in builder.program.stored for name in (*filter(None, names[:2]), *names[2:])):
        return None
    gamma, beta, mean, variance = (
        builder.program.stored[name].load().astype(np.float64).ravel() if name else default
        for name, default in zip(names, (1.0, 0.0, 0.0, 1.0), strict=True)
    )
    factor = gamma / np.sqrt(variance + node.arguments["eps"])
    shape = (-1, *(1,) * (rank - 2))
    parts = {"factor": factor, "shift": beta - mean * factor}
    constants = [
        _computed(builder, node, role, np.asarray(each, np.float32).reshape(shape)) for role, each in parts.items()
    ]
    return "scale", [x, *constants], {"axis": 1}
