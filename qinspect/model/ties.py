"""Finds the activations whose channels may be multiplied by gains with no change to what the model computes.

The layers that make such an activation multiply their filters by the gains, and those that read it divide theirs. The
gains pass through ReLUs, poolings and additions on the way (Nagel et al., 2019).
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import CASTS_AND_CLAMPS

_BY_CHANNEL = CASTS_AND_CLAMPS | {"max_pool", "average_pool"}
_BY_CHANNEL_IF_AS_WIDE = ("mean", "pad", "reshape", "resize")
"""These may mix or add channels, which shows in their number."""

Member = TypeVar("Member", bound=Hashable)


def merged(groups: Iterable[Collection[Member]]) -> list[list[Member]]:
    """The groups, with those that have a member in common joined."""
    joined: dict[Member, list[Member]] = {}
    for group in groups:
        parts = {id(part): part for part in (joined.setdefault(member, [member]) for member in group)}
        largest, *others = sorted(parts.values(), key=len, reverse=True)
        for part in others:
            largest += part
            joined |= dict.fromkeys(part, largest)
    return list({id(group): group for group in joined.values()}.values())


def passed_inputs(layer: Layer, widths: Mapping[Tensor, int]) -> list[Tensor]:
    """The inputs whose gains are also the output's. `widths` has the number of channels, where that is known."""
    inputs = [tensor for tensor in layer.inputs if tensor is not None]
    if len(layer.outputs) != 1 or not inputs or (layer.kind == "clamp" and layer.clamp is None):
        return []
    if layer.kind in ("add", "sub"):
        return inputs
    if layer.kind == "mul" and len(set(inputs)) == 2:  # a gate, as in squeeze-and-excitation
        return [max(inputs, key=lambda tensor: tensor.value_count)]
    is_as_wide = inputs[0] in widths and widths[inputs[0]] == widths.get(layer.outputs[0])
    fills = layer.kind == "pad" and len(inputs) > 1
    if layer.kind in _BY_CHANNEL or (layer.kind in _BY_CHANNEL_IF_AS_WIDE and is_as_wide and not fills):
        return inputs[:1]
    return []


def tied_groups(
    graph: Graph, products: Collection[Layer], widths: Mapping[Tensor, int], kept: Collection[Tensor]
) -> list[list[Tensor]]:
    """Groups of activations that can share one gain for each channel, if the `products` get new filters.

    None has a tensor in `kept`.
    """
    groups = []
    fixed = {*kept, *graph.inputs, *graph.outputs}
    for layer in graph.layers:
        if layer in products:
            groups.append([layer.outputs[0]])
            continue
        passed = passed_inputs(layer, widths)
        fixed.update(tensor for tensor in layer.inputs if tensor is not None and tensor not in passed)
        if passed:
            groups.append([*passed, *layer.outputs])
        else:
            fixed.update(layer.outputs)
    return [
        group
        for group in merged(groups)
        if not any(tensor in fixed or tensor.scope or graph.producer(tensor) is None for tensor in group)
        and len({widths[tensor] for tensor in group if tensor in widths}) == 1
    ]
