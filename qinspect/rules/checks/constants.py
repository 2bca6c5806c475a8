"""Rules for constants whose values ruin a layer, whatever their quantizer."""

import re
from collections.abc import Iterator
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.packed import Packed, row_slices
from qinspect.model.walks import MOVES_AND_CASTS, PRODUCTS, computed_from, masked_layers, walk_back
from qinspect.rules.facts.finite import all_finite
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import number, out_of
from qinspect_kernels.number_types import Array

_VALUES_AT_ONCE = 1 << 18
_MULTIPLYING = frozenset({*PRODUCTS, "scale", "mul"})
_WITH_WEIGHTS = re.compile(r"norm|lstm|gru|rnn|prelu|einsum|attention|gemm|conv|matmul|fully|embed", re.IGNORECASE)
"""Operators of no known kind that compute with their constants."""
_MASK_NAME = re.compile(r"mask|attn\.bias$|attention\.bias$")
_ADAPTER_NAME = re.compile(r"lora|adapter|zero_conv", re.IGNORECASE)
_FEWEST_ALIKE = 256
"""A smaller matrix of equal values may be a sum or an average that was written as a layer."""

_dead_weights: WeakKeyDictionary[Graph, dict[Tensor, str]] = WeakKeyDictionary()
"""The rule runs again whenever measurements arrive, and the file is scanned only once."""


@rule("non-finite-constant", unless=BROKEN)
def non_finite_constant(model: Subject) -> Iterator[Hit]:
    """A float weight, bias or norm holds NaN or Inf.

    It spreads to every output that depends on it. A mask of -Inf, a bound of Inf, and a value that is only selected or
    padded with are not reported.

    Example: a norm's weight overflowed when the model was cast to float16.

    Remedy: check the float model, and convert it again with a type that holds its values.

    Source: IEEE 754, under which any sum or product with NaN is NaN.
    """
    bad_scales = [quantized.affine.scale for quantized in model.invalid if quantized.affine]
    for tensor in model.graph.tensors:
        if tensor.load is None or not _is_float(tensor):
            continue
        values = tensor.load().reshape(-1)
        if all(all_finite(values[piece]) for piece in row_slices(values.size, 1, _VALUES_AT_ONCE)):
            continue
        values = values.astype(np.float32)
        if any(np.array_equal(values, scale.ravel(), equal_nan=True) for scale in bad_scales):
            continue  # a dynamic layer's scale is a constant too
        faulty = _harmful(model.graph, tensor, values)
        if count := int(faulty.sum()):
            first = int(faulty.argmax())
            index = [int(place) for place in np.unravel_index(first, tensor.static_shape or values.shape)]
            message = f"it holds {number(values[first])} at {index}{out_of(count, values.size, 'values')}"
            yield Hit("error", tensor.name, message, "check the float model, and convert it again", harm=count)


def _is_float(tensor: Tensor) -> bool:
    return "float" in tensor.storage and not tensor.storage.startswith("float4")


def _harmful(graph: Graph, tensor: Tensor, values: Array) -> Array:
    """Which of a constant's values are not finite, and are used in a way that spreads them."""
    nan = np.isnan(values)
    if not graph.layers:
        is_bound = values.size == 1 or _MASK_NAME.search(tensor.name)
        return nan if is_bound else ~np.isfinite(values)
    uses = [(layer, moved) for layer, moved in _uses(graph, tensor) if _computes_with(layer, moved)]
    if not uses:
        return np.zeros(values.size, bool)
    if values.size == 1 or (tensor.quantizer is not None and not tensor.holds_codes):
        return nan  # a quantizer clips Inf
    if any(layer.kind in _MULTIPLYING and layer.input(2) is not moved for layer, moved in uses):
        return ~np.isfinite(values)
    if tensor in masked_layers(graph) or not _reaches_a_product(graph, tensor):
        masks = np.inf if any(layer.kind == "sub" for layer, _ in uses) else -np.inf
        return ~np.isfinite(values) & ((values != masks) | (values == masks).all())
    return ~np.isfinite(values)


def _uses(graph: Graph, tensor: Tensor) -> Iterator[tuple[Layer, Tensor]]:
    """Each layer that reads the tensor's values, as they are or moved, cast or joined, with what it reads."""
    reached = [tensor]
    for moved in reached:  # it grows meanwhile
        for layer in graph.consumers(moved):
            yield layer, moved
            if layer.kind == "concat" or (layer.kind in MOVES_AND_CASTS and layer.input(0) is moved):
                reached += [result for result in layer.outputs[:1] if result not in reached]


def _computes_with(layer: Layer, tensor: Tensor) -> bool:
    if layer.kind == "other":
        return _WITH_WEIGHTS.search(layer.op) is not None
    return layer.kind in (*_MULTIPLYING, "add", "sub", "div") or (layer.kind == "pick" and layer.input(0) is tensor)


def _reaches_a_product(graph: Graph, tensor: Tensor) -> bool:
    after = computed_from(graph, {tensor})
    return any(layer.kind in PRODUCTS and layer.input(0) in after for layer in graph.layers)


@rule("dead-weight", needs_inputs=True, unless=(*BROKEN, "scale-missing"))
def dead_weight(evidence: Evidence) -> Iterator[Hit]:
    """A weight is zero throughout, or has one value throughout, so its layer takes nothing from its input.

    It needs no inputs. A few dead channels are normal, and are not reported. Nor is an adapter that starts at zero, or
    a weight whose twin in the `--reference` is the same. It is only a warning if the outputs were measured and are
    close, or if a network without a reference adds the layer's result to another branch.

    Example: a download or a conversion stopped early, and left a projection's bytes at zero.

    Remedy: download or convert the model again.

    Source: the weight's own codes.
    """
    graph = evidence.graph
    if graph not in _dead_weights:
        _dead_weights[graph] = {tensor: what for tensor in _weights(graph) if (what := _describe_if_dead(tensor))}
    for tensor, what in _dead_weights[graph].items():
        fit = evidence.of(tensor).twin
        is_compared = fit is not None and fit.sqnr_db is not None
        if is_compared and fit is not None and (fit.row_norm == 0 or (fit.sqnr_db or 0) > judge.SQNR_DB.far):
            continue
        if not is_compared and _ADAPTER_NAME.search(tensor.name):
            continue
        may_be_harmless = evidence.outputs_are_close or (not is_compared and _is_bypassed(graph, tensor))
        severity: Severity = "warning" if may_be_harmless else "error"
        message = f"{what}{', unlike the reference' if is_compared else ''}, so its layer passes nothing on"
        yield Hit(severity, tensor.name, message, "download or convert the model again")


def _weights(graph: Graph) -> Iterator[Tensor]:
    """The weights of the dense and convolution layers, or a checkpoint's matrices."""
    if not graph.layers:
        yield from (t for t in graph.tensors if len(t.static_shape or ()) > 1 and "weight" in t.name.rpartition(".")[2])
    for layer in graph.layers:
        if layer.kind in PRODUCTS:
            yield from (tensor for tensor in walk_back(graph, layer.input(1), MOVES_AND_CASTS) if tensor.is_constant)


def _describe_if_dead(tensor: Tensor) -> str | None:
    shape = tensor.static_shape or ()
    size = prod(shape)
    if size <= 1:
        return None
    if isinstance(tensor.quantizer, Packed):
        return _describe_packed_if_dead(tensor.quantizer, shape)
    if tensor.load is None or tensor.misfit:
        return None
    stored = tensor.load()
    if tensor.holds_codes or tensor.quantizer is None:  # the first values settle it for nearly every weight
        start = stored.flat[:_FEWEST_ALIKE]
        has_one_zero_point = tensor.grid is None or np.ptp(tensor.grid.parameters[-1].astype(np.float32)) == 0
        if (start != start[0]).any() and (has_one_zero_point or len(np.unique(start)) > 16):
            return None
    reals = tensor.reals()
    if not reals.any():
        return "every value is 0"
    is_mixing = size >= _FEWEST_ALIKE and len(shape) == 2 and min(shape) > 1
    return "every code is the same" if is_mixing and stored.min() == stored.max() else None


def _describe_packed_if_dead(packed: Packed, shape: tuple[int, ...]) -> str | None:
    def pieces() -> Iterator[slice]:
        yield slice(0, 1)
        yield from row_slices(prod(shape[:-1]), shape[-1], _VALUES_AT_ONCE)

    if not any(packed.scales(rows).any() for rows in pieces()):
        return "every scale is 0"
    codes = packed.codes
    if codes is None or prod(shape) < _FEWEST_ALIKE:
        return None
    first = codes(slice(0, 1)).flat[0]
    return None if any((codes(rows) != first).any() for rows in pieces()) else "every code is the same"


def _is_bypassed(graph: Graph, weight: Tensor) -> bool:
    """Whether the layer's result is added to one that does not depend on it, as a branch that starts at zero is."""
    after = computed_from(graph, {weight})
    live = computed_from(graph, set(graph.inputs)) | set(graph.inputs)
    sums = (layer for layer in graph.layers if layer.kind == "add" and any(t in after for t in layer.inputs))
    return any(tensor in live and tensor not in after for layer in sums for tensor in layer.inputs)
