"""Finds the activations that SmoothQuant, equalization or a rotation has made unlike their twins on purpose."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.model.graph import Graph, Tensor
from qinspect.model.judge import SQNR_DB
from qinspect.model.walks import MOVES_AND_CASTS, PRODUCTS, walk_back

_RECOVERY_DB = 6.0
"""A layer that only averages its input's errors gains less than this."""


class LayerLink(NamedTuple):
    """A layer, by its tensors' keys, so that it pickles."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    undoes: bool | None
    """Whether its weights were rescaled or rotated. None if it has none."""


def plan_links(graph: Graph, constants: Mapping[Tensor, PairedWeight]) -> list[LayerLink]:
    """A link for each layer, or none at all if no weight was rescaled or rotated."""
    links = []
    for layer in graph.layers:
        sources = walk_back(graph, layer.input(1), MOVES_AND_CASTS) if layer.kind in PRODUCTS else ()
        weight = next(filter(None, map(constants.get, sources)), None)
        inputs = tuple(tensor.key for tensor in layer.inputs if tensor and not tensor.is_constant)
        outputs = tuple(tensor.key for tensor in layer.outputs)
        links.append(LayerLink(inputs, outputs, None if weight is None else _is_changed(weight)))
    return links if any(link.undoes for link in links) else []


def _is_changed(weight: PairedWeight) -> bool:
    is_set_aside = weight.twin_name is not None and not weight.twins
    return is_set_aside or weight.column_factors is not None or weight.row_factors is not None


def rescaled_keys(links: list[LayerLink], sqnr_db: Mapping[str, float]) -> set[str]:
    """The tensors that are far from their twins, though the next ones, past a changed weight, are much nearer.

    `sqnr_db` holds the accumulated SQNR of each compared tensor, by its key.
    """
    onward_db: dict[str, float] = {}
    undone: set[str] = set()
    rescaled: set[str] = set()
    for link in reversed(links):
        for key in link.outputs:
            level = sqnr_db.get(key)
            if level is None:
                continue
            if key in undone and level < min(SQNR_DB.worse, onward_db[key] - _RECOVERY_DB):
                rescaled.add(key)
            else:
                onward_db[key] = level
                undone.discard(key)
        reached = [onward_db[key] for key in link.outputs if key in onward_db]
        for key in link.inputs if reached else ():
            onward_db[key] = min(onward_db.get(key, inf), *reached)
            if link.undoes or (link.undoes is None and not undone.isdisjoint(link.outputs)):
                undone.add(key)
    return rescaled
