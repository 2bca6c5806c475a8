"""Names for layers and weights that come from the user's modules, and are the same in the float program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from qinspect.formats.pytorch.archive import Stored
from qinspect.formats.pytorch.program import Node, Program
from qinspect.formats.pytorch.quantizing import choice_of, rounding_of
from qinspect.model.graph import unique_name

_COMPARED_VALUES = 1024
_LEAST_LIKENESS = 0.9
"""Scales for each channel keep a weight's codes from a cosine of 1 with it. Another weight's is near 0."""


def layer_names(program: Program) -> dict[Node, str]:
    """The name of each node that is a layer.

    A module that does one thing gives its layer its name. In any other, the operator's name is added.
    """
    nodes = [node for node in program.nodes if _is_layer(program, node) and not node.is_added]
    ops = defaultdict(set)
    for node in nodes:
        ops[node.module].add(node.op)
        ops[node.module.rpartition(".")[0]].add("a child")
    taken = {*program.inputs, *program.outputs}
    names = {}
    for node in nodes:
        parts = [node.module] if node.module and len(ops[node.module]) == 1 else [node.module, node.op.strip("_")]
        names[node] = unique_name(".".join(filter(None, parts)), taken)
    return names


def _is_layer(program: Program, node: Node) -> bool:
    """Whether the node computes a tensor, other than by quantizing."""
    return any(name in program.types for name in node.results) and not (rounding_of(node) or choice_of(node))


class WeightNames:
    """Finds the parameter behind codes that `convert_pt2e` has named `_frozen_paramN`.

    That number changes with what else is quantized, so codes without a parameter are named after their layer.
    """

    def __init__(self, program: Program, layers: Mapping[Node, str]) -> None:
        self._program = program
        self._layers = layers
        self._unused: dict[str, list[Stored]] = defaultdict(list)
        """The float parameters that nothing reads, by their module."""
        for name, stored in program.stored.items():
            if "float" in stored.storage and not program.readers[name]:
                self._unused[stored.name.rpartition(".")[0]].append(stored)

    def of(self, codes: Stored, dequantizer: Node) -> tuple[str, Stored | None]:
        """The weight's name, and its values before rounding if the file has kept them."""
        if not codes.name.startswith("_frozen_param"):
            return codes.name.replace(".parametrizations.", ".").removesuffix(".original0"), None
        user = next(iter(self._program.readers[dequantizer.results[0]]), dequantizer)
        if kept := self._kept(codes, user.module):
            return kept.name, kept
        role = next((role for role in ("weight", "bias") if user.name_of(role) == dequantizer.results[0]), "constant")
        return ".".join(filter(None, (self._layers.get(user, user.module), role))), None

    def _kept(self, codes: Stored, module: str) -> Stored | None:
        """The module's own parameter of this shape, or else a child's that resembles the codes."""

        def fitting(owner: str) -> list[Stored]:
            return [each for each in self._unused.get(owner, ()) if codes.shape in (each.shape, each.shape[::-1])]

        likeness = partial(_likeness, codes)
        children = (owner for owner in self._unused if owner.rpartition(".")[0] == module)
        alike = (each for child in children for each in fitting(child) if likeness(each) > _LEAST_LIKENESS)
        return max(fitting(module) or alike, key=likeness, default=None)


@np.errstate(all="ignore")
def _likeness(codes: Stored, floats: Stored) -> float:
    """The cosine between the first codes and the first floats, whether these are transposed or not."""
    values = floats.load()
    first, *others = (each.flat[:_COMPARED_VALUES].astype(np.float64) for each in (codes.load(), values, values.T))
    return max(float(np.nan_to_num(first @ each / np.linalg.norm(each) / np.linalg.norm(first))) for each in others)
