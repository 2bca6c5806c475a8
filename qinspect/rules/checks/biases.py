"""Rules for the integer biases of dense and convolution layers."""

from collections.abc import Iterator

import numpy as np

from qinspect.model.findings import Severity
from qinspect.rules.facts.products import Product
from qinspect.rules.facts.quantized import worst_channels
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject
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
    read it. So the result depends on which kernel runs. It is an error once that moves the output by a step.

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
