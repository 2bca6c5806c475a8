"""Finds the nodes that are written for another opset than the model's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from onnx import TensorProto, defs

from qinspect.formats.onnx import modelopt
from qinspect.formats.onnx.builder import Builder, Node
from qinspect.formats.onnx.constants import storage_name
from qinspect.formats.onnx.protos import STANDARD_DOMAINS
from qinspect.formats.onnx.qdq import code_storage
from qinspect.model.graph import OpsetMismatch

_CODES = {"QuantizeLinear": lambda schema: schema.outputs[0], "DequantizeLinear": lambda schema: schema.inputs[0]}


def opset_mismatches(builder: Builder) -> Iterator[OpsetMismatch]:
    """Each attribute of a standard node, and each type of a quantizing one, that only another opset has.

    A model with ModelOpt's operators has none. Only TensorRT runs it, and ModelOpt writes FP4 into older opsets.
    """
    if any(node.op in modelopt.READERS for node in builder.producers.values()):
        return
    for edge, node in builder.producers.items():
        if node.proto.domain not in STANDARD_DOMAINS or edge not in builder.edges:
            continue
        for feature in _used(builder, node):
            if opset := _other_opset(node.op, feature, builder.opset):
                yield OpsetMismatch(builder.edges[edge].name, node.op, feature, opset, builder.opset)


def _used(builder: Builder, node: Node) -> list[str]:
    attributes = [f"the attribute {attribute.name}" for attribute in node.proto.attribute]
    if node.op not in _CODES:
        return attributes
    codes = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
    return [f"the type {code_storage(builder, codes)}", *attributes]


@cache
def _other_opset(op: str, feature: str, declared: int) -> int | None:
    """The nearest opset in which the operator has this feature. None if the declared one has it, or none does."""
    latest = defs.onnx_opset_version()
    if declared > latest or (op not in _CODES and not defs.has(op, max(declared, 1))):
        return None  # onnxruntime defines some operators, such as LayerNormalization, for the opsets before ONNX did
    nearest_first = sorted(range(1, latest + 1), key=lambda opset: abs(opset - declared))
    found = next((opset for opset in nearest_first if feature in _features(op, opset)), None)
    return None if found == declared else found


def _features(op: str, opset: int) -> list[str]:
    """The attributes, and the types of codes, that onnx's own schema gives the operator in this opset."""
    if not defs.has(op, opset):
        return []
    schema = defs.get_schema(op, opset)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    spelled = allowed[_CODES[op](schema).type_str] if op in _CODES else ()  # onnx 1.20 cannot return `.types`
    names = [each.removeprefix("tensor(").removesuffix(")").upper() for each in spelled]
    types = [f"the type {storage_name(TensorProto.DataType.Value(name))}" for name in names]
    return [*types, *(f"the attribute {name}" for name in schema.attributes)]
