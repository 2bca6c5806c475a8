"""Where a weight sits in a transformer: in which block, and as which projection."""

from __future__ import annotations

import re

from msgspec import Struct

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import MOVES, walk_forward

_PLACE = re.compile(
    r"""
    (?:^|[./]) (?:blk|layers?|h|blocks?) [./] (?P<block>\d{1,9}) [./]
    (?P<projection>.+?)
    (?:[./] (?: q?weight\w*(?:/.*)? | (?:MatMul|Gemm|\w+::).* ))? $  # the parameter's or the operator's own name
    """,
    re.VERBOSE,
)
_EXPERT_NUMBER = re.compile(r"\.\d+(?=\.|$)")
_FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3"), ("q_a_proj", "kv_a_proj_with_mqa"))
_FUSED_WITH = {projection: group for group in _FUSED for projection in group}


class Place(Struct, frozen=True):
    """A weight's position in a transformer. The experts of one projection share a place."""

    block: int
    projection: str
    """The module's path within the block, such as `self_attn.q_proj`."""


def place_in_name(name: str) -> Place | None:
    """The place that a name states, as `blk.3.attn_q.weight` and `/model/layers.3/mlp/up_proj/MatMul` do."""
    match = _PLACE.search(name)
    if match is None:
        return None
    return Place(int(match["block"]), _EXPERT_NUMBER.sub("", match["projection"].replace("/", ".")))


def place_of(graph: Graph, tensor: Tensor) -> Place | None:
    """The place of a projection's weight, from its own name or else its layer's.

    Exporters give transposed weights names such as `onnx::MatMul_754`, but keep the module's path in the layer's name.
    """
    if tensor.role != "weight":
        return None
    layer = layer_using(graph, tensor)
    if layer is None:
        return place_in_name(tensor.name)
    if layer.kind not in ("dense", "other"):
        return None
    return place_in_name(tensor.name) or place_in_name(layer.name)


def layer_using(graph: Graph, tensor: Tensor) -> Layer | None:
    """The first layer that computes with the tensor, looking through casts, reshapes and transposes."""
    *_, last = walk_forward(graph, tensor, MOVES)
    return next(iter(graph.consumers(last)), None)


def fused_layer(module: str) -> tuple[str, tuple[str, ...]] | None:
    """The parent module and the projections that a server such as vLLM joins this one with, if there are any."""
    parent, _, projection = module.rpartition(".")
    if projection == "q_proj" and parent.endswith(("cross_attn", "encoder_attn")):  # k and v have another input
        return None
    return (parent, _FUSED_WITH[projection]) if projection in _FUSED_WITH else None
