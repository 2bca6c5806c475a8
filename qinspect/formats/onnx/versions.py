"""Finds the quantizing nodes that use more than the model's opset gives them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from onnx import TensorProto, defs

from qinspect.formats.onnx import modelopt
from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import storage_name
from qinspect.formats.onnx.qdq import code_storage
from qinspect.model.graph import NewerFeature

_FIRST_OPSET = 10
"""The one that brought QuantizeLinear and DequantizeLinear."""
_CODES = {"QuantizeLinear": lambda schema: schema.outputs[0], "DequantizeLinear": lambda schema: schema.inputs[0]}


def newer_features(builder: Builder) -> Iterator[NewerFeature]:
    """Each attribute and type of a standard QuantizeLinear or DequantizeLinear that only a later opset has.

    A model with ModelOpt's operators has none. Only TensorRT runs it, and ModelOpt writes FP4 into older opsets.
    """
    if any(node.op in modelopt.READERS for node in builder.producers.values()):
        return
    for edge, node in builder.producers.items():
        if node.op not in _CODES or node.proto.domain not in ("", "ai.onnx") or edge not in builder.edges:
            continue
        allowed = _features(node.op, builder.opset)
        for feature in _used(builder, node):
            if feature not in allowed and (opset := _first_opset(node.op, feature, builder.opset)):
                yield NewerFeature(builder.edges[edge].name, node.op, feature, opset, builder.opset)


def _used(builder: Builder, node: Node) -> list[str]:
    codes = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
    attributes = [f"the attribute {attribute.name}" for attribute in node.proto.attribute]
    return [f"the type {code_storage(builder, codes)}", *attributes]


@cache
def _features(op: str, opset: int) -> frozenset[str]:
    """The attributes and the types of codes that onnx's own schema gives the operator in this opset."""
    if opset < _FIRST_OPSET:
        return frozenset()
    schema = defs.get_schema(op, min(opset, defs.onnx_opset_version()))
    names = [each.removeprefix("tensor(").removesuffix(")").upper() for each in _CODES[op](schema).types]
    types = [f"the type {storage_name(TensorProto.DataType.Value(name))}" for name in names]
    return frozenset([*types, *(f"the attribute {name}" for name in schema.attributes)])


@cache
def _first_opset(op: str, feature: str, declared: int) -> int | None:
    later = range(max(declared, _FIRST_OPSET), defs.onnx_opset_version() + 1)
    return next((opset for opset in later if feature in _features(op, opset)), None)
