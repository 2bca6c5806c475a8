"""Which operators and tensors a target refuses, and which operators it leaves in float or on the CPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple

from qinspect.backends.limits.support import Limit, Remedy, Support, tensors_of
from qinspect.backends.records import Target
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.quantizers import is_seen_by_backends


class Breach(NamedTuple):
    """An operator or a tensor that is beyond one of the target's limits."""

    layer: Layer | None
    tensor: Tensor | None
    """The tensor at fault, or else the operator's result."""
    reason: str
    advice: str
    place: str
    """Where the operator runs, or "" if the model is refused."""
    remedy: Remedy | None


def breaches(graph: Graph, target: Target) -> list[Breach]:
    """Everything beyond the target's limits, in the model's order. Empty if the target does not take its format."""
    if target.limits is None or graph.format not in target.formats:
        return []
    support: Support = import_module(f"qinspect.backends.limits.{target.limits}").SUPPORT
    operators = _unfolded(graph) if support.folds_constants else graph.operators or graph.layers
    found: dict[Layer, Breach] = {}
    for layer in operators:
        breach = _first_breach(graph, layer, support.refuses, refuses=True)
        if breach := breach or _first_breach(graph, layer, support.leaves, refuses=False):
            found[layer] = breach
    for layer in _dropped(operators, found, support):
        found.pop(layer, None)
    refused = [breach for breach in found.values() if not breach.place]
    if support.host is not None:
        for layer in [layer for layer, breach in found.items() if breach.place]:
            if breach := _first_breach(graph, layer, support.host.refuses, refuses=True):
                refused.append(breach._replace(reason=f"it stays on the CPU, where {breach.reason}"))
    left = [breach for breach in found.values() if breach.place]
    return [*refused, *_refused_tensors(graph, support, refused), *left]


@cache
def _names(ops: str) -> frozenset[str]:
    return frozenset(ops.split())


def _first_breach(graph: Graph, layer: Layer, limits: Sequence[Limit], *, refuses: bool) -> Breach | None:
    for limit in limits:
        applies = not limit.ops or (layer.op in _names(limit.ops) and layer.outputs)
        if applies and (reason := limit.why(layer, graph)):
            result = layer.outputs[0] if layer.outputs else None
            tensor = result if limit.operand is None else layer.input(limit.operand) or result
            return Breach(layer, tensor, reason, limit.advice, "" if refuses else limit.place, limit.remedy)
    return None


def _refused_tensors(graph: Graph, support: Support, refused: Sequence[Breach]) -> Iterator[Breach]:
    """The breaches of the quantized tensors, apart from those of operators that are refused anyway."""
    explained = {tensor for breach in refused if breach.layer for tensor in tensors_of(breach.layer)}
    for tensor in graph.quantized.values():
        if tensor in explained or not is_seen_by_backends(tensor.quantizer):
            continue
        for limit in support.refuses_tensors:
            if reason := limit.why(tensor):
                yield Breach(None, tensor, reason, limit.advice, "", limit.remedy)
                break


def _unfolded(graph: Graph) -> list[Layer]:
    """The layers that are left once constants are folded, but for ONNX's Q/DQ pairs, which go where their layers do."""
    return [
        layer
        for layer in graph.layers
        if layer.op not in ("QuantizeLinear", "DequantizeLinear") and not graph.foldable.issuperset(layer.outputs)
    ]


def _dropped(operators: Sequence[Layer], found: dict[Layer, Breach], support: Support) -> Iterator[Layer]:
    """The operators whose results go only to inputs that the runtime has no need of."""
    uses: dict[Tensor | None, list[bool]] = defaultdict(list)
    for layer in reversed(operators) if support.unused_operands else ():
        is_needed = not layer.outputs or any(not uses[result] or any(uses[result]) for result in layer.outputs)
        unused = None if layer in found else support.unused_operands.get(layer.op)
        for position, tensor in enumerate(layer.inputs):
            uses[tensor].append(is_needed and position != unused)
        if not is_needed:
            yield layer
