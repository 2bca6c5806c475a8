"""Quantized layers that the runtime computes slowly. They rest on its optimized graph, and never on a clock."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import prod

from qinspect.model.graph import Layer
from qinspect.model.speed import LayerSpeed
from qinspect.rules.facts.slowness import Cause, Operands, hybrid_operands, operands, why_in_float, why_slow
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import counted, percent

_LEAST_MULTIPLY_ADDS = 1_000_000
"""For one sample. Fewer take some tens of microseconds in float, about as long as calling the runtime."""
_LEAST_SHARE = 0.05
"""Of the model's multiply-adds. The layers with one cause count together, against both limits."""
_CLAMP_COST = 200
"""LiteRT's integer ReLU takes as long for a value as XNNPACK does for about so many multiply-adds, on x86."""
_LEAST_CLAMP_COST = 10_000_000
"""That is about 0.25 ms, under which no latency is judged."""


@rule("runs-in-float", needs_inputs=True)
def runs_in_float(evidence: Evidence) -> Iterator[Hit]:
    """A layer has a quantized input and quantized weights, but the runtime computes it in float.

    It then has the error of quantizing and none of the speed. Its quantizers take time too, so the model can be slower
    than the float one.

    In QDQ form on x86, onnxruntime leaves a MatMul in float if its int8 input has two readers, as the input of a
    transformer's query, key and value has. OpenVINO does so for a convolution whose input's range leaves out 0.

    The finding gives the cause that the graph shows, and its remedy. Layers with only their weights quantized are meant
    to run in float. They are not reported, and neither are layers too small to matter.

    Source: the runtime's own optimized graph.
    """

    def cause(layer: Layer, measured: LayerSpeed, around: Operands) -> Cause | None:
        is_meant_for_integers = around.x.quantizer is not None
        is_at_fault = is_meant_for_integers and measured.integer is False
        return why_in_float(evidence.graph, layer, around) if is_at_fault else None

    return _hits(evidence, cause, "runs in float")


@rule("slow-kernel", needs_inputs=True)
def slow_kernel(evidence: Evidence) -> Iterator[Hit]:
    """The runtime computes a layer in integers, but on a kernel that is known to be slow.

    Such a kernel can take several times as long as the float one.

    On x86, onnxruntime's QLinearConv with int8 activations takes about four times as long as a float Conv. So does
    ConvInteger, which `quantize_dynamic` writes, if its weights are int8 or it is depthwise. In LiteRT, XNNPACK takes
    no layer with int16 activations, no hybrid depthwise layer, and no integer ReLU that is an operator of its own. The
    last two can take several times as long as the rest of the model.

    Use uint8 activations in onnxruntime, and static ranges for convolutions. In LiteRT, use int8 activations, and fuse
    each ReLU into the layer before it.

    Source: the runtime's own optimized graph, or the layers that LiteRT delegates.
    """
    yield from _hits(evidence, lambda layer, measured, _: why_slow(layer, measured), "runs on a slow kernel")
    yield from _slow_clamps(evidence)


def _slow_clamps(evidence: Evidence) -> Iterator[Hit]:
    graph = evidence.graph
    speed = evidence.measurements.speed
    if speed is None or graph.format not in evidence.target.timed_formats:
        return
    results = [graph.quantized[name] for name in speed.slow_clamps if name in graph.quantized]
    values = {tensor.name: prod(size.exact or 1 for size in tensor.shape or ()) for tensor in results}
    total = sum(layer.multiply_adds or 0 for layer in speed.products)
    if _CLAMP_COST * sum(values.values()) < max(_LEAST_CLAMP_COST, total / 2):
        return
    message = (
        "its ReLU is an operator of its own, which XNNPACK leaves to LiteRT's slow integer kernel. "
        f"That holds for {counted(len(values), 'ReLU')}, with {sum(values.values()):,} values for a sample"
    )
    advice = "convert the float model with each ReLU fused into the layer before it, and quantize that"
    for name, count in values.items():
        yield Hit("warning", name, message, advice, harm=_CLAMP_COST * count, explains=(), needs_new_export=True)


def _hits(
    evidence: Evidence, cause_of: Callable[[Layer, LayerSpeed, Operands], Cause | None], fault: str
) -> Iterator[Hit]:
    graph = evidence.graph
    speed = evidence.measurements.speed
    if speed is None or graph.format not in evidence.target.timed_formats:  # other targets have kernels of their own
        return
    products = {layer.key: layer for layer in speed.products}
    by_remedy = defaultdict(list)
    for layer in graph.layers:
        measured = products.get(layer.outputs[0].key) if layer.outputs else None
        around = measured and (operands(graph, layer) or hybrid_operands(graph, layer))
        if measured and around and (cause := cause_of(layer, measured, around)):
            by_remedy[cause.remedy].append((measured, cause, around))
    total = sum(layer.multiply_adds or 0 for layer in products.values())
    for group in by_remedy.values():
        count = sum(measured.multiply_adds or 0 for measured, _, _ in group)
        cost = sum((measured.multiply_adds or 0) * cause.cost for measured, cause, _ in group)
        if cost < max(_LEAST_MULTIPLY_ADDS, _LEAST_SHARE * total):
            continue
        extent = f"{len(group):,} of {len(products):,} dense and convolution layers, with {percent(count / total)}"
        for measured, cause, around in group:
            kernel = f" ({measured.kernel})" if measured.integer else ""
            message = f"{measured.name} {fault}{kernel}: {cause.reason}. This slows {extent} of the multiply-adds"
            tensor = around.result or around.weights
            yield Hit(
                "warning",
                tensor.name,
                message,
                cause.remedy,
                harm=measured.multiply_adds or 0,
                explains=(),
                needs_new_export=cause.needs_new_export,
            )
