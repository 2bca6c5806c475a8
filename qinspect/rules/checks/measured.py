"""Rules that judge what the quantizers did to the user's inputs."""

from collections.abc import Iterator

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Tensor
from qinspect.model.measurements import Local, Observed, noise
from qinspect.model.walks import (
    computed_from,
    entry_quantizers,
    is_exponential,
    masked_layers,
)
from qinspect.rules.facts.quantized import fit
from qinspect.rules.facts.saturating import clipping_sqnr_after_swish_db, clips_only_the_flat_part
from qinspect.rules.facts.sources import zero_by_construction
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import LEVELS_TO_JUDGE, Evidence
from qinspect.wording import number, percent, span

_RANGE_FAULTS = (*BROKEN, "collapsed-range", "range-crushed", "range-unreachable", "requantize-multiplier")
_LAYER_FAULTS = ("bias-saturated", "bias-scale-mismatch", "fixed-output-params")
_POISONS = ("non-finite-range", "non-finite-activation", "calibration-mismatch")
_JUDGED_BY_TASK = ("classes", "tokens", "embedding")
_FEWEST_INPUT_STEPS = 8
_OUTLIER_RATIO = 8  # of the range's end to the values' RMS; a bell curve's extremes reach about 5


def _activations(evidence: Evidence) -> Iterator[tuple[Tensor, Local, Observed]]:
    """The measured activations, less those that hold only rounding noise."""
    zeros = zero_by_construction(evidence.graph) if evidence.measurements.samples else set()
    for tensor, local in evidence.local_errors():
        if tensor.role == "activation" and tensor not in zeros and (observed := evidence.of(tensor).observed):
            yield tensor, local, observed


def _range(tensor: Tensor) -> str:
    quantized = fit(tensor)
    return f"the range {span(*quantized.limits)}" if quantized else "the range"


def _severity_of_local_loss(evidence: Evidence) -> Severity:
    """A note if every output is shown to be close by a measure of its task. SQNR alone can flatter an output."""
    outputs = evidence.measurements.outputs
    is_judged = all(output.rows >= judge.FEWEST_ROWS and output.kind in _JUDGED_BY_TASK for output in outputs)
    return "note" if is_judged and evidence.outputs_are_close else "warning"


def _harmful_db(local: Local) -> float:
    """A rare clipped peak can dominate the error of a model that works well, so it must cost more to count."""
    return 20 if (local.clipped or 0) >= 0.01 else 12


def _clips_heavily(local: Local) -> bool:
    """Whether clipping causes most of a large error."""
    return (local.clipping_share or 0) > 0.5 and local.sqnr_db < _harmful_db(local)


def _arrives_far(evidence: Evidence, tensor: Tensor, local: Local) -> bool:
    """Whether the values that reach the quantizer are far from the reference's, by more than it then adds."""
    accumulated = evidence.of(tensor).accumulated
    arriving = 0 if accumulated is None else noise(accumulated.sqnr_db) - noise(local.sqnr_db)
    return arriving > max(noise(judge.SQNR_DB.far), noise(local.sqnr_db))


def _is_clipping_ignored(evidence: Evidence, tensor: Tensor, local: Local, seen: Observed) -> bool:
    """Whether the function that reads the tensor makes little of the clipped values."""
    sketch = evidence.of(tensor).sketch
    after_db = None if sketch is None else clipping_sqnr_after_swish_db(evidence.graph, tensor, sketch)
    if after_db is not None:
        return after_db >= _harmful_db(local)
    return clips_only_the_flat_part(evidence.graph, tensor, seen)


@rule("non-finite-activation", needs_inputs=True, unless_after=("non-finite-range", "degenerate-range"))
def non_finite_activation(evidence: Evidence) -> Iterator[Hit]:
    """NaN or Inf appears in a tensor when the model runs.

    Only the first such tensor on each path is named. A ReLU or a quantizer often turns the NaN into an ordinary number
    further on, so the outputs can be finite and wrong. A mask of -Inf before a softmax is not reported.

    Example: a normalization divides by a variance that was rounded to 0.

    Remedy: check the inputs, then look at the named operator for a division by zero, a logarithm or an overflow.

    Source: ONNX's QuantizeLinear in onnxruntime, which turns NaN into the lowest code.
    """
    if not evidence.measurements.samples:
        return
    graph = evidence.graph
    counts = {}
    for tensor in graph.tensors:
        seen = None if tensor.is_constant else evidence.of(tensor).observed
        if seen is None:
            continue
        inf = seen.inf if tensor.quantizer else 0  # a float tensor can hold Inf, and masked scores do
        if seen.nan or inf or seen.non_finite_out:
            counts[tensor] = (seen.nan, inf, seen.non_finite_out)
    if not counts:
        return
    masks = masked_layers(graph)
    counts = {tensor: found for tensor, found in counts.items() if found[0] or found[2] or tensor not in masks}
    after = computed_from(graph, counts)
    for tensor, (nan, inf, made) in counts.items():
        if tensor in after:
            continue
        origin = graph.origin(tensor)
        kinds = {"NaN": nan, "infinite": inf}
        found = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count) + " values"
        if not nan and not inf:
            message = f"the quantizer turns {made:,} finite values into NaN or Inf, as they overflow its type"
            advice = "enlarge the scale, or make the quantizer saturate"
        elif origin is None:
            message = f"your inputs hold {found}"
            advice = "mend the inputs, or the preprocessing that made them"
        else:
            message = f"{found} first appear here, after {origin.op}; later layers may hide them"
            advice = "look at that operator and the ones before it for a division by 0, a logarithm or an overflow"
        yield Hit("error", tensor.name, message, advice, harm=nan + inf + made)


@rule("heavy-clipping", needs_inputs=True, unless=_RANGE_FAULTS + _LAYER_FAULTS, unless_after=_POISONS)
def heavy_clipping(evidence: Evidence) -> Iterator[Hit]:
    """Clipping, not rounding, causes most of a tensor's error, and that error is large.

    The range is narrower than the values, so the largest ones, which often matter most, are cut off. A bound that does
    a ReLU's job does not count as clipping, nor does one beyond which the sigmoid, tanh or swish that follows is flat.
    Large means an SQNR under 20 dB, or under 12 dB if less than 1% clip. For an activation, it is only a note if the
    reference shows that class scores or embeddings stay close.

    Example: a model calibrated on dark images has a range of [0, 1.2] where daylight gives values up to 6.

    Remedy: calibrate again on data like these inputs, with min-max or a higher percentile. If the finding says that the
    values are already far from the float model's, mend the earlier layers first.

    Source: the split of quantization error into clipping and rounding, as measured on your inputs.
    """
    for tensor, local, seen in _activations(evidence):
        if _clips_heavily(local) and not _is_clipping_ignored(evidence, tensor, local, seen):
            message = (
                f"the values span {span(seen.minimum, seen.maximum)}, so {_range(tensor)} clips "
                f"{percent(local.clipped or 0)} of them; that is {percent(local.clipping_share or 0)} of the error "
                f"(SQNR {local.sqnr_db:.1f} dB)"
            )
            advice = "calibrate again on data like these inputs, with min-max or a higher percentile"
            if _arrives_far(evidence, tensor, local):
                message += "; they are far from the float model's before they clip"
                advice = f"mend the earlier layers first, whose error may be all that clips; if not, {advice}"
            yield Hit(_severity_of_local_loss(evidence), tensor.name, message, advice, harm=-local.sqnr_db)
    for tensor, local in evidence.local_errors():  # low-bit training clips its weights on purpose
        if (
            local.source == "file"
            and tensor.quantizer
            and tensor.quantizer.levels >= LEVELS_TO_JUDGE
            and _clips_heavily(local)
        ):
            message = (
                f"{_range(tensor)} clips {percent(local.clipped or 0)} of the weights (SQNR {local.sqnr_db:.1f} dB)"
            )
            yield Hit("warning", tensor.name, message, "enlarge the scale to hold the weights", harm=-local.sqnr_db)


@rule("values-zeroed", needs_inputs=True, unless=_RANGE_FAULTS, unless_after=_POISONS)
def values_zeroed(evidence: Evidence) -> Iterator[Hit]:
    """A few outliers set a tensor's range, and most of the other values round to zero.

    SQNR can look fair, because the outliers carry most of the energy while the small values carry the information.
    Probabilities are not reported, since most of them are meant to be near zero. It is only a note if the
    reference shows that class scores or embeddings stay close.

    Example: a transformer's feed-forward output has a few values near 500 and the rest under 1, with a step of 2.

    Remedy: use 16 bits or float for the tensor, or move the outliers into the weights, as SmoothQuant does.

    Source: the share of non-zero values that become zero, as measured on your inputs.
    """
    for tensor, local, seen in _activations(evidence):
        if local.zeroed <= 0.5 or is_exponential(evidence.graph, tensor):
            continue
        quantized = fit(tensor)
        peak = max(-seen.minimum, seen.maximum)
        reach = max(map(abs, quantized.limits)) if quantized else peak
        if reach < _OUTLIER_RATIO * seen.rms:
            continue
        if peak > reach / 4:
            cause = f"a few outliers, up to {number(peak)}, stretch {_range(tensor)}"
            advice = "use 16 bits or float for these tensors, or move the outliers into the weights (SmoothQuant)"
        else:
            cause = f"calibration met outliers and chose {_range(tensor)}, but your inputs reach only {number(peak)}"
            advice = "take the outliers out of the calibration data, or calibrate by percentile"
        message = f"{percent(local.zeroed)} of the non-zero values round to 0 (RMS {number(seen.rms)}): {cause}"
        yield Hit(_severity_of_local_loss(evidence), tensor.name, message, advice, harm=local.zeroed)


@rule("calibration-mismatch", needs_inputs=True, unless=(*_RANGE_FAULTS, "non-finite-activation"))
def calibration_mismatch(evidence: Evidence) -> Iterator[Hit]:
    """The model's inputs clip heavily, or use only a few levels of their quantizer.

    These inputs are not like the calibration data, most often because the preprocessing differs. Every figure after
    the input then describes a use that the model was not made for, so clipping further on is not reported again.

    Example: the model was calibrated on pixels in 0..1, and is given pixels in 0..255.

    Remedy: preprocess the inputs as for calibration (`--mean`, `--std`), or calibrate on inputs like these.

    Source: the input quantizer's range, against your inputs.
    """
    if not evidence.measurements.samples:
        return
    for tensor in entry_quantizers(evidence.graph):
        quantized = fit(tensor)
        measured = evidence.of(tensor)
        if quantized is None or measured.observed is None or quantized.levels < LEVELS_TO_JUDGE:
            continue
        seen = measured.observed
        local = measured.local
        low, high = quantized.limits
        steps = (seen.maximum - seen.minimum) / (high - low or 1) * (quantized.levels - 1)
        if local and _clips_heavily(local):
            effect = f"{percent(local.clipped or 0)} of the values clip"
        elif quantized.is_even and 0 < steps < _FEWEST_INPUT_STEPS:
            effect = f"they use only {round(steps) + 1} of {quantized.levels:,} levels"
        else:
            continue
        message = (
            f"your inputs span {span(seen.minimum, seen.maximum)}, but the model was calibrated for "
            f"{span(low, high)}: {effect}"
        )
        advice = "preprocess the inputs as for calibration (--mean, --std), or calibrate on inputs like these"
        yield Hit("warning", tensor.name, message, advice)
