"""Rules that compare a model's outputs with those of another run."""

from collections.abc import Iterator
from math import log10, prod

from qinspect.model.graph import Tensor
from qinspect.model.measurements import OutputResult
from qinspect.model.walks import may_be_reordered
from qinspect.rules.facts.quantized import fit
from qinspect.rules.registry import ANY_OTHER, BROKEN, Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import cosine, decibels, number

_KERNEL_FAULTS = ("bias-scale-mismatch", "negative-scale", "shared-params-required", "fixed-output-params")
_MARGIN_DB = 6.0
_HARMLESS_DB = 30.0
_USUAL_STEPS = 2.5
_UNLIKE_DB = 1.25  # the most that an output with a cosine of 0.5 can have
_FEWEST_VALUES = 16


@rule("output-mismatch", needs_inputs=True, unless_after=ANY_OTHER)
def output_mismatch(evidence: Evidence) -> Iterator[Hit]:
    """The outputs are nothing like the float reference's, and no other rule says why.

    Every output's error is about as large as the output itself, and a classifier gives another answer on half of the
    samples or more. An output after a selection, such as a detector's sorted boxes, is not judged, since one rounding
    can change its order. Nor is one of very few values. `--min-cosine` sets a limit of your own on every output.

    Example: forty layers each keep 15 dB, and nothing of the signal is left at the end.

    Remedy: check that the reference is this model's float original, then find the cause with `--rank`.

    Source: the model and its reference, run on your inputs.
    """
    outputs = {tensor.name: tensor for tensor in evidence.graph.outputs}
    results = [result for result in evidence.measurements.outputs if result.name in outputs]
    if not results or not all(map(_is_unlike, results)):
        return
    reordered = may_be_reordered(evidence.graph)
    for result in results:
        tensor = outputs[result.name]
        per_sample = prod(size.high for size in tensor.shape[1:]) if tensor.shape is not None else 1
        too_few = evidence.measurements.samples * per_sample < _FEWEST_VALUES
        if not (tensor in reordered or too_few or _is_within_rounding(evidence, tensor, result)):
            message = (
                f"it is nothing like the float model's output (cosine {cosine(result.cosine)}, "
                f"SQNR {decibels(result.sqnr_db)})"
            )
            advice = "check that the reference is this model's float original, then find the cause with --rank"
            yield Hit("warning", tensor.name, message, advice, harm=-result.sqnr_db)


def _is_unlike(result: OutputResult) -> bool:
    return result.sqnr_db < _UNLIKE_DB and (result.top1_agreement is None or result.top1_agreement <= 0.5)


@rule("runtime-disagreement", needs_inputs=True, unless_after=(*BROKEN, *_KERNEL_FAULTS, "non-finite-activation"))
def runtime_disagreement(evidence: Evidence) -> Iterator[Hit]:
    """The outputs with the runtime's optimizations on differ from those without by more than rounding explains.

    Deployment uses fused kernels, and the measurements use the layers as the file states them. The two may round
    differently, by a step or two. They are reported when they differ by twice as much as the quantized model differs
    from the float one or, with no reference, twice as much as its quantizers' errors add up to.

    Example: on a CPU without VNNI, a fused u8 x s8 convolution saturates, and the unfused one does not.

    Remedy: lower the runtime's optimization level until they agree, to find the fusion at fault.

    Source: two runs of your first inputs in the vendor's runtime.
    """
    outputs = {tensor.name: tensor for tensor in evidence.graph.outputs}
    for result in evidence.measurements.optimized:
        tensor = outputs.get(result.name)
        if tensor is None or (noise_db := _rounding_noise_db(evidence, tensor)) is None:
            continue
        if _is_within_rounding(evidence, tensor, result):
            continue
        if result.sqnr_db < min(noise_db - _MARGIN_DB, _HARMLESS_DB):
            message = (
                f"with the runtime's optimizations on, it differs by up to {number(result.max_error)} (SQNR "
                f"{result.sqnr_db:.1f} dB), where rounding explains about {min(noise_db, 99):.0f} dB"
            )
            advice = "lower the runtime's optimization level to find the fused kernel at fault"
            yield Hit("warning", tensor.name, message, advice, harm=-result.sqnr_db)


def _is_within_rounding(evidence: Evidence, output: Tensor, result: OutputResult) -> bool:
    quantized = fit(_before_dequantizing(evidence, output))
    return quantized is not None and result.max_error <= _USUAL_STEPS * quantized.step.max()


def _before_dequantizing(evidence: Evidence, tensor: Tensor) -> Tensor:
    layer = evidence.graph.producer(tensor)
    return (layer.input(0) if layer and layer.kind == "identity" else None) or tensor


def _rounding_noise_db(evidence: Evidence, output: Tensor) -> float | None:
    """None for indices or sorted detections, which one flipped rounding can change at will."""
    if output.quantizer is None and "int" in output.storage:
        return None
    for result in evidence.measurements.outputs:
        if result.name == output.name:
            return result.sqnr_db
    origin = evidence.graph.origin(_before_dequantizing(evidence, output))
    if origin is None or origin.kind in ("other", "pick", "concat"):
        return None
    noise = sum(10 ** (-max(local.sqnr_db, 0) / 10) for _, local in evidence.local_errors())
    return -10 * log10(noise) if noise > 0 else _HARMLESS_DB
