"""Rules for ranges that are valid, but wrong for the values that they take."""

from collections.abc import Iterator

import numpy as np

from qinspect.model.findings import Severity
from qinspect.model.graph import Layer, Tensor
from qinspect.model.intervals import UNBOUNDED, Interval
from qinspect.model.walks import masked_layers
from qinspect.rules.facts.bounds.channels import by_channel
from qinspect.rules.facts.quantized import Quantized
from qinspect.rules.facts.sources import LIKELY_MASK, SURE_MASK, shows_a_mask, zero_by_construction
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import number, span

_COLLAPSED_SPAN = 1e-4
_FEWEST_LEVELS = 4


def _proved(low: float, high: float) -> str:
    """A proved bound that differs from 0 only by its allowance for rounding is shown as 0."""
    return span(*(0 if abs(end) < 1e-6 * abs(high - low) < np.inf else end for end in (low, high)))


@rule("sentinel-range")
def sentinel_range(model: Subject) -> Iterator[Hit]:
    """A mask, a padding constant or other huge values have set an activation's range.

    Models hide positions by adding a huge negative number before a softmax or a max-pool. If calibration sees it, one
    step grows larger than every real value, and they all become zero. SQNR looks excellent, because the mask is nearly
    all of the signal. This is an error from 1e30, and a warning from 1e4 before a softmax or max-pool.
    A mask is named only if the graph shows one.

    Example: an attention mask of -3.4e38 gives the scores a scale of 1.3e36, so attention becomes a plain average.

    Remedy: leave the tensors from the mask to the softmax in float, or mask with about -30 and calibrate again.

    Source: BERT-style models under onnxruntime's default static quantization.
    """
    scalars = (q for q in model.fitted.values() if q.is_valid and q.tensor.role == "weight" and not q.shape)
    candidates = (*model.activations, *scalars)  # the constant itself may be quantized too
    huge = [q for q in candidates if max(-q.limits[0], q.limits[1]) >= LIKELY_MASK and q.levels <= 2**16]
    ends = masked_layers(model.graph) if huge else {}
    for quantized in huge:
        low, high = quantized.limits
        end = ends.get(quantized.tensor)
        certain = max(-low, high) >= SURE_MASK
        pooled = end is not None and end.kind == "max_pool"
        origin = model.graph.origin(quantized.tensor)
        padded = high < -low / 2 or (origin is not None and origin.kind == "pad")
        if not certain and (end is None or low > -LIKELY_MASK or (pooled and not padded)):
            continue
        faulty = np.asarray(quantized.input_range.magnitude >= (SURE_MASK if certain else LIKELY_MASK))
        entry, channels, extent = quantized.locate(faulty)
        step = quantized.step[entry]
        cause, advice = _huge_cause(model, quantized, end, certain)
        blinds_softmax = end is not None and not pooled and step > 1
        loss = ", so the softmax cannot tell the positions apart" if blinds_softmax else ""
        message = (
            f"{cause} stretched the range to {span(low, high)}{extent}: one step is {number(step)}, and every real "
            f"value under half of that becomes 0{loss}"
        )
        nearest = end is not None and end.input(0) is quantized.tensor
        yield Hit("error" if certain else "warning", quantized.name, message, advice, channels, nearest)


def _huge_cause(model: Subject, quantized: Quantized, end: Layer | None, certain: bool) -> tuple[str, str]:
    """What stretched the range, as far as the graph shows, with its verb; and the advice."""
    if not shows_a_mask(model.graph, quantized.tensor):
        return "huge values have", "leave these tensors in float, or find what makes the values so large"
    verb = "has" if certain else "seems to have"
    if end is None or end.kind == "max_pool":
        advice = "leave these tensors in float, or use a small constant and calibrate again"
        return f"a mask or padding constant {verb}", advice
    advice = "leave the tensors from the mask to the softmax in float, or mask with about -30 and recalibrate"
    return f"the attention mask's constant {verb}", advice


@rule("collapsed-range", unless=BROKEN)
def collapsed_range(model: Subject) -> Iterator[Hit]:
    """An activation's whole range spans less than 1e-4.

    Calibration saw next to no signal. Either the layer is dead, or the calibration data never woke it, and then real
    inputs will be clipped to almost nothing. The mean of centred values is 0 by construction, and is not reported.

    Example: a model calibrated on all-zero inputs gives a ReLU's output the range [0, 1e-7].

    Remedy: check the calibration data, and look for a dead layer before this tensor.

    Source: the minimum ranges that converters substitute for an empty one.
    """
    narrow = [q for q in model.activations if q.limits[1] - q.limits[0] < _COLLAPSED_SPAN and q.levels > 2]
    zeros = zero_by_construction(model.graph) if narrow else set()
    for quantized in narrow:
        low, high = quantized.limits
        if quantized.tensor not in zeros:
            message = f"the range is only {span(low, high)}: calibration saw next to no signal, and the rest will clip"
            advice = "check that the calibration data is real, and look for a dead layer before this tensor"
            yield Hit("warning", quantized.name, message, advice, harm=low - high)


@rule("range-crushed", unless=BROKEN)
def range_crushed(model: Subject) -> Iterator[Hit]:
    """A concatenation or a requantization leaves one of its inputs fewer than 4 levels.

    Values of very different sizes end up under one scale, and the small ones lose nearly all their detail. It is an
    error if the input's whole range fits within one step.

    Example: a detector joins boxes in 0..640 with confidences in 0..1. One step is 2.5, so every confidence is 0.

    Remedy: bring the inputs to similar sizes before joining them, or keep them as separate outputs.

    Source: YOLO-style detection heads exported with one output tensor.
    """
    if not model.activations:
        return
    for layer in model.graph.layers:
        requantizes = layer.kind == "quantize" and layer.input(0) in model.fitted
        result = model.result_of(layer) if requantizes or layer.kind == "concat" else None
        if result is None or not result.is_even or result.rescales or result.levels < _FEWEST_LEVELS**2:
            continue
        step = float(result.step.min(initial=np.inf))
        for tensor in layer.inputs:
            if tensor is None or tensor.is_constant or not step or (values := _own_range(model, tensor)) is None:
                continue
            if 0 < (levels := values.width / step) < _FEWEST_LEVELS - 1:
                left = "less than one step" if levels < 1 else f"only {int(levels) + 1} levels"
                cause = f"it is requantized to {result.name}"
                advice = "calibrate the result again, or normalise the tensors that share its scale"
                if not requantizes:
                    cause = f"it is joined with larger values in {result.name}"
                    advice = "bring the inputs to similar sizes before joining them, or keep them as separate outputs"
                message = (
                    f"its values lie in {_proved(values.low, values.high)}, but {cause}, with range "
                    f"{span(*result.limits)} and a step of {number(step)}: that leaves it {left}"
                )
                named = tensor.name if tensor.quantizer else result.name
                both = (tensor.name, result.name)
                severity: Severity = "error" if levels < 1 else "warning"
                yield Hit(severity, named, message, advice, harm=-levels, related=both, explains=both)


def _own_range(model: Subject, tensor: Tensor) -> Interval | None:
    """What a tensor holds, or would hold if its quantizer had not been given the range of its neighbours."""
    quantized = model.fitted.get(tensor)
    values = model.bounds.of(tensor).hull()
    if quantized is not None and tensor in model.bounds.reaching and not quantized.rescales:
        values &= model.bounds.reaching[tensor].hull()
    # A constant, such as a block of zeros, has no detail to lose.
    return values if values.width > max(_COLLAPSED_SPAN, values.magnitude * 1e-3) else None


@rule(
    "range-unreachable",
    unless=(*BROKEN, "collapsed-range", "range-crushed", "bias-saturated", "softmax-scale-coarse"),
    unless_after=BROKEN,
)
def range_unreachable(model: Subject) -> Iterator[Hit]:
    """Interval analysis proves that 2 or more of a quantizer's bits can never be used, or that every value clips.

    The proof uses the real weights and holds for any input. Unused bits are a note: precision is wasted. If all
    values lie outside the range, the tensor is one constant, which is an error.

    Example: a sigmoid's output has the range [0, 8], so seven eighths of the codes never occur.

    Remedy: set the range to the proved one, or calibrate again.

    Source: the model's own weights and ranges, propagated layer by layer.
    """
    for quantized in model.activations:
        reaching = model.bounds.reaching.get(quantized.tensor)
        if reaching is None or reaching is UNBOUNDED or quantized.levels <= _FEWEST_LEVELS or not quantized.is_even:
            continue
        accepts = quantized.input_range
        if not reaching.shape or not accepts.shape or reaching.shape != by_channel(accepts).shape:
            reaching = reaching.hull()
        yield from _unreachable(model, quantized, reaching)


def _unreachable(model: Subject, quantized: Quantized, reaching: Interval) -> Iterator[Hit]:
    accepts = quantized.input_range
    used = np.divide((reaching & accepts).width, accepts.width)
    if not np.count_nonzero(used <= 0.25):
        return
    accepts = Interval(np.asarray(accepts.low), np.asarray(accepts.high))
    reaching = Interval(reaching.low + 0 * used, reaching.high + 0 * used)
    clips = used < -1 / quantized.levels
    if np.ndim(used):  # one channel that a ReLU silences, or that is a constant, is merely dead
        clips &= (reaching.width > accepts.width / quantized.levels) & ((accepts.low != 0) | (reaching.high > 0))
    if np.any(clips):
        entry, channels, extent = quantized.locate(clips)
        message = (
            f"whatever the inputs, the values lie in {_proved(reaching.low[entry], reaching.high[entry])}, wholly "
            f"outside the range {span(accepts.low[entry], accepts.high[entry])}{extent}: "
            "all of them clip to one constant"
        )
        yield Hit("error", quantized.name, message, "calibrate again: this range is not for these values", channels)
    elif np.all(used <= 0.25) and not _is_inherited(model, quantized):
        bits = np.log2(quantized.levels)
        wasted = int(min(bits, -np.log2(max(np.max(used), 1 / quantized.levels))))
        message = (
            f"whatever the inputs, the values lie in {_proved(*reaching.extremes())}, but the range is "
            f"{span(*quantized.limits)}: {wasted} of its {bits:.0f} bits are never used"
        )
        yield Hit("note", quantized.name, message, "tighten the range to the proved one", harm=wasted)


def _is_inherited(model: Subject, quantized: Quantized) -> bool:
    """Whether the range is shared with an input or a concatenation, so that it cannot be tightened here."""
    layer = model.graph.origin(quantized.tensor)
    if any(reader.kind == "concat" for reader in model.graph.consumers(quantized.tensor)):
        return True
    inputs = [model.fitted[tensor] for tensor in (layer.inputs if layer else ()) if tensor in model.fitted]
    return any(other.limits == quantized.limits for other in inputs)
