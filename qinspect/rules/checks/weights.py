"""Rules for how well a layer's weights use their codes."""

from collections.abc import Iterator

import numpy as np

from qinspect.rules.facts.quantized import worst_channels
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import number, out_of

_FEWEST_LEVELS = 4


@rule("channel-starved", unless=(*BROKEN, "zero-point-illegal"))
def channel_starved(model: Subject) -> Iterator[Hit]:
    """One scale for a whole weight tensor leaves live channels fewer than 4 levels.

    The largest channel sets the scale, and channels with small weights are rounded to two or three values. Depthwise
    convolutions with folded batch normalization suffer most. Channels that are entirely zero are not reported.

    Example: one filter reaches 30 and another only 0.2, so with a step of 0.24 the second holds just -1, 0 and 1.

    Remedy: quantize the weights per channel, or equalize the channels' ranges first.

    Source: the case for per-axis weights in LiteRT's quantization specification.
    """
    for product in model.products.values():
        filters = product.filters
        if filters is None or filters.quantized is None or filters.step is None or filters.step.ndim:
            continue
        if filters.outputs < 2 or filters.length < _FEWEST_LEVELS or filters.quantized.levels < _FEWEST_LEVELS**2:
            continue
        low, high = np.rint(
            [filters.values.min(axis=(1, 2)) - filters.zero, filters.values.max(axis=(1, 2)) - filters.zero]
        )
        levels = np.maximum(high, 0) - np.minimum(low, 0) + 1
        starved = (levels > 1) & (levels < _FEWEST_LEVELS)
        if np.count_nonzero(starved) and levels.max() >= _FEWEST_LEVELS**2:
            channels = worst_channels(np.where(starved, -levels, np.nan))
            message = (
                f"its weights get only {levels[channels[0]]:.0f} levels{out_of(len(channels), filters.outputs)}, "
                f"because the largest channel sets one step of {number(filters.step.item())} for all"
            )
            advice = "quantize these weights per channel"
            yield Hit("warning", product.weights.name, message, advice, channels, len(channels) / filters.outputs)
