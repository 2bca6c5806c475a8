"""Runs a QDQ model in which each quantizer can be left out, without loading the model again."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from qinspect.engines.base import RunOptions, Switches, switch_key
from qinspect.engines.onnxruntime.session import OnnxSession
from qinspect.formats.onnx.rewrite import Rewrite
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.quantizers import Affine, Limits


def _branch(*nodes: NodeProto) -> GraphProto:
    result = nodes[-1].output[0]
    return helper.make_graph(nodes, result, [], [ValueInfoProto(name=result)])


def _rewired(node: NodeProto, x: str, result: str) -> NodeProto:
    return NodeProto(
        op_type=node.op_type, domain=node.domain, input=[x, *node.input[1:]], output=[result], attribute=node.attribute
    )


def _feed_constant(rewrite: Rewrite, tensor: Tensor, float_type: np.dtype) -> ValueInfoProto:
    """Have its readers take a new input, and describe that."""
    key = switch_key(tensor.name)
    for dequantizer in rewrite.dequantizers(tensor):
        rewrite.replace(dequantizer, [helper.make_node("Identity", [key], dequantizer.output)])
    return helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(float_type), tensor.static_shape)


def _switch_activation(rewrite: Rewrite, tensor: Tensor, float_type: np.dtype, clamp: Limits | None) -> ValueInfoProto:
    """Put its quantizer in an If, and describe the new input that chooses."""
    key = switch_key(tensor.name)
    (first, *others) = rewrite.dequantizers(tensor)
    quantizer = rewrite.quantizer(first)
    assert quantizer is not None
    x = quantizer.input[0]
    codes, on, off = (rewrite.fresh(f"{key}/{part}") for part in ("codes", "on", "off"))
    rounded = _branch(_rewired(quantizer, x, codes), _rewired(first, codes, on))
    lifted = _branch(rewrite.clamped(x, off, clamp, float_type))
    rewrite.replace(first, [helper.make_node("If", [key], first.output, then_branch=rounded, else_branch=lifted)])
    for dequantizer in others:
        rewrite.replace(dequantizer, [helper.make_node("Identity", first.output, dequantizer.output)])
    return helper.make_tensor_value_info(key, TensorProto.BOOL, [])


class SwitchedSession(OnnxSession):
    def __init__(self, graph: Graph, switches: Switches, keys: Collection[str], options: RunOptions) -> None:
        rewrite = Rewrite(graph)
        self._float_types = {}
        for name, clamp in switches.items():
            tensor = graph.quantized[name]
            assert isinstance(tensor.quantizer, Affine)
            float_type = tensor.quantizer.scale.dtype
            if tensor.is_constant:
                self._float_types[switch_key(name)] = float_type
                rewrite.model.graph.input.append(_feed_constant(rewrite, tensor, float_type))
            else:
                rewrite.model.graph.input.append(_switch_activation(rewrite, tensor, float_type, clamp))
        super().__init__(graph, keys, options, rewrite.finish())

    def run(self, feed: Values) -> Values:
        return super().run({**feed, **{key: np.asarray(feed[key], dtype) for key, dtype in self._float_types.items()}})
