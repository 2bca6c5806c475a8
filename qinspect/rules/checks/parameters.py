"""Rules for parameters that make no range: NaN, empty, inverted or negative."""

from collections.abc import Iterator

import numpy as np

from qinspect.model.codebooks import is_codebook
from qinspect.model.intervals import UNBOUNDED
from qinspect.model.quantizers import is_seen_by_backends
from qinspect.rules.facts.quantized import Quantized
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence, Subject
from qinspect.wording import number, span
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import Array

_NOTHING = 1e-30
_FIND_THE_NAN = "look for NaN or Inf in the float weights and the calibration data, then quantize again"


def _precedence(quantized: Quantized) -> float:
    """The harm by which a hit is ordered. A bias comes last, as its scale is derived from others."""
    return float(quantized.tensor.role != "bias")


def _non_finite(quantized: Quantized) -> Array:
    return np.asarray(~np.isfinite(np.array(quantized.grid.parameters, np.float64)).all(axis=0))


@rule("non-finite-range")
def non_finite_range(model: Subject) -> Iterator[Hit]:
    """A scale, zero point, bound or block scale is NaN or infinite, or a float8 or codebook weight is.

    Runtimes load such a model without complaint. The tensor becomes NaN or one constant, and the next quantizer often
    turns that back into finite numbers, so the outputs look plausible and are wrong.

    Example: one calibration sample holds a NaN, so an activation's minimum, maximum and scale are all NaN.

    Remedy: find the NaN or Inf in the float weights or the calibration data, and quantize again.

    Source: OpenVINO's FakeQuantize range validation, which is compiled out of its CPU plugin.
    """
    for quantized in model.invalid:
        if (faulty := _non_finite(quantized)).any():
            entry, channels, extent = quantized.locate(faulty)
            message = f"{quantized.describe(entry)}{extent}: the values that it quantizes become NaN or one constant"
            yield Hit("error", quantized.name, message, _FIND_THE_NAN, channels, _precedence(quantized))
    for bad in model.bad_block_scales:
        message = f"{bad.description}: every output that uses those weights becomes NaN"
        yield Hit("error", bad.tensor, message, _FIND_THE_NAN, bad.rows, bad.blocks)
    for quantized in model.fitted.values():
        tensor = quantized.tensor
        has_codebook = quantized.affine is not None and is_codebook(quantized.affine.dtype)
        is_float = quantized.affine is not None and quantized.affine.dtype.mantissa_bits is not None
        if (is_float or has_codebook) and tensor.load and (faulty := ~np.isfinite(tensor.load())).any():
            _, channels, _ = quantized.locate(quantized.reduce(np.logical_or, faulty))
            first = np.argwhere(faulty)[0].tolist()
            message = f"{np.count_nonzero(faulty):,} of {faulty.size:,} weights are NaN or Inf, the first at {first}"
            advice = _FIND_THE_NAN if has_codebook else "clamp the weights to the type's range before the cast"
            yield Hit("error", tensor.name, message, advice, channels)


@rule("degenerate-range")
def degenerate_range(model: Subject) -> Iterator[Hit]:
    """A scale is 0, or a FakeQuantize with other than two levels has equal input bounds.

    The range is empty, so every value becomes one constant, or NaN where the runtime divides by its width. That is an
    error if it destroys live values. On a dead channel it is a warning: the model works, but not in every runtime.

    Example: a quantizer that saw no data in calibration has scale 0, and turns its whole tensor into zeros.

    Remedy: calibrate again with data that reaches the tensor, and give dead channels a small positive scale.

    Source: the FakeQuantize-1 specification, and OpenVINO's CPU plugin, which gives NaN for equal input bounds.
    """
    for quantized in model.invalid:
        grid = quantized.grid
        if isinstance(grid, AffineGrid):
            empty = grid.scale == 0
            divides = np.zeros_like(quantized.invalid)
        else:
            empty = (grid.input_low == grid.input_high) & (grid.levels != 2) & ~_non_finite(quantized)
            dead = (grid.input_low == 0) & (grid.output_low == 0) & (grid.output_high == 0)
            divides = empty & ~dead & (not quantized.tensor.is_constant)  # constants are folded by exact kernels
        if not empty.any():
            continue
        destroys = empty & _carries_values(model, quantized, empty)
        if divides.any():
            faulty = divides | destroys
            effect = "the runtime divides by the range's width of 0, which gives NaN"
        elif destroys.any():
            faulty = destroys
            effect = "the range is empty, so live values all become one constant"
        else:
            entry, channels, extent = quantized.locate(empty)
            message = f"{quantized.describe(entry)}{extent}: the range is empty, as on a dead channel"
            advice = "give empty ranges a small positive width: some kernels refuse them, or give NaN"
            yield Hit("warning", quantized.name, message, advice, channels, _precedence(quantized), explains=())
            continue
        entry, channels, extent = quantized.locate(faulty)
        advice = "quantize again with a minimum scale; for an activation, calibrate on data that reaches it"
        message = f"{quantized.describe(entry)}{extent}: {effect}"
        yield Hit("error", quantized.name, message, advice, channels, _precedence(quantized))


def _carries_values(model: Subject, quantized: Quantized, empty: Array) -> Array:
    """Which entries hold values that an empty range would destroy.

    Calibration may rightly find some channels of an activation dead, but hardly all, unless that can be proved.
    """
    if quantized.tensor.is_constant:
        return quantized.live
    reaching = model.bounds.reaching.get(quantized.tensor, UNBOUNDED)
    return np.asarray(empty.all() and reaching.hull().magnitude > _NOTHING)


@degenerate_range.confirmed_by
def _channel_is_alive(hit: Hit, evidence: Evidence) -> str | None:
    tensor = evidence.graph.quantized[hit.tensor]
    measured = evidence.of(tensor)
    seen = measured.channels
    if tensor.is_constant or tensor.grid is None or seen is None or seen.axis != tensor.grid.channel_axis:
        return None
    alive = next((channel for channel in hit.channels if seen.minimum[channel] < seen.maximum[channel]), None)
    if alive is None:
        return None
    return (
        f"but on your inputs channel {alive} is alive, with values in {span(seen.minimum[alive], seen.maximum[alive])}"
    )


@rule("inverted-range")
def inverted_range(model: Subject) -> Iterator[Hit]:
    """A FakeQuantize's input low is above its input high.

    The specification allows it, and means the mapping to run backwards. OpenVINO's CPU plugin returns one constant
    instead, so the result depends on the runtime.

    Example: input range [1, -1] and output range [-1, 1] should negate the values, but gives -1 for all of them.

    Remedy: swap the input bounds and swap the output bounds, which keeps the meaning.

    Source: the FakeQuantize-1 specification, against OpenVINO's CPU plugin.
    """
    for quantized in model.invalid:
        grid = quantized.grid
        if isinstance(grid, AffineGrid):
            continue
        if (faulty := (grid.input_low > grid.input_high) & ~_non_finite(quantized)).any():
            entry, channels, extent = quantized.locate(faulty)
            message = f"{quantized.describe(entry)}{extent}: low is above high, for which CPU kernels give a constant"
            yield Hit(
                "warning", quantized.name, message, "swap both pairs of bounds, which keeps the meaning", channels
            )


@rule("negative-scale")
def negative_scale(model: Subject) -> Iterator[Hit]:
    """An activation's scale is negative, or a weight's on a target that wants positive ones.

    Larger codes then stand for smaller values. An optimizer that moves the quantizer across a max-pool or a ReLU
    changes the results. Negative scales on low-bit or blocked weights are deliberate, and never reported.

    Example: with scale -0.02, a max-pool that runs on the codes picks the smallest value.

    Remedy: make the scale positive and mirror the codes and the zero point.

    Source: the operand checks of XNNPACK and NNAPI.
    """
    for quantized in model.fitted.values():
        grid = quantized.affine
        is_activation = quantized.tensor.role == "activation"
        if grid is None or not is_seen_by_backends(quantized.tensor.quantizer):
            continue
        if is_activation:
            effect = "larger codes mean smaller values, so a max or ReLU that runs on codes gives wrong results"
        elif model.target.positive_weight_scales and grid.dtype.bits >= 8 and grid.block is None:
            effect = f"the integer kernels of {model.target.name} want positive scales"
        else:
            continue
        if np.count_nonzero(grid.scale < 0) and (faulty := (grid.scale < 0) & ~quantized.invalid).any():
            entry, channels, extent = quantized.locate(faulty)
            message = f"scale {number(grid.scale[entry])} is negative{extent}: {effect}"
            advice = "make the scale positive, and fold the sign into the codes"
            yield Hit("warning", quantized.name, message, advice, channels, _precedence(quantized))
