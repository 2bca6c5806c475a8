"""Finds the layers that OpenVINO gives to u8 x s8 kernels, and runs an IR with an offset on their outputs."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from qinspect.engines.base import Kernel, RunOptions, offset_key
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.model.graph import Graph, Layer


def u8s8_layers(layers: Sequence[Layer], kernels: Mapping[Layer, Kernel]) -> list[Layer]:
    """The layers that the CPU plugin computes on 8-bit inputs and int8 weights. It adds 128 to int8 inputs."""
    integer = {layer for layer, kernel in kernels.items() if kernel.integer and kernel.operands[1] == "int8"}
    return [layer for layer in layers if layer in integer]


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
