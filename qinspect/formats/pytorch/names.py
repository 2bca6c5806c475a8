"""Names for layers and weights that come from the user's modules, and are the same in the float program."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from qinspect.formats.pytorch.archive import Stored
from qinspect.formats.pytorch.program import Node, Program
from qinspect.formats.pytorch.quantizing import choice_of, rounding_of
from qinspect.model.graph import unique_name
from qinspect_kernels.number_types import Array

_COMPARED_VALUES = 1024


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
    """Finds the parameter behind codes that `convert_pt2e` has named `_frozen_paramN`."""

    def __init__(self, program: Program) -> None:
        self._program = program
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
        fitting = [each for each in self._unused[user.module] if codes.shape in (each.shape, each.shape[::-1])]
        if len(fitting) > 1:
            fitting.sort(key=lambda each: -_likeness(codes.load(), each.load()))
        if fitting:
            return fitting[0].name, fitting[0]
        roles = (role for role in ("weight", "bias") if user.name_of(role) == dequantizer.results[0])
        return ".".join(filter(None, (user.module, next(roles, codes.name)))), None


@np.errstate(all="ignore")
def _likeness(codes: Array, floats: Array) -> float:
    """How well the first codes line up with the first floats, whether these are transposed or not."""
    first = codes.flat[:_COMPARED_VALUES].astype(np.float64)
    others = [each.flat[:_COMPARED_VALUES].astype(np.float64) for each in (floats, floats.T)]
    return max(float(np.nan_to_num(first @ each / np.linalg.norm(each))) for each in others)
