"""Writes a copy of an exported program, with other quantizers."""

from __future__ import annotations

from collections.abc import Iterable
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.encoding import encode
from qinspect.formats.pytorch.builder import PyTorchSource
from qinspect.formats.pytorch.program import Node, Option, Value
from qinspect.formats.pytorch.rewrite import Rewrite, new_node
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, Limits
from qinspect_kernels.unpack import dtype_named


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    rewrite = Rewrite(graph.source.program)
    for edit in edits:
        tensor = graph.quantized[edit.tensor]
        if why := _why_not(graph.source, tensor, edit):
            raise FileError(graph.path, f"{tensor.name} cannot be changed so, since {why}")
        if isinstance(edit.quantizer, Affine):
            _requantize(rewrite, graph, tensor, edit, edit.quantizer)
        else:
            _leave_in_float(rewrite, graph.source, tensor, edit)
    try:
        rewrite.save(path)
    except OSError as error:
        raise FileError(path, f"cannot write it: {error.strerror or error}") from error


def _why_not(source: PyTorchSource, tensor: Tensor, edit: Edit) -> str | None:
    new = edit.quantizer
    if not source.is_self_contained(tensor.name):
        return "its codes are read directly, or with other parameters"
    if any(node.position is None for node in (*source.quantizers[tensor.name], *source.dequantizers[tensor.name])):
        return "it is inside a subgraph"
    if new is None:
        return None
    if not isinstance(new, Affine) or not new.only_rounds or (new.scale.size > 1 and new.axis is None):
        return "only integers with one scale, or one for each channel, are written"
    if new.rounding != "half_even" or new.dtype.container.name == "uint32":
        return "PyTorch has no such rounding or type"
    return None if np.isfinite(new.scale).all() else "its scale is not finite"


def _passed_on(source: str, result: str, clamp: Limits | None) -> dict[str, Any]:
    """A node that gives a value in float. It is a copy, since the reader of a dequantized value may change it."""
    if clamp is None:
        return new_node("aten.clone.default", result, {"self": Value(source)})
    low, high = (float(bound) if isfinite(bound) else None for bound in clamp)
    return new_node("aten.clamp.default", result, {"self": Value(source), "min": low, "max": high})


def _float_storage(source: PyTorchSource, dequantizer: Node) -> str:
    return source.program.types[dequantizer.results[0]][1]


def _leave_in_float(rewrite: Rewrite, source: PyTorchSource, tensor: Tensor, edit: Edit) -> None:
    quantizers = source.quantizers[tensor.name]
    dequantizers = source.dequantizers[tensor.name]
    value = (quantizers or dequantizers)[0].reads[0]
    if tensor.is_constant:
        reals = tensor.reals() if edit.reals is None else edit.reals
        rewrite.store(value, np.asarray(reals, dtype_named(_float_storage(source, dequantizers[0]))))
    for node in quantizers:
        rewrite.replace(node, [])
        rewrite.forget(node.results[0])
    for node in dequantizers:
        rewrite.replace(node, [_passed_on(value, node.results[0], edit.clamp)])


def _requantize(rewrite: Rewrite, graph: Graph, tensor: Tensor, edit: Edit, new: Affine) -> None:
    source: PyTorchSource = graph.source
    quantizers = source.quantizers[tensor.name]
    dequantizers = source.dequantizers[tensor.name]
    storage = new.dtype.container.name
    layout, parameters = _parameters(rewrite, new)
    parameters |= {"quant_min": int(new.dtype.qmin), "quant_max": int(new.dtype.qmax)}
    parameters["dtype"] = Option("scalar_type", storage)
    if tensor.is_constant:
        reals = tensor.reals() if edit.reals is None else edit.reals
        if quantizers:
            rewrite.store(quantizers[0].reads[0], np.asarray(reals, dtype_named(tensor.storage)))
        else:
            codes = encode(graph, tensor, new, reals)
            rewrite.store(dequantizers[0].reads[0], np.asarray(codes, storage))
    for node in quantizers:
        x = node.reads[0] if edit.clamp is None else rewrite.new_value(like=node.reads[0])
        clamping = [] if edit.clamp is None else [_passed_on(node.reads[0], x, edit.clamp)]
        target = f"quantized_decomposed.quantize_per_{layout}.default"
        rewrite.replace(node, [*clamping, new_node(target, node.results[0], {"input": Value(x), **parameters})])
        rewrite.retype(node.results[0], storage)
    for node in dequantizers:
        arguments = {"input": Value(node.reads[0]), **parameters}
        if (float_storage := _float_storage(source, node)) != "float32":
            arguments["out_dtype"] = Option("scalar_type", float_storage)
        target = f"quantized_decomposed.dequantize_per_{layout}.default"
        rewrite.replace(node, [new_node(target, node.results[0], arguments)])


def _parameters(rewrite: Rewrite, quantizer: Affine) -> tuple[str, dict[str, Any]]:
    """Whether the operators are per "tensor" or per "channel", and their arguments for the scale and zero point."""
    scale, zero_point = np.broadcast_arrays(quantizer.scale.ravel(), quantizer.zero_point.ravel())
    if scale.size == 1:
        return "tensor", {"scale": float(scale[0]), "zero_point": int(zero_point[0])}
    scales = rewrite.new_buffer(scale.astype(np.float32))
    zero_points = rewrite.new_buffer(zero_point.astype(np.int64))
    return "channel", {"scales": scales, "zero_points": zero_points, "axis": quantizer.axis}
