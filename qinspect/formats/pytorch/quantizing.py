"""The operators that quantize, dequantize and choose parameters, in one form for the reader and the engine.

They are those of torch's `quantized_decomposed` library and torchao's affine ones. All of them mean
real = scale * (code - zero_point), and differ in how they name their arguments and lay out their parameters.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from qinspect.formats.pytorch.program import Node, Option

Layout = Literal["tensor", "channel", "channel_group", "token", "affine"]

_ROUNDING = re.compile(
    r"quantized_decomposed\.(de)?quantize_per_(tensor|channel|channel_group|token)\.(?:default|tensor)"
    r"|(?:torchao|pt2e_quant|quant)\.(de)?quantize_(affine)\.default"
)
_CHOOSERS: dict[str, Layout] = {
    "choose_qparams": "tensor",
    "choose_qparams_symmetric": "tensor",
    "choose_qparams_per_token": "token",
    "choose_qparams_per_token_asymmetric": "token",
    "_choose_qparams_per_token_asymmetric_impl": "token",
    "choose_qparams_affine": "affine",
}
_LIBRARIES = ("quantized_decomposed.", "torchao.", "pt2e_quant.", "quant.")
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32")
_DEFAULT_GROUP = 128


@dataclass(frozen=True)
class Rounding:
    """A node that quantizes or dequantizes. Its scale and zero point are numbers, Values or None."""

    node: Node
    dequantizes: bool
    layout: Layout
    source: str
    scale: Any
    zero_point: Any
    storage: str
    qmin: int
    qmax: int

    def block(self, rank: int) -> list[int | None]:
        """On each axis, how many values share their parameters. None stands for all of them."""
        return _block(self.node, self.layout, rank)


def _block(node: Node, layout: Layout, rank: int) -> list[int | None]:
    given = node.arguments
    match layout:
        case "tensor":
            return [None] * rank
        case "channel":
            return [1 if axis == given["axis"] % rank else None for axis in range(rank)]
        case "token":
            return [*[1] * (rank - 1), None]
        case "channel_group":
            return [*[1] * (rank - 1), given.get("group_size", _DEFAULT_GROUP)]
    # A size that is known only in a run is that of the whole axis.
    return [size if isinstance(size, int) else None for size in given["block_size"]]


def code_range(node: Node, storage: str) -> tuple[int, int]:
    """The lowest and the highest code. They default to those of the storage."""
    low = node.arguments.get("quant_min")
    high = node.arguments.get("quant_max")
    limits = np.iinfo(storage)
    return limits.min if low is None else int(low), limits.max if high is None else int(high)


def code_storage(node: Node) -> str:
    """The type that holds the codes, or "" unless it is an integer type."""
    options = (node.arguments.get(name) for name in ("dtype", "input_dtype", "target_dtype", "output_dtype"))
    storage = next((option.setting for option in options if isinstance(option, Option)), "")
    return storage if storage in _INTEGERS else ""


def rounding_of(node: Node) -> Rounding | None:
    """The node's rounding, or None unless it quantizes to integers or dequantizes them."""
    found = _ROUNDING.fullmatch(node.target)
    storage = code_storage(node)
    given = node.arguments
    if found is None or not storage or given.get("zero_point_domain", "INT") != "INT":
        return None
    layout: Any = found[2] or found[4]
    scale = given["scale" if "scale" in given else "scales"]
    zero_point = given.get("zero_point", given.get("zero_points"))
    dequantizes = bool(found[1] or found[3])
    return Rounding(node, dequantizes, layout, node.reads[0], scale, zero_point, storage, *code_range(node, storage))


@dataclass(frozen=True)
class Choice:
    """A node that chooses a scale and a zero point from a tensor's own values."""

    node: Node
    source: str
    symmetric: bool
    least_scale: float
    qmin: int
    qmax: int

    def block(self, rank: int) -> list[int | None]:
        """On each axis, how many values share their parameters. None stands for all of them."""
        return _block(self.node, _CHOOSERS[self.node.op], rank)


def choice_of(node: Node) -> Choice | None:
    storage = code_storage(node)
    mapping = node.arguments.get("mapping_type", "ASYMMETRIC")
    if node.op not in _CHOOSERS or not node.target.startswith(_LIBRARIES) or not storage:
        return None
    if mapping not in ("ASYMMETRIC", "SYMMETRIC") or node.arguments.get("zero_point_domain") not in (None, "INT"):
        return None
    qmin, qmax = code_range(node, storage)
    if node.op == "choose_qparams_per_token":  # it divides the peak, or 1e-5 if that is more, by the highest code
        return Choice(node, node.reads[0], True, 1e-5 / qmax, -qmax, qmax)
    symmetric = mapping == "SYMMETRIC" or node.op == "choose_qparams_symmetric"
    limits = np.finfo(np.float32)
    least = node.arguments.get("eps") or (limits.eps if _CHOOSERS[node.op] == "token" else limits.tiny)
    return Choice(node, node.reads[0], symmetric, float(least), qmin, qmax)
