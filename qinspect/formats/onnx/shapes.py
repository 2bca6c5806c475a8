"""The shapes of a model's tensors. Files state some of them, or none."""

from __future__ import annotations

from itertools import chain
from math import prod

from onnx import GraphProto, ModelProto, TensorShapeProto, ValueInfoProto, helper, shape_inference

from qinspect.model.sizes import MAX_RANK

_MOST_SHAPE_VALUES = 64


def with_shapes(model: ModelProto) -> GraphProto:
    """The main graph, whose `value_info` has the shapes that can be inferred too."""
    light = _without_weights(model)
    _add_reshaped_ranks(light.graph)  # where the file states the lengths, one round of inference will do
    try:
        inferred = shape_inference.infer_shapes(light)
        return (shape_inference.infer_shapes(inferred) if _add_reshaped_ranks(inferred.graph) else inferred).graph
    except shape_inference.InferenceError:
        return model.graph


def _without_weights(model: ModelProto) -> ModelProto:
    """A copy whose initializers are inputs, but for the small ones, which may hold a shape, axes or scales."""
    light = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    for field in ("node", "input", "output", "value_info"):
        getattr(light.graph, field).extend(getattr(model.graph, field))
    _clear_open_sizes(light.graph)
    for tensor in model.graph.initializer:
        sizes = tensor.dims[:]
        if prod(sizes) <= _MOST_SHAPE_VALUES:
            light.graph.initializer.append(tensor)
        else:
            light.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, sizes))
    return light


def _clear_open_sizes(graph: GraphProto) -> None:
    """Make sizes of -1 and 0 unknown.

    Some exporters write -1 or 0 for any size. Inference would compute with that, and get sizes that look real.
    """
    if any(map(_open_sizes, graph.input)):
        for size in chain(*map(_open_sizes, (*graph.input, *graph.value_info, *graph.output))):
            size.ClearField("dim_value")


def _open_sizes(info: ValueInfoProto) -> list[TensorShapeProto.Dimension]:
    return [size for size in info.type.tensor_type.shape.dim if size.HasField("dim_value") and size.dim_value <= 0]


def _add_reshaped_ranks(graph: GraphProto) -> bool:
    """Give each Reshape's result its rank, and return whether any was new.

    Inference stops at a Reshape to a computed shape, though that shape's length is the rank.
    """
    reshapes = [node for node in graph.node if node.op_type == "Reshape" and len(node.input) == 2 and node.output]
    types = {info.name: info.type.tensor_type for info in graph.value_info} if reshapes else {}
    added = False
    for node in reshapes:
        sizes = types.get(node.input[1])
        result = types.get(node.output[0])
        if sizes is not None and result is not None and len(sizes.shape.dim) == 1 and not result.HasField("shape"):
            for _ in range(min(sizes.shape.dim[0].dim_value, MAX_RANK)):
                result.shape.dim.add()
                added = True
    return added
