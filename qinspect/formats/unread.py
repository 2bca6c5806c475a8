"""Gathers what a reader has not turned into a quantizer, and words it for `Graph.unread`."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from math import log2
from pathlib import Path

from qinspect.errors import FileError
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import CAST_OPS
from qinspect.wording import listed
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_QUANTIZED_OPERATOR = re.compile(
    r"^Q(?!KV)[A-Z]|(?i:quant(?!ile)|qdq|float8|fp[48])|Integer|Bnb4|NBits|Q4|(Packed|Compressed)$"
)
CODE_TYPES = frozenset(name for name, dtype in NUMBER_TYPES.items() if dtype.bits <= 16)
_ORDINARY_INTEGERS = ("int8", "uint8", "int16", "uint16")
_FEWEST_CODES = 8
"""A smaller table of ordinary integers is taken for settings, such as a picture's mean."""
_MOVES = ("identity", "reshape", "transpose", "pick", "concat")
_MOST_STEPS = 6
"""After a Round: add the zero point, clamp, cast to codes and back, subtract the zero point, and multiply."""


class NotRead(Exception):
    """Something is quantized in a way that its reader does not know. The message completes "not read, as ..."."""


class Unread:
    """The tensors and layers of one model that were not read, by the reason."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, name: str, reason: str | NotRead, state: str = "not read") -> None:
        self._names[f"{state}, as {reason}"][name] = None

    def sentences(self, graph: Graph) -> tuple[str, ...]:
        """A sentence for each reason, once the graph has been searched for quantizing that has no quantizer."""
        named = {name for names in self._names.values() for name in names}
        for name in _decoded(graph, named):
            self.add(name, "the codes become floats with no quantizer that qinspect knows")
        for name in _rounded(graph, named):
            self.add(name, "plain operators do the quantizing")
        return tuple(f"{listed(list(names))}: {phrase}" for phrase, names in self._names.items())


def looks_quantized(op: str) -> bool:
    """Whether an operator's name says that it quantizes, or computes on codes."""
    return _QUANTIZED_OPERATOR.search(op) is not None


def compiled_error(path: Path, device: str, op: str, holder: str = "operator") -> FileError:
    """The refusal of a model whose layers a compiler has replaced by one operator."""
    cause = f"it was compiled for {device}, so its layers are hidden inside the {holder} {op}"
    return FileError(path, f"{cause}; give the file from before compiling")


def may_be_codes(storage: str, count: int, load: Callable[[], Array]) -> bool:
    """Whether a constant may hold codes. Ordinary integers do not if they are few, or a mask of zeros and ones."""
    if storage not in _ORDINARY_INTEGERS:
        return storage in CODE_TYPES
    if count < _FEWEST_CODES:
        return False
    values = load()
    return bool(values.min() < 0 or values.max() > 1)


def _decoded(graph: Graph, named: Collection[str]) -> Iterator[str]:
    """The names of constants without a quantizer that may hold codes, and reach the model's data as floats."""
    bare = [each for each in graph.tensors if each.storage in CODE_TYPES and each.load and each.quantizer is None]
    if not bare:
        return
    fixed = {tensor for tensor in graph.tensors if tensor.is_constant}
    for layer in graph.layers:
        if fixed.issuperset(filter(None, layer.inputs)):
            fixed.update(layer.outputs)
    for tensor in bare:
        assert tensor.load is not None
        is_used = tensor.name not in named and _reaches_floats(graph, tensor, fixed, named)
        if is_used and may_be_codes(tensor.storage, tensor.value_count, tensor.load):
            yield tensor.name


def _reaches_floats(graph: Graph, codes: Tensor, fixed: set[Tensor], named: Collection[str]) -> bool:
    """Whether a float result takes these values, and not only as indices. `fixed` depends on constants alone."""
    waiting = [codes]
    seen = {codes}
    while waiting:
        tensor = waiting.pop()
        if tensor in graph.outputs and _may_be_float(tensor):
            return True
        for layer in graph.consumers(tensor):
            indexes_data = layer.kind == "pick" and layer.input(0) is not tensor and layer.input(0) not in fixed
            if indexes_data or layer.name in named:
                continue
            if layer.kind in _MOVES or layer.op in CAST_OPS or fixed.issuperset(layer.outputs):
                waiting += [each for each in layer.outputs if each not in seen]
                seen.update(layer.outputs)
            elif any(map(_may_be_float, layer.outputs)):
                return True
    return False


def _may_be_float(tensor: Tensor) -> bool:
    return tensor.quantizer is not None or "float" in tensor.storage or not tensor.storage


def _rounded(graph: Graph, named: Collection[str]) -> Iterator[str]:
    """The names of layers that cast to a float of 8 bits or fewer, or that round to codes which are then scaled."""
    for layer in graph.layers:
        if layer.op in CAST_OPS and layer.outputs and layer.name not in named:
            result = layer.outputs[0]
            is_small_float = result.storage in CODE_TYPES and "float" in result.storage
            if is_small_float and result.quantizer is None and graph.consumers(result):
                yield layer.name
        elif layer.op.lower() == "round" and layer.outputs and _rounds_to_codes(graph, layer):
            yield layer.name


def _rounds_to_codes(graph: Graph, rounding: Layer) -> bool:
    """Whether a Round is clamped to an integer type's range, before or after, and then multiplied."""
    source = rounding.input(0)
    before = None if source is None else graph.producer(source)
    is_clamped = before is not None and _clamps_to_codes(before)
    layer = rounding
    for _ in range(_MOST_STEPS):
        readers = graph.consumers(layer.outputs[0]) if layer.outputs else []
        if len(readers) != 1:
            break
        layer = readers[0]
        if layer.kind in ("mul", "div"):
            return is_clamped
        if layer.kind not in ("add", "sub", "clamp", "identity") and layer.op not in CAST_OPS:
            break
        is_clamped = is_clamped or _clamps_to_codes(layer)
    return False


def _clamps_to_codes(layer: Layer) -> bool:
    if layer.kind != "clamp" or layer.clamp is None:
        return False
    low, high = layer.clamp
    return high > 1 and log2(high + 1).is_integer() and low in (0, -high, -high - 1)
