"""The rule for weights whose scales fit an axis, but not the one that integer kernels need."""

from collections.abc import Iterator

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence, Subject


@rule("scales-on-wrong-axis", unless=BROKEN)
def scales_on_wrong_axis(model: Subject) -> Iterator[Hit]:
    """A layer with quantized inputs has weights whose scales run along another axis than its outputs.

    An integer kernel sums the products first and scales each output once. So the runtime applies these scales to the
    outputs, refuses the model, or computes the layer in float. It is an error for a layer that the file states in
    integers, and once the reference shows the harm. Weights of a layer with float inputs may have scales on any axis.

    Example: a convolution's [8, 8, 3, 3] weights have no `axis`, so ONNX takes axis 1. The eight scales fit, and the
    model is right until onnxruntime fuses it.

    Remedy: quantize the weights with one scale for each output channel.

    Source: ONNX's QLinearConv schema, and LiteRT's quantization specification.
    """
    for layer, product in model.products.items():
        filters = product.filters
        if filters is None or not (filters.scales_vary_within_outputs and product.may_run_in_integers):
            continue
        weights = model.fitted[product.weights]
        effect = "applies them to the outputs or refuses them" if layer.integer else "may apply them to the outputs"
        message = (
            f"its {weights.step.size} scales run along axis {weights.grid.channel_axis}, which {layer.op} sums over; "
            f"an integer kernel takes one for each output, and {effect}"
        )
        severity: Severity = "error" if layer.integer else "warning"
        yield Hit(severity, weights.name, message, "quantize the weights with one scale for each output channel")


@scales_on_wrong_axis.confirmed_by
def _fusing_does_harm(hit: Hit, evidence: Evidence) -> str | None:
    measurements = evidence.measurements
    if judge.worst_grade(measurements.outputs) == judge.worst_grade(measurements.optimized) == "far":
        return "the outputs are far off with the runtime's optimizations on"
    return None
