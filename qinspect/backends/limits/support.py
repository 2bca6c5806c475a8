"""The records in which a runtime's limits on operators are written, and the limits that several runtimes share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import Affine

Remedy = Literal["symmetric", "other sign", "per tensor", "float", "pair"]
"""What `fix` does to the tensor at fault: makes it signed and symmetric, swaps signed and unsigned,
gives it one scale, leaves it in float, or has the layer read it through a Q/DQ pair."""

EXPORT_AS_QDQ = "quantize the model again in QDQ form, with static ranges"
CONVERT_TO_INT8 = "convert the float model again with int8 weights and activations"
REPLACE_OPERATOR = "replace the operator with ones that the target has, or move it out of the model"


@dataclass(frozen=True)
class Limit:
    """One thing that a runtime cannot do with an operator."""

    why: Callable[[Layer, Graph], str | None]
    """Why the operator is beyond the limit, or None if it is within."""
    advice: str
    ops: str = ""
    """The operators that it applies to, with spaces between them. By default, all."""
    place: Literal["on the CPU", "in float"] = "on the CPU"
    """Where the operator then runs, unless the model is refused."""
    operand: int | None = None
    """The position of the input at fault. By default, the operator's result is named."""
    remedy: Remedy | None = None


@dataclass(frozen=True)
class TensorLimit:
    """One kind of quantized tensor that a runtime refuses, whichever operator reads it."""

    why: Callable[[Tensor], str | None]
    advice: str
    remedy: Remedy | None = None


@dataclass(frozen=True)
class Support:
    """A runtime's limits. Of each list, only the first that an operator breaks is reported."""

    refuses: Sequence[Limit] = ()
    refuses_tensors: Sequence[TensorLimit] = ()
    leaves: Sequence[Limit] = ()
    host: Support | None = None
    """The runtime that gets the operators which are left on the CPU, and may refuse them."""
    folds_constants: bool = False
    """Operators on constants and fixed shapes are computed before the runtime sees the model."""
    unused_operands: Mapping[str, int] = field(default_factory=dict)
    """By operator, an input that the runtime has no need of. What computes only such inputs is dropped."""


def because(reason: str) -> Callable[[Layer, Graph], str]:
    """The test of a limit that all of its operators break."""
    return lambda layer, graph: reason


def constant_operands(positions: Mapping[str, Collection[int]], *, or_foldable: bool = False) -> Limit:
    """The limit that these operators' inputs at these positions be constants or, if allowed, be computed from them."""

    def why(layer: Layer, graph: Graph) -> str | None:
        computed = [tensor for tensor in map(layer.input, positions[layer.op]) if tensor and not tensor.is_constant]
        if not computed or (or_foldable and graph.foldable.issuperset(computed)):
            return None
        return "an input that must be a constant is computed as the model runs"

    return Limit(why, "export the model with fixed sizes, so that such inputs become constants", " ".join(positions))


def rank_at_most(most: int, ops: str = "") -> Limit:
    """The limit that these operators' tensors have no more dimensions than this."""

    def why(layer: Layer, graph: Graph) -> str | None:
        rank = max((len(tensor.shape or ()) for tensor in tensors_of(layer)), default=0)
        return f"a tensor has {rank} dimensions, and the limit is {most}" if rank > most else None

    return Limit(why, f"merge axes, so that no tensor has more than {most}", ops)


def tensors_of(layer: Layer) -> list[Tensor]:
    return [tensor for tensor in (*layer.inputs, *layer.outputs) if tensor is not None]


def sizes(tensor: Tensor | None, rank: int = 0) -> tuple[int, ...]:
    """The tensor's shape, with 1 for an open size, and with leading ones up to this rank."""
    known = tuple(size.exact or 1 for size in (tensor and tensor.shape) or ())
    return (1,) * (rank - len(known)) + known


def integers(tensor: Tensor | None) -> list[int]:
    """A constant's values in one list. Empty unless it is a constant of integers."""
    is_known = tensor is not None and "int" in tensor.storage
    return tensor.load().ravel().tolist() if is_known and tensor and tensor.load else []


def storage(tensor: Tensor | None) -> str:
    """The type that a tensor is held in, or "" if it is absent or the type is unknown."""
    return "" if tensor is None else tensor.storage


def code_type(tensor: Tensor | None) -> str:
    """The type of a tensor's codes, or "" if it is not quantized."""
    return tensor.quantizer.type_name if tensor and tensor.quantizer else ""


def is_per_channel(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.quantizer is not None and tensor.quantizer.granularity != "tensor"


def is_symmetric(tensor: Tensor | None) -> bool:
    """Whether every zero point is 0 or, in an unsigned type, the middle code."""
    if tensor is None or not isinstance(tensor.quantizer, Affine):
        return True
    dtype = tensor.quantizer.dtype
    middle = dtype.levels // 2 if dtype.qmin == 0 else 0
    return bool((tensor.quantizer.zero_point == middle).all())
