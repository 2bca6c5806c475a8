"""Rules for the sums and multipliers inside integer kernels."""

from collections.abc import Iterator
from math import prod

import numpy as np

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Layer, Tensor
from qinspect.rules.facts.pairs import byte_source, may_saturate, saturating_pair
from qinspect.rules.facts.quantized import worst_channels
from qinspect.rules.facts.saturation import explains, harmed_outputs
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import number, out_of, percent, span
from qinspect_kernels.integer.weight_pairs import INT16_MAX, UINT8_MAX

_PAIRS = f"on x86 CPUs without VNNI, pairs of products saturate at {INT16_MAX:,}"
_SEVEN_BITS = "for such CPUs, keep weights in [-64, 63] (reduce_range, overflow_fix), or use uint8 weights"
_SMALL_SHARE = (
    0.1  # of the largest activation; on fewer values, such as each row's variance, a slow kernel costs little
)
_CALIBRATE_OUTPUT = "calibrate the layer's output again: its range does not suit its inputs' scales"


@rule("accumulator-overflow", unless=(*BROKEN, "bias-saturated", "zero-point-illegal"))
def accumulator_overflow(model: Subject) -> Iterator[Hit]:
    """With the real weights, the worst-case sum plus the bias does not fit the accumulator.

    The sum wraps around, so the largest results turn into the most negative ones. It is a warning while only the worst
    possible input does it, and an error once your inputs do.

    Example: 70,000 products of 255 x 127 reach 2.27e9, and int32 ends at 2.15e9.

    Remedy: use fewer bits for the weights or the input, split the layer, or use a wider accumulator.

    Source: the int32 accumulators of ONNX's QLinearMatMul, LiteRT and oneDNN.
    """
    for product in model.products.values():
        if (sums := product.overflow) is None:
            continue
        bits = product.accumulator_bits
        limit = 2.0 ** (bits - 1)
        excess = np.atleast_1d(np.fmax(-sums.low - 1, sums.high) / limit)
        channels = worst_channels(np.where(excess >= 1, excess, np.nan))
        low = np.ravel(sums.low)[channels[0]]
        high = np.ravel(sums.high)[channels[0]]
        message = (
            f"a sum of {product.length.high:,} products{' and the bias' if product.bias else ''} can reach "
            f"{number(high if high >= limit else low)}{out_of(len(channels), excess.size)}, beyond int{bits}, "
            "where it wraps around"
        )
        advice = "use fewer bits for the weights or the input, split the layer, or use a wider accumulator"
        related = (*product.names, product.layer.outputs[0].name)
        shown = channels if product.filters else ()
        yield Hit("warning", product.weights.name, message, advice, shown, excess[channels[0]], related)


@accumulator_overflow.confirmed_by
def _overflow_seen(hit: Hit, evidence: Evidence) -> str | None:
    """How the replay shows an overflow, if it does. It is kept with the layer's output, or else with its weights."""
    holders = (evidence.measurements.tensors.get(name) for name in (hit.related[-1], hit.tensor))
    replay = next((holder.replay for holder in holders if holder and holder.replay), None)
    if replay is None or replay.spare_bits is None or replay.spare_bits >= 0:
        return None
    return f"on your inputs it does, with sums in {span(replay.accumulator_min or 0, replay.accumulator_max or 0)}"


@rule("u8s8-saturation", unless=("non-finite-range", "degenerate-range"))
def u8s8_saturation(model: Subject) -> Iterator[Hit]:
    """On x86 CPUs without VNNI, sums of two products of 8-bit inputs and int8 weights exceed int16 and saturate.

    The model then loses accuracy on those machines alone. With inputs, the cost at the outputs is measured, in the same
    way on every host. Harm is a warning, and an error with `--target x86-avx2` or if it ruins the outputs on this very
    CPU. Harmless saturation is not reported. Without inputs, only `--target x86-avx2` reports weights that allow it,
    since nearly every model has some.

    Example: (255, 255) x (127, 127) gives 32,767 instead of 64,770.

    Remedy: keep the weights in [-64, 63] (`reduce_range` in onnxruntime, `overflow_fix` in NNCF), or use uint8 weights.

    Source: oneDNN's notes on int8 computations, and onnxruntime and OpenVINO on such a CPU.
    """
    if model.target.pair_saturation is None:
        return
    severity: Severity = "error" if model.target.pair_saturation == "error" else "note"
    for product in model.products.values():
        filters = product.filters
        if byte_source(model.graph, product.x) is None:
            continue
        if filters and (found := saturating_pair(filters, across_taps=False)):
            channel, first, second = found
            message = f"{_PAIRS}; the adjacent weights {first} and {second} can give {UINT8_MAX * (first + second):,}"
            yield Hit(severity, product.weights.name, message, _SEVEN_BITS, (channel,), abs(first + second))
        elif (filters is None or filters.inputs % 2) and may_saturate(model.graph, product, across_taps=True):
            yield Hit("note", product.weights.name, f"{_PAIRS}; only inputs can show if these do", _SEVEN_BITS)


@u8s8_saturation.revised_by
def _saturation_measured(hits: list[Hit], evidence: Evidence) -> Iterator[Hit]:
    """The layers that were measured to do harm and, for a target that saturates, those that were not measured."""
    saturation = evidence.measurements.saturation
    for hit in hits:
        if hit.severity == "error" and (saturation is None or hit.tensor in saturation.unmeasured):
            yield hit
    worst = judge.worst_output(harmed_outputs(saturation)) if saturation else None
    if saturation is None or worst is None:
        return
    here = [output for output in evidence.measurements.outputs if explains(saturation, output.name)]
    is_certain = evidence.target.pair_saturation == "error" or judge.worst_grade(here) == "far"
    against = "the float model's" if evidence.measurements.outputs else "what other CPUs give"
    cost = f"{worst.name} {'is far' if judge.grade(worst) == 'far' else 'drifts'} from {against}"
    for layer in saturation.layers:
        message = f"{_PAIRS}, in {percent(layer.share)} of this layer's sums; there, {cost}: {judge.describe(worst)}"
        advice = _SEVEN_BITS if layer.channel is not None else "for such CPUs, leave this product in float"
        channels = () if layer.channel is None else (layer.channel,)
        yield Hit(
            "error" if is_certain else "warning",
            layer.weights,
            message,
            advice,
            channels,
            layer.error_share,
            (layer.output,),
        )


@rule("requantize-multiplier", unless=(*BROKEN, "collapsed-range"))
def requantize_multiplier(model: Subject) -> Iterator[Hit]:
    """Input scale x weight scale / output scale is outside the target's limits.

    LiteRT's default XNNPACK delegate refuses a model with a multiplier of 256 or more. Such a multiplier also means
    that one unit of the accumulator jumps across the whole output range. An addition or multiplication beyond
    XNNPACK's limits only falls back to a slower kernel, which is a warning unless its tensor is small.

    Example: input scale 2, weight scale 0.2 and output scale 0.001 give a multiplier of 400.

    Remedy: calibrate the output again; its range is far too narrow for the layer's inputs.

    Source: the operator checks of XNNPACK and of LiteRT's delegate for it.
    """
    yield from _refused_multipliers(model)
    yield from _slow_multipliers(model)


def _refused_multipliers(model: Subject) -> Iterator[Hit]:
    target = model.target
    if target.max_multiplier is None:
        return
    for product in model.products.values():
        result = model.kernel_result_of(product.layer)
        if result is None or result.step.ndim or product.unit is None:
            continue
        multiplier = np.atleast_1d(product.unit / result.step)
        if result.levels <= 256 and np.count_nonzero(faulty := multiplier >= target.max_multiplier):
            channels = worst_channels(np.where(faulty, multiplier, np.nan))
            worst = multiplier[channels[0]]
            message = (
                f"input scale x weight scale / output scale is {number(worst)}{out_of(len(channels), faulty.size)}, "
                f"and {target.name} refuses {number(target.max_multiplier)} or more"
            )
            shown = channels if faulty.size > 1 else ()
            yield Hit("error", result.name, message, _CALIBRATE_OUTPUT, shown, worst, product.names)


def _slow_multipliers(model: Subject) -> Iterator[Hit]:
    target = model.target
    largest = max((_fewest_values(quantized.tensor) for quantized in model.activations), default=0)
    for layer in model.graph.layers:
        result = model.kernel_result_of(layer) if layer.kind in target.fast_multipliers else None
        if result and result.levels <= 256:
            if _fewest_values(result.tensor) < _SMALL_SHARE * largest:
                continue
            low, high = target.fast_multipliers[layer.kind]
            for ratio in (scale / result.step.max() for scale in _input_scales(model, layer)):
                if not low <= ratio < high:
                    message = (
                        f"{layer.op} rescales its input by {number(ratio)}, outside {span(low, high)}, so "
                        f"{target.name} leaves it to a slow kernel"
                    )
                    related = tuple(tensor.name for tensor in layer.inputs if tensor)
                    yield Hit("warning", result.name, message, _CALIBRATE_OUTPUT, related=related)


def _fewest_values(tensor: Tensor) -> int:
    return prod(max(size.low, 1) for size in tensor.shape or ())


def _input_scales(model: Subject, layer: Layer) -> list[float]:
    scales = [float(model.fitted[tensor].step.max()) for tensor in layer.inputs if tensor in model.fitted]
    if len(scales) != 2:
        return []
    return [scales[0] * scales[1]] if layer.kind == "mul" else scales
