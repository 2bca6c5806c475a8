"""Rules for the sums and multipliers inside integer kernels."""

from collections.abc import Iterator
from math import prod

import numpy as np

from qinspect.model.graph import Layer, Tensor
from qinspect.rules.facts.filters import Filters
from qinspect.rules.facts.quantized import worst_channels
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import number, out_of, span
from qinspect_kernels.integer.weight_pairs import INT16_MAX, LARGEST_SAFE_PAIR, UINT8_MAX, pair_magnitudes

_FIRST_LOOK = 8  # outputs; nearly every layer that can saturate shows it in these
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
    """Two adjacent products of 8-bit inputs and int8 weights can exceed int16.

    On x86 CPUs without VNNI, kernels add each such pair in 16 bits and saturate. The model then loses accuracy on those
    machines alone. It is one note for a model, and an error with `--target x86-avx2`.

    Example: (255, 255) x (127, 127) gives 32,767 instead of 64,770.

    Remedy: keep the weights in [-64, 63] (`reduce_range` in onnxruntime, `overflow_fix` in NNCF), or use uint8 weights.

    Source: oneDNN's notes on int8 computations.
    """
    severity = model.target.pair_saturation
    if severity is None:
        return
    for product in model.products.values():
        filters = product.filters
        x = product.x.quantizer
        if filters and x and x.levels in (255, 256) and (found := _saturating_pair(filters)):
            channel, first, second = found
            message = (
                f"on x86 CPUs without VNNI, pairs of products saturate at {INT16_MAX:,}; the adjacent weights "
                f"{first} and {second} can give {UINT8_MAX * (first + second):,}"
            )
            advice = "for such CPUs, keep weights in [-64, 63] (reduce_range, overflow_fix), or use uint8 weights"
            yield Hit(severity, product.weights.name, message, advice, (channel,), abs(first + second))


def _saturating_pair(filters: Filters) -> tuple[int, int, int] | None:
    """An output channel, and two of its weights on neighbouring inputs that are too large together."""
    weights = filters.quantized
    if weights is None or filters.step is None or filters.inputs < 2 or not 128 < weights.levels <= 256:
        return None
    if weights.affine and weights.affine.dtype.qmin == 0:
        return None
    for rows in (slice(_FIRST_LOOK), slice(_FIRST_LOOK, None)):
        codes = filters.values[rows] if weights.affine else filters.values[rows] - weights.levels // 2
        sums = pair_magnitudes(codes)
        if sums.max(initial=0) > LARGEST_SAFE_PAIR:
            row, pair, tap = np.unravel_index(sums.argmax(), sums.shape)
            return int(row) + (rows.start or 0), int(codes[row, 2 * pair, tap]), int(codes[row, 2 * pair + 1, tap])
    return None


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
        result = model.result_of(product.layer)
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
        if layer.kind in target.fast_multipliers and (result := model.result_of(layer)) and result.levels <= 256:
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
