"""The rule for codes that are written with one set of parameters and read with another."""

from collections.abc import Iterator

import numpy as np

from qinspect.model import judge
from qinspect.model.intervals import Interval
from qinspect.model.walks import MOVES, rereadings, walk_back
from qinspect.rules.facts.quantized import Quantized
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import span
from qinspect_kernels.number_types import Array

_ROUNDING = 2.0**-9
"""The share of a range by which an end may move when one copy of the parameters was stored as float16."""
_ADVICE = "quantize and dequantize with the same parameters, unless a multiplication was folded in on purpose"


@rule("dequantize-mismatch", unless=BROKEN)
def dequantize_mismatch(model: Subject) -> Iterator[Hit]:
    """A tensor is quantized with one scale or zero point, and dequantized with another.

    Every value comes out scaled or shifted, and a runtime that fuses or removes the pair may use either set. In a
    FakeQuantize, the two are the input range and the output range. This is a warning, and an error once the reference
    shows the harm. Rescaling on purpose is not reported: codes used as plain numbers, a binarized tensor, and a
    FakeQuantize that holds weights, the inputs' preprocessing or a factor for each channel.

    Example: a script widens a QuantizeLinear's scale by 1.5 and forgets the DequantizeLinear, so values shrink by a
    third.

    Remedy: give both the same parameters.

    Source: ONNX's QuantizeLinear and DequantizeLinear, and the FakeQuantize-1 specification.
    """
    for pair in rereadings(model.graph):
        written, read = map(model.fitted.get, pair)
        if written and read and written.is_valid and read.is_valid and not any(map(_counts_codes, (written, read))):
            yield from _differing_pair(written, read)
    for quantized in model.activations:
        if quantized.rescales and not _rescales_on_purpose(model, quantized):
            accepted = quantized.input_range
            given = quantized.output_range
            if (shift := float(_shift(accepted, given))) > _ROUNDING:
                message = (
                    f"it is quantized over {span(*accepted.extremes())}, but dequantized to {span(*given.extremes())}"
                )
                yield Hit("warning", quantized.name, message, _ADVICE, harm=shift)


def _counts_codes(quantized: Quantized) -> bool:
    """Whether its step is 1, so that it only casts between codes and numbers."""
    return bool(np.all(quantized.step == 1))


def _rescales_on_purpose(model: Subject, quantized: Quantized) -> bool:
    if quantized.levels <= 2 or quantized.shape or _counts_codes(quantized):
        return True
    *_, source = walk_back(model.graph, model.graph.unrounded(quantized.tensor) or quantized.tensor, MOVES)
    return source in model.graph.inputs


def _shift(written: Interval, read: Interval) -> Array:
    """How far the ends of a range move, as a share of its width."""
    return np.asarray(np.maximum(np.abs(read.low - written.low), np.abs(read.high - written.high)) / written.width)


def _differing_pair(written: Quantized, read: Quantized) -> Iterator[Hit]:
    if written.shape and read.shape and written.shape != read.shape:
        message = "it is quantized with scales along one axis, but dequantized with scales along another"
        yield Hit("warning", written.name, message, _ADVICE, harm=1, explains=(written.name, read.name))
        return
    shift = _shift(written.output_range, read.output_range)
    if not (faulty := shift > _ROUNDING).any():
        return
    entry, channels, extent = (written if written.shape else read).locate(faulty)
    before, after = (side.describe(entry if side.shape else ()) for side in (written, read))
    message = f"it is quantized with {before}, but dequantized with {after}{extent}"
    yield Hit("warning", written.name, message, _ADVICE, channels, shift.max(), explains=(written.name, read.name))


@dequantize_mismatch.confirmed_by
def _outputs_are_far(hit: Hit, evidence: Evidence) -> str | None:
    """A rescaling that was meant leaves the dequantized values close to the reference's."""
    if judge.worst_grade(evidence.measurements.outputs) != "far":
        return None
    read = evidence.graph.quantized[(hit.explains or (hit.tensor,))[-1]]
    accumulated = evidence.of(read).accumulated
    if accumulated is not None and judge.SQNR_DB.grade(accumulated.sqnr_db) == "close":
        return None
    return "the outputs are far from the float model's"
