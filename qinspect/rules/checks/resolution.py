"""Rules for steps that are too coarse for the values that matter, though the tensor's SQNR looks good."""

from collections.abc import Iterator
from math import log10

import numpy as np

from qinspect.model.intervals import Interval
from qinspect.rules.facts.quantized import fit
from qinspect.rules.facts.saturating import Saturating, saturating_reader
from qinspect.rules.facts.sources import input_dependent
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import counted, number, span
from qinspect_kernels.sketch import Sketch

_MOST_USEFUL_SHARE = 1 / 4  # two bits or more are wasted
_HARMLESS_DB = 35.0  # a sigmoid's result keeps over 40 dB when all 8 bits of its input are useful
_FEWEST_LEVELS = 16
_EIGHT_BITS = 256
_COARSE_PROBABILITY = 2.0**-10  # within two bits of the 8-bit scale


@rule("range-wasted", needs_inputs=True, unless=BROKEN, unless_after=(*BROKEN, "calibration-mismatch"))
def range_wasted(evidence: Evidence) -> Iterator[Hit]:
    """Three quarters or more of a range lie where the sigmoid, tanh or clip that reads it is flat.

    Calibration made room for values that the function cannot tell apart, so few levels are left for those that it can.
    It is reported if the rounding costs the function's result an SQNR under 35 dB on your inputs.

    Example: a detector's background logits reach -140. One step is then 0.59, which moves a score by up to 0.15.

    Remedy: cut the range to what the function needs, such as [-8, 8] for a sigmoid, or leave the tensor in float.

    Source: the function's slope at the values that your inputs give.
    """
    for name, measurement in evidence.measurements.tensors.items():
        tensor = evidence.graph.quantized[name]
        function = None if tensor.is_constant else saturating_reader(evidence.graph, tensor)
        quantized = fit(tensor) if function else None
        if function is None or quantized is None or measurement.sketch is None:
            continue
        if not (quantized.is_valid and quantized.is_even) or quantized.rescales:
            continue
        useful = quantized.input_range & Interval(*function.span)
        if not np.all((useful.width > 0) & (useful.width <= _MOST_USEFUL_SHARE * quantized.input_range.width)):
            continue
        step = float(quantized.step.min())
        if (sqnr_db := _sqnr_after_db(function, measurement.sketch, step)) < _HARMLESS_DB:
            message = (
                f"the range is {span(*quantized.limits)}, but {function.op} is flat outside {span(*function.span)}: "
                f"that leaves {counted(int(np.max(useful.width) / step) + 1, 'level')}, a step of {number(step)} "
                f"apart, and its result an SQNR of about {sqnr_db:.0f} dB"
            )
            advice = "cut the range to what the function needs, or leave the tensor in float"
            yield Hit("warning", name, message, advice, harm=-sqnr_db)


def _sqnr_after_db(function: Saturating, sketch: Sketch, step: float) -> float:
    """The variance of the function's result over the noise that an even rounding error of its input adds to it."""
    x = sketch.values.astype(np.float64)
    low, high = function.span
    jumps = np.where((low < x) & (x < high), function.curve(x + step / 2) - function.curve(x - step / 2), 0)
    noise = sketch.weights @ jumps**2 / 12
    if not noise > 0:
        return np.inf
    result = function.curve(x)
    signal = sketch.weights @ (result - np.average(result, weights=sketch.weights)) ** 2
    return 10 * log10(max(signal / noise, 1))


@rule("values-swamped", unless=(*BROKEN, "collapsed-range"))
def values_swamped(model: Subject) -> Iterator[Hit]:
    """Small values are added to large fixed ones, and the sum's quantizer leaves them fewer than 16 levels.

    The fixed operand is the same for every input, so the small one holds all the information. SQNR and cosine look
    excellent, because they mostly measure the fixed part.

    Example: a detector adds offsets in 0..1 to anchors in 0..80. One step is 0.31, so each box has 4 possible edges.

    Remedy: leave the sum and the layers that decode it in float, or give them 16 bits.

    Source: YOLO-style detection heads that are quantized along with their box decoding.
    """
    sums = [layer for layer in model.graph.layers if layer.kind in ("add", "sub")] if model.activations else []
    varying = input_dependent(model.graph) if sums else set()
    for layer in sums:
        operands = [tensor for tensor in layer.inputs if tensor in varying]
        result = model.result_of(layer) if len(operands) == 1 else None
        if result is None or not result.is_even or result.rescales or result.levels < _EIGHT_BITS - 1:
            continue
        small = operands[0]
        values = model.bounds.of(small).hull()
        step = float(result.step.min())
        if small is not None and 0 < values.width < (_FEWEST_LEVELS - 1) * step:
            levels = values.width / step
            message = (
                f"{layer.op} joins fixed values with {small.name}, which spans only {number(values.width)}; the range "
                f"{span(*result.limits)} has a step of {number(step)}, which leaves that "
                f"{counted(int(levels) + 1, 'level')}"
            )
            advice = "leave the sum and the layers that decode it in float, or give them 16 bits"
            yield Hit("warning", result.name, message, advice, harm=-levels, related=(small.name,))


@rule("softmax-scale-coarse", unless=(*BROKEN, "fixed-output-params"))
def softmax_scale_coarse(model: Subject) -> Iterator[Hit]:
    """A softmax's result has more than 8 bits, but a step of 1/1,024 or more.

    Probabilities end at 1, so the wider type gains next to nothing, and those under half a step become 0. Over a long
    row, most of them are that small.

    Example: a tool gives every softmax the 8-bit scale of 1/256, even in uint16. Then 257 of 65,536 codes occur.

    Remedy: set the scale to 1/65,536 for uint16, or to 1/32,768 for symmetric int16.

    Source: the softmax's range of [0, 1], against its quantizer's.
    """
    for layer in model.graph.layers:
        result = model.result_of(layer) if layer.kind == "softmax" else None
        if result is None or not result.is_even or result.rescales or result.levels <= 16 * _EIGHT_BITS:
            continue
        if (step := float(result.step.min())) >= _COARSE_PROBABILITY:
            message = (
                f"its step is {number(step)}, so probabilities use only {int(1 / step) + 1:,} of its "
                f"{result.levels:,} levels, and those under {number(step / 2)} become 0"
            )
            yield Hit("warning", result.name, message, "set the range of the probabilities to [0, 1]", harm=step)
