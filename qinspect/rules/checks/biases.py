"""Rules for the integer biases of dense and convolution layers."""

from collections.abc import Iterator

import numpy as np

from qinspect.backends.records import TARGETS
from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Tensor
from qinspect.model.measurements import noise
from qinspect.rules.facts.products import Product
from qinspect.rules.facts.quantized import worst_channels
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import number, out_of

_SCALE_TOLERANCE = 1e-3
_ASSUMED_STEPS = 255


def _output_step(model: Subject, product: Product) -> float:
    """The step of the layer's result. A float result is taken to have 8 bits over its proved range."""
    if result := model.result_of(product.layer):
        return float(result.step.max())
    return model.bounds.of(product.layer.outputs[0]).hull().width / _ASSUMED_STEPS


def _spoiled(model: Subject, product: Product) -> tuple[str, ...]:
    return tuple(quantized.name for quantized in (product.bias, model.result_of(product.layer)) if quantized)


@rule("bias-scale-mismatch", unless=("sentinel-range",))
def bias_scale_mismatch(model: Subject) -> Iterator[Hit]:
    """A bias's scale is more than 0.1% away from input scale x weight scale.

    Integer kernels add the bias's codes straight to the accumulator and never read its scale, while float fallbacks do
    read it. So the result depends on which kernel runs. It is an error once that moves the output by a step, unless
    the layer runs only in integers and the model's outputs still prove close to the reference's.

    The finding names the layer's input first if that is the scale that changed. The evidence is one factor in every
    layer that reads it, and either several such layers, or weights and a bias that match the reference's.

    Example: an activation's range was widened after export, and the next layer's bias was left as it was.

    Remedy: requantize the bias with input scale x weight scale.

    Source: LiteRT's quantization specification and ONNX's QLinearConv schema.
    """
    for product in model.products.values():
        bias = product.bias
        unit = product.unit
        drift = product.bias_drift
        if bias is None or unit is None or drift is None:
            continue
        # Entries that are zero or not finite belong to other rules.
        ratio = bias.step.ravel() / unit
        faulty = (np.abs(ratio - 1) > max(_SCALE_TOLERANCE, bias.precision)) & np.isfinite(ratio) & (ratio > 0)
        if not np.count_nonzero(faulty):
            continue
        steps = np.where(faulty, drift / _output_step(model, product), -1)
        order = worst_channels(np.where(faulty, np.fmax(steps, 0), np.nan))
        worst = order[0]
        entry = order[0] % ratio.size
        message = (
            f"its scale is {number(ratio[entry])} times input scale x weight scale "
            f"({number(unit.ravel()[entry % unit.size])}){out_of(int(faulty.sum()), ratio.size)}; integer "
            f"kernels assume that they are equal, which moves the output by {np.fmax(steps[worst], 0):.3g} steps"
        )
        advice = "requantize the bias with input scale x weight scale"
        channels = order if ratio.size > 1 else ()
        severity: Severity = "error" if steps[worst] >= 1 else "warning"
        explains = _spoiled(model, product) if severity == "error" else ()
        yield Hit(severity, bias.name, message, advice, channels, np.fmax(steps[worst], 0), product.names, explains)


@bias_scale_mismatch.revised_by
def _name_the_cause(hits: list[Hit], evidence: Evidence) -> Iterator[Hit]:
    biased = [product for product in evidence.model.products.values() if product.bias]
    by_bias = {product.bias.name: product for product in biased if product.bias}
    for hit in hits:
        product = by_bias[hit.tensor]
        if hit.severity == "error" and _is_proved_harmless(evidence, product):
            message = f"{hit.message}; the model's outputs are still close to the float model's"
            hit = hit._replace(severity="warning", message=message, explains=())
        readers = [reader for reader in biased if reader.x is product.x]
        if (factor := _input_factor(evidence, readers)) is not None:
            message = (
                f"its scale is {number(1 / factor)} times the one that the bias of every layer reading it was made "
                f"for, such as {hit.tensor}; integer kernels assume that they are equal, which moves the output by "
                f"{hit.harm:.3g} steps"
            )
            hit = hit._replace(help="restore the input's scale, or requantize the bias with input scale x weight scale")
            yield hit._replace(tensor=product.x.name, message=message, channels=())
        yield hit


def _is_proved_harmless(evidence: Evidence, product: Product) -> bool:
    """Whether the outputs were close in a run that must have used the target's integer kernel for this layer."""
    outputs = evidence.measurements.outputs
    ran_as_on_target = product.layer.integer and evidence.target is TARGETS[evidence.graph.target]
    return ran_as_on_target and evidence.outputs_are_close and not any(map(judge.has_too_few_rows, outputs))


def _input_factor(evidence: Evidence, readers: list[Product]) -> float | None:
    """The one factor by which all biases of an input's readers are off, if the evidence blames that input for it."""
    ratios = [reader.bias.step.ravel() / reader.unit for reader in readers if reader.bias and reader.unit is not None]
    factor = float(ratios[0].flat[0])
    if not 0 < factor < np.inf or not all(np.allclose(ratio, factor, _SCALE_TOLERANCE, 0) for ratio in ratios):
        return None
    if len(ratios) > 1:
        return factor
    constants = [tensor for reader in readers for tensor in (reader.weights, reader.layer.input(2)) if tensor]
    return factor if all(_has_right_scale(evidence, tensor, factor) for tensor in constants) else None


def _has_right_scale(evidence: Evidence, constant: Tensor, factor: float) -> bool:
    """Whether the constant is twice as near its twin as a scale that is wrong by this factor would leave it."""
    local = evidence.of(constant).local
    wrong_by = 1 - min(factor, 1 / factor)
    return local is not None and local.source == "reference" and noise(local.sqnr_db) < (wrong_by / 2) ** 2


@rule("bias-saturated", unless=("non-finite-range", "degenerate-range"))
def bias_saturated(model: Subject) -> Iterator[Hit]:
    """A bias is at the limit of its integer type.

    A bias's scale is input scale x weight scale. If a channel's weights are tiny, the scale is too small to hold the
    bias, which is cut off, and the accumulator has no room left. It is only a warning if even the largest code is
    worth less than one step of the output.

    Example: weights near 1e-7 give a bias scale of 4e-10, so int32 reaches only 0.84, and a bias of 5 is lost.

    Remedy: enlarge that channel's weight scale until the bias fits.

    Source: quantizers that clamp a bias to int32, some of them at -2,147,483,647.
    """
    products = {product.bias: product for product in model.products.values()}
    for bias in model.fitted.values():
        if bias.tensor.role != "bias" or bias.affine is None or bias.affine.dtype.bits < 32 or not bias.tensor.load:
            continue
        product = products.get(bias)
        codes = product.bias_codes if product else bias.tensor.codes().ravel().astype(np.float64)
        faulty = np.abs(codes) >= bias.affine.dtype.qmax
        if not np.count_nonzero(faulty) or bias.step.size not in (1, codes.size):
            continue
        reach = np.abs(codes) * bias.step.ravel()
        if not (channels := worst_channels(np.where(faulty, reach, np.nan))):
            continue
        worst = channels[0]
        harmless = product is not None and reach[worst] < _output_step(model, product) < np.inf
        message = (
            f"code {number(codes[worst])} is at the limit of {bias.affine.dtype.name}"
            f"{out_of(len(channels), codes.size)}: the bias did not fit its scale, and was cut off at "
            f"{number(np.sign(codes[worst]) * reach[worst])}{', which is under one output step' if harmless else ''}"
        )
        advice = "enlarge the weight scale of these channels until the bias fits"
        explains = _spoiled(model, product) if product and not harmless else None
        yield Hit("warning" if harmless else "error", bias.name, message, advice, channels, reach[worst], (), explains)
