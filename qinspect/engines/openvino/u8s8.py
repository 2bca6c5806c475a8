"""Finds the layers that OpenVINO gives to u8 x s8 kernels, and runs an IR with an offset on their outputs."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from qinspect.engines.base import RunOptions, offset_key
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.model.graph import Graph, Layer

_SAME_ON_EVERY_CPU = {"SNIPPETS_MODE": "DISABLE"}
"""Only CPUs with VNNI run integer attention as one generated kernel."""


def u8s8_layers(graph: Graph, layers: Sequence[Layer]) -> list[Layer]:
    """The layers that the CPU plugin computes on 8-bit inputs and int8 weights. It adds 128 to int8 inputs."""
    if not layers:
        return []
    named = [(layer.outputs[0], _unchanged) for layer in layers]  # a detour names its layer by key
    kernels = OpenVinoSession(graph, (), RunOptions(1, optimize=True), named, _SAME_ON_EVERY_CPU).kernel_inputs()
    types = {name.partition("/")[0]: each for name, each in kernels.items()}  # the plugin adds suffixes
    return [layer for layer in layers if types.get(layer.outputs[0].key) in (("u8", "i8"), ("i8", "i8"))]


def _unchanged(ops: Any, model: Any, node: Any) -> Any:
    return node


def _with_offset(layer: Layer, ops: Any, model: Any, node: Any) -> Any:
    fed = ops.parameter([-1] * len(layer.outputs[0].shape or ()), np.float32, name=offset_key(layer))
    model.add_parameters([fed])
    # The plugin drops a Broadcast before an Add, and then fails on the layout. A Reshape between them prevents that.
    shape = ops.shape_of(node)
    flat = ops.broadcast(ops.reshape(fed, [-1], False), ops.reduce_prod(shape, [0], keep_dims=True))
    spread = ops.reshape(flat, shape, False)
    return ops.add(node, ops.convert(spread, node.get_output_element_type(0)))


def offset_session(
    graph: Graph, layers: Sequence[Layer], keys: Collection[str], options: RunOptions
) -> OpenVinoSession:
    return OpenVinoSession(graph, keys, options, [(layer.outputs[0], partial(_with_offset, layer)) for layer in layers])
