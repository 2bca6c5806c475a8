"""Writes a copy of a QDQ model with some quantizers changed or removed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from qinspect.errors import FileError
from qinspect.formats.encoding import checked_grid, encode
from qinspect.formats.onnx.constants import Constants, attributes, set_external, set_internal
from qinspect.formats.onnx.cutting import unrounded_type
from qinspect.formats.onnx.nesting import external_tensors
from qinspect.formats.onnx.protos import AXIS_OPSET, layout_attributes
from qinspect.formats.onnx.rewrite import Rewrite, rewritable
from qinspect.model.edits import Edit, PairedEdit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, Limits
from qinspect_kernels.number_types import NumberType

_OPSETS = {
    "int8": 10,
    "uint8": 10,
    "int32": 10,
    **dict.fromkeys(("int16", "uint16", "int4", "uint4"), 21),
    "int2": 25,
    "uint2": 25,
}
"""The first opset with each type."""
_BLOCK_OPSET = 21
_ALIGNMENT = 4096


def write(graph: Graph, edits: Iterable[Edit], path: Path) -> None:
    """Write the model with these edits. A model with external data gets one data file, named after the copy."""
    changes = [(graph.quantized[edit.tensor], edit) for edit in edits]
    allowed = rewritable(graph, with_rereadings=True)
    for tensor, _ in changes:
        if tensor.name not in allowed:
            raise FileError(
                graph.path, f"{tensor.name} is not in QDQ form in the main graph; quantize the model again as QDQ"
            )
    opset = max((_opset(graph, tensor, edit.quantizer) for tensor, edit in changes), default=0)
    rewrite = Rewrite(graph, opset, with_rereadings=True)
    for tensor, edit in changes:
        _apply(graph, rewrite, tensor, edit)
    save_model(rewrite.finish(), graph.path, path)


def _container(graph: Graph, tensor: Tensor, dtype: NumberType) -> str:
    """The ONNX type for these codes. A constant's may be narrower than the type; an activation's saturate at it."""
    name = dtype.stored_name
    if not dtype.is_integer or (name in _OPSETS and (tensor.is_constant or name == dtype.name)):
        return name
    if not (tensor.is_constant and tensor.holds_codes):
        raise FileError(graph.path, f"{tensor.name}: QuantizeLinear has no {dtype.name}; choose 4, 8 or 16 bits")
    return f"{'' if dtype.qmin < 0 else 'u'}int{8 if dtype.bits < 8 else 16}"


def _opset(graph: Graph, tensor: Tensor, quantizer: Any) -> int:
    if quantizer is None:
        return 0
    if quantizer.rounding != "half_even" and not (tensor.is_constant and tensor.holds_codes):
        raise FileError(graph.path, f"{tensor.name}: QuantizeLinear always rounds half to even")
    return first_opset(_container(graph, tensor, quantizer.dtype), quantizer)


def first_opset(storage: str, quantizer: Affine) -> int:
    """The first opset that has this integer type, with parameters that are laid out as the quantizer's are."""
    layout = _BLOCK_OPSET if quantizer.block_size else AXIS_OPSET if quantizer.scale.size > 1 else 0
    return max(layout, _OPSETS.get(storage, 0))


def _apply(graph: Graph, rewrite: Rewrite, tensor: Tensor, edit: Edit) -> None:
    assert isinstance(tensor.quantizer, Affine)
    first, *others = rewrite.dequantizers(tensor)
    old_quantize = rewrite.quantizer(first)
    result = first.output[0]
    float_type = tensor.quantizer.scale.dtype
    reals = tensor.reals() if edit.reals is None and old_quantize is None else edit.reals
    x = "" if old_quantize is None else old_quantize.input[0]
    x_type = np.dtype(unrounded_type(graph, tensor) or float_type)
    if reals is not None and (old_quantize is not None or edit.quantizer is None):
        x_type = float_type if edit.quantizer else _result_type(first, float_type)
        x = rewrite.constant(tensor.name, np.asarray(reals, x_type))
    if not isinstance(edit.quantizer, Affine):
        for dequantizer in (first, *others):
            rewrite.replace(dequantizer, _in_float(rewrite, dequantizer, x, x_type, float_type, edit.clamp))
        return
    quantizer = _as_stored(graph, tensor, edit.quantizer, float_type)
    storage = np.dtype(_container(graph, tensor, quantizer.dtype))
    parameters = [
        rewrite.constant(f"{tensor.name}_scale", quantizer.scale),
        rewrite.constant(f"{tensor.name}_zero_point", quantizer.zero_point.astype(storage)),
    ]
    settings = layout_attributes(quantizer)
    nodes: list[NodeProto] = []
    if old_quantize is None:
        assert reals is not None
        codes = rewrite.constant(tensor.name, np.asarray(encode(graph, tensor, quantizer, reals)).astype(storage))
    else:
        if edit.clamp is not None:
            nodes.append(rewrite.clamped_in_place(x, edit.clamp, x_type))
            x = nodes[0].output[0]
        codes = rewrite.fresh(f"{result}_codes")
        own: dict[str, Any] = _kept(old_quantize, "precision") | ({} if quantizer.saturate else {"saturate": 0})
        name = rewrite.fresh(f"{codes}_QuantizeLinear")
        nodes.append(helper.make_node("QuantizeLinear", [x, *parameters], [codes], name, **settings, **own))
    for old in (first, *others):
        own = _kept(old, "output_dtype")
        new = helper.make_node("DequantizeLinear", [codes, *parameters], old.output, old.name, **settings, **own)
        rewrite.replace(old, [*nodes, new] if old is first else [new])
    if isinstance(edit, PairedEdit) and old_quantize is not None:
        for key in edit.readers:
            rewrite.insert_pair(key, old_quantize.input[0], parameters, settings)


def _kept(node: NodeProto, name: str) -> dict[str, Any]:
    return {key: value for key, value in attributes(node).items() if key == name}


def _result_type(dequantizer: NodeProto, scale_type: Any) -> Any:
    stated = attributes(dequantizer).get("output_dtype")
    return helper.tensor_dtype_to_np_dtype(stated) if stated else scale_type


def _in_float(
    rewrite: Rewrite, dequantizer: NodeProto, x: str, x_type: Any, scale_type: Any, clamp: Limits | None
) -> list[NodeProto]:
    """The nodes that give the dequantizer's result, in its type, from the unrounded values."""
    result = dequantizer.output[0]
    result_type = _result_type(dequantizer, scale_type)
    if result_type == x_type:
        return [rewrite.clamped(x, result, clamp, x_type)]
    cast = helper.make_node("Cast", [x], [rewrite.fresh(f"{x}_cast")], to=helper.np_dtype_to_tensor_dtype(result_type))
    return [cast, rewrite.clamped(cast.output[0], result, clamp, result_type)]


def _as_stored(graph: Graph, tensor: Tensor, quantizer: Affine, float_type: Any) -> Affine:
    """The quantizer as ONNX stores it: the scale in the model's float type, and both parameters in one shape."""
    checked_grid(graph, tensor, quantizer)
    scale, zero_point = (p.reshape(()) if p.size == 1 else p for p in (quantizer.scale, quantizer.zero_point))
    scale, zero_point = np.broadcast_arrays(scale, zero_point)
    with np.errstate(over="ignore"):
        stored = scale.astype(float_type)
    if ((stored == 0) & (scale != 0)).any() or (np.isinf(stored) & np.isfinite(scale)).any():
        raise FileError(graph.path, f"{tensor.name}: the new scale does not fit in {float_type}")
    return replace(quantizer, scale=stored, zero_point=zero_point)


def save_model(model: ModelProto, original: Path, path: Path) -> None:
    """Write a model that was made from the file `original`, with its external tensors in one file beside it.

    What lay in the original's own file goes back into the model.
    """
    data = path.with_name(f"{path.name}.data")
    data.unlink(missing_ok=True)
    constants = Constants(original)
    for tensor in external_tensors(model.graph):
        extent = constants.external(tensor)
        if extent.path == original:
            set_internal(tensor, extent.array())
            continue
        with data.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            set_external(tensor, data.name, file.tell(), file.write(extent.array().data))
    path.write_bytes(model.SerializeToString())
