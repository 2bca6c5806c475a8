"""Rules that compare a model's outputs with those of another run."""

from collections.abc import Iterator
from math import log10

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import OTHER_SHAPE, OutputResult
from qinspect.model.walks import PRODUCTS, computed_from
from qinspect.rules.facts.quantized import fit
from qinspect.rules.facts.saturation import accounts_for, explains
from qinspect.rules.facts.sources import predicted_length
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import number

_KERNEL_FAULTS = ("bias-scale-mismatch", "negative-scale", "shared-params-required", "fixed-output-params")
_MARGIN_DB = 6.0
_FEW_SAMPLES_DB = 10.0
_HARMLESS_DB = 30.0
_USUAL_STEPS = 2.5


@rule("output-mismatch", needs_inputs=True)
def output_mismatch(evidence: Evidence) -> Iterator[Hit]:
    """An output of the deployed model is far from the float reference's, or worse than it should be.

    Each output is judged by its kind: class scores by KL, embeddings by cosine and gain, and plain values by SQNR. Far
    is an error: a KL over 0.5, a cosine under 0.9, or under 10 dB. Worse is a warning: over 0.1, under 0.98, or under
    15 dB. No other finding hides this one. `--output NAME=KIND` corrects the kind.

    Example: a language model's logits have a cosine of 0.999 with the reference's, yet most next tokens change.

    Remedy: mend the findings before this one. `--rank` shows which quantizers matter, and `qinspect fix` repairs them.

    Source: the model with its runtime's optimizations on, and its reference, run on your inputs.
    """
    for result in evidence.measurements.outputs:
        grade = judge.grade(result)
        if grade == "close":
            continue
        distance = "is far from" if grade == "far" else "drifts from"
        message = f"it {distance} the float model's output: {judge.describe(result)}; judged as {result.kind}"
        advice = "see which quantizers cause that with --rank, and repair them with `qinspect fix`"
        if evidence.measurements.impacts:
            advice = "start with the tensors of the highest impact, or repair them with `qinspect fix`"
        if _is_set_by_few_samples(result):
            message += (
                f". A few samples make most of that error: half of the batches keep {result.median_sqnr_db:.0f} dB"
            )
        if _is_set_by_few_samples(result) and result.max_error > 1:  # or it may be a probability already
            advice += (
                "; if your code drops the largest values, as a detector's sigmoid and threshold do with the "
                "background's, end both models with that step and check again"
            )
        if _feeds_a_product(evidence.graph, result.name):
            advice += "; later layers read this output too, so if your code does not, pass --output NAME=unused"
        if explains(evidence.measurements.saturation, result.name):
            advice = "this CPU saturates pairs of products: mend u8s8-saturation first"
        severity: Severity = "error" if grade == "far" else "warning"
        yield Hit(severity, result.name, message, advice, harm=judge.loss([result], "sqnr"), explains=())


def _feeds_a_product(graph: Graph, name: str) -> bool:
    """Whether the output of this name is an inner feature map. Exporters return those that only training needed."""
    outputs = {output for output in graph.outputs if output.name == name}
    makers = map(graph.producer, computed_from(graph, outputs))
    return any(layer is not None and layer.kind in PRODUCTS for layer in makers)


def _is_set_by_few_samples(result: OutputResult) -> bool:
    """Whether the median batch is close, and has a small share of the error that all of them have together."""
    median_db = result.median_sqnr_db
    return median_db is not None and median_db >= max(judge.SQNR_DB.worse, result.sqnr_db + _FEW_SAMPLES_DB)


@rule("output-not-compared", needs_inputs=True)
def output_not_compared(evidence: Evidence) -> Iterator[Hit]:
    """An output could not be compared with the float reference's, so nothing is known of its accuracy.

    It passes no limit such as `--min-cosine`.

    Example: the reference was exported without one of the model's two heads, or the model adds random noise. Or it
    predicts the length of its output, as a speech synthesizer does, so that the two outputs do not line up.

    Remedy: give the float model that was quantized, with the same outputs, and set any noise to 0. If the model
    predicts a length, export the parts before and after that step as two models, and check each.

    Source: the model and its reference, run on your inputs.
    """
    outputs = {tensor.name: tensor for tensor in evidence.graph.outputs}
    for name, reason in evidence.measurements.uncompared.items():
        advice = "give the float model that was quantized, with the same outputs, and set any noise to 0"
        if reason.startswith(OTHER_SHAPE) and (length := predicted_length(evidence.graph, outputs[name])):
            reason += f", since the model predicts a length at {length.name}, which any rounding can change"
            advice = "export the parts before and after that tensor as two models, and check each"
        yield Hit("warning", name, f"it was not compared with the float model's: {reason}", advice, explains=())


@rule("runtime-disagreement", needs_inputs=True, unless_after=(*BROKEN, *_KERNEL_FAULTS, "non-finite-activation"))
def runtime_disagreement(evidence: Evidence) -> Iterator[Hit]:
    """The outputs with the runtime's optimizations on differ from those without by more than rounding explains.

    Deployment uses fused kernels, and the measurements use the layers as the file states them. The two may round
    differently, by a step or two. They are reported when they differ by twice as much as the quantized model differs
    from the float one or, with no reference, twice as much as its quantizers' errors add up to.

    What a CPU without VNNI adds is left to `u8s8-saturation`.

    Example: a fused kernel gives zeros for weights with a scale for each channel, and the unfused layers do not.

    Remedy: lower the runtime's optimization level until they agree, to find the fusion at fault.

    Source: two runs of your first inputs in the vendor's runtime.
    """
    outputs = {tensor.name: tensor for tensor in evidence.graph.outputs}
    for result in evidence.measurements.optimized:
        tensor = outputs.get(result.name)
        if tensor is None or (noise_db := _rounding_noise_db(evidence, tensor)) is None:
            continue
        if _is_within_rounding(evidence, tensor, result) or accounts_for(evidence.measurements.saturation, result):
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
    """The SQNR that rounding alone leaves at an output.

    None for indices or sorted detections, which one flipped rounding can change at will.
    """
    if output.quantizer is None and "int" in output.storage:
        return None
    for result in evidence.measurements.unoptimized:
        if result.name == output.name:
            return result.sqnr_db
    origin = evidence.graph.origin(_before_dequantizing(evidence, output))
    if origin is None or origin.kind in ("other", "pick", "concat"):
        return None
    noise = sum(10 ** (-max(local.sqnr_db, 0) / 10) for _, local in evidence.local_errors())
    return -10 * log10(noise) if noise > 0 else _HARMLESS_DB
