"""Finds what may change in an all-integer model whose operators and types must stay."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.rebuild.convolutions import result_of
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.backends.records import TARGETS
from qinspect.model.graph import Layer, Tensor
from qinspect.model.quantizers import Affine, same_quantizer
from qinspect.model.ties import merged
from qinspect.model.walks import PRODUCTS

_BYTES = ("int8", "uint8")
_KERNELS = TARGETS["tflite-micro"]
"""What TFLite's reference kernels demand holds for its files on every target."""


@dataclass(frozen=True, eq=False)
class IntegerSite(Site):
    """A layer and an input of the quantized model, with the float model's weights and bias."""

    @property
    def is_dense(self) -> bool:
        """Between static ranges, a dense layer is a convolution with no kernel."""
        return False


def twinned_activations(study: Study) -> list[Tensor]:
    """The 8-bit activations with one range, whose float values the reference can give."""
    twins = ((tensor, study.pairs.get(tensor)) for tensor in study.graph.quantized.values())
    return [tensor for tensor, twin in twins if twin and twin.storage == "float32" and _is_plain_activation(tensor)]


def _is_plain_activation(tensor: Tensor) -> bool:
    has_channels = bool(tensor.shape and tensor.shape[-1].exact)
    has_one_range = isinstance(tensor.quantizer, Affine) and tensor.quantizer.scale.size == 1
    return not tensor.is_constant and not tensor.scope and tensor.storage in _BYTES and has_channels and has_one_range


def integer_sites(study: Study, activations: Collection[Tensor]) -> Iterator[IntegerSite]:
    """The dense and convolution layers between these activations that have 8-bit weights and a bias of their own."""
    graph = study.graph
    for layer in graph.layers:
        x, weights, bias = map(layer.input, range(3))
        if layer.kind not in PRODUCTS or layer.weight_layout == "IO" or x is None or weights is None:
            continue
        if not all(tensor in activations for tensor in (x, layer.outputs[0], result_of(graph, layer))):
            continue
        if not all(_is_own_constant(study, tensor) for tensor in (weights, bias) if tensor):
            continue
        twin = study.pairs.get(weights)
        if twin is None or twin.shape != weights.shape or weights.storage not in _BYTES:
            continue
        site = IntegerSite(layer, x, twin, bias and study.pairs.get(bias, bias), None)
        if layer.kind == "conv" or (site.filters().ndim == 2 and x.shape and site.filters().shape[1] in x.shape[-1]):
            yield site


def _is_own_constant(study: Study, tensor: Tensor) -> bool:
    is_plain = isinstance(tensor.quantizer, Affine) and tensor.quantizer.granularity != "block"
    return tensor.is_constant and is_plain and not tensor.misfit and len(study.graph.consumers(tensor)) == 1


def free_ranges(
    plan: Plan, activations: Collection[Tensor], sites: Collection[Site], loose: Collection[Tensor]
) -> list[list[Tensor]]:
    """The activations that may get a new range, in groups that must share one. Of the outputs, only `loose` may."""
    graph = plan.editor.graph
    products = {site.layer for site in sites}
    groups = [[tensor] for tensor in activations]
    kept = {*graph.inputs, *(output for output in graph.outputs if output not in loose)}
    for layer in graph.layers:
        operands = [tensor for tensor in (*layer.inputs, *layer.outputs) if tensor and tensor.quantizer]
        if operands and _shares_parameters(layer, operands):
            groups.append(operands)
        elif layer.kind in PRODUCTS and layer not in products and layer.input(2):
            kept.update(filter(None, layer.inputs[:1]))  # its bias is in steps of this input's
        elif layer.kind == "other" and layer.formula is None:
            kept.update(operands)
        kept.update(each for each in layer.outputs if (layer.kind, each.storage) in _KERNELS.fixed_outputs)
    return [
        group
        for group in merged(groups)
        if all(tensor in activations and tensor not in kept and tensor.name not in plan.pinned for tensor in group)
    ]


def _shares_parameters(layer: Layer, operands: list[Tensor]) -> bool:
    """A uint8 concatenation or mean may rescale, but is faster if it does not, and some kernels refuse to."""
    if layer.passes_codes:
        return True
    is_shared = all(same_quantizer(operands[0].quantizer, each.quantizer) for each in operands)
    return is_shared and layer.kind in ("concat", "mean")
