"""Writes a part of a TFLite model as a model of its own."""

from __future__ import annotations

from pathlib import Path

from qinspect.formats.excerpt import Excerpt
from qinspect.formats.tflite.cutting import Whole, op_of
from qinspect.formats.tflite.reader import location
from qinspect.formats.tflite.schema import OPERATORS, TYPES
from qinspect.model.graph import Graph
from qinspect_kernels.unpack import pack_values

_DEQUANTIZE = OPERATORS.index("DEQUANTIZE")


def write_cut(graph: Graph, excerpt: Excerpt, path: Path) -> None:
    whole = Whole(graph)
    cut = whole.cut([*excerpt.inputs, *excerpt.constants], [excerpt.output])
    main = cut.model.subgraphs[0]
    main.inputs = [cut.inputs[tensor] for tensor in excerpt.inputs]
    for tensor in excerpt.constants:
        stored = main.tensors[cut.inputs[tensor]]
        stored.buffer = len(cut.model.buffers)
        cut.model.buffers.append(whole.schema.BufferT(data=pack_values(excerpt.values[tensor], TYPES[stored.type])))
    for tensor, values in excerpt.values.items():
        if (index := cut.indices.get(location(tensor.key)[1])) is not None:
            main.tensors[index].shape = list(values.shape)
    for operator in main.operators:  # a Graph has no tensor for this operator's result, so `values` lacks it
        if op_of(cut.model, operator) == _DEQUANTIZE:
            main.tensors[operator.outputs[0]].shape = main.tensors[operator.inputs[0]].shape
    for stored in main.tensors:
        stored.shapeSignature = None
    path.write_bytes(cut.packed())
