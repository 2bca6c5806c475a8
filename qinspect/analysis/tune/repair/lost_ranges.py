"""The remedy for a range that is NaN, infinite or empty."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qinspect.analysis.tune.repair.fault import Cannot, Fault
from qinspect.analysis.tune.repair.plan import Step
from qinspect.analysis.tune.repair.refit import extremes, fitted
from qinspect.model.edits import Edit
from qinspect.model.encoded import may_stay_float
from qinspect.model.quantizers import Affine
from qinspect.rules.facts.sources import SURE_MASK
from qinspect_kernels.formulas import reals_of
from qinspect_kernels.grids import AffineGrid, RangeGrid
from qinspect_kernels.number_types import Array


def _scale_from_bias(fault: Fault) -> Array | None:
    """The tensor's scale, worked out from its layer's bias, whose scale is input scale x weight scale."""
    position = int(fault.tensor.is_constant)
    for layer in fault.products(position):
        bias, other = layer.input(2), layer.input(1 - position)
        if bias and other and isinstance(bias.quantizer, Affine) and isinstance(other.quantizer, Affine):
            scale = bias.quantizer.scale.astype(np.float32).ravel() / other.quantizer.scale.astype(np.float32).ravel()
            if position and scale.size == fault.grid.size:
                return scale.reshape(fault.grid.shape)
            if not position and np.allclose(scale, scale[0], rtol=1e-3, atol=0):
                return np.asarray(scale[0])
    return None


def _recovered(fault: Fault, bad: Array) -> Step | None:
    """Restore the lost parameters from a second copy in the file: a bias's scale, or the other pair of bounds."""
    tensor, grid = fault.tensor, fault.grid
    candidates: dict[str, tuple[Array, ...]] = {}
    if isinstance(grid, AffineGrid):
        if (scale := _scale_from_bias(fault)) is not None:
            candidates["scale recovered from the bias's"] = scale, grid.zero_point
    else:
        inputs, outputs = (grid.input_low, grid.input_high), (grid.output_low, grid.output_high)
        others_agree = all(np.array_equal(a[~bad], b[~bad]) for a, b in zip(inputs, outputs, strict=True))
        if others_agree and not (bad.all() and tensor.rescales):
            candidates = {
                "bounds copied from the output range": outputs * 2,
                "bounds copied from the input range": inputs * 2,
            }
    for what, parameters in candidates.items():
        quantizer = fault.with_entries(bad, *parameters)
        mended = quantizer.grid(tensor.shape)
        if not mended.invalid.any():
            reals = reals_of(tensor.codes(), mended) if tensor.is_constant and tensor.holds_codes else None
            return fault.step(Edit(tensor.name, quantizer, reals), what)
    return None


def _from_float_weights(fault: Fault, bad: Array) -> Step | None:
    tensor, editor, axis = fault.tensor, fault.plan.editor, fault.grid.channel_axis
    if (known := editor.unrounded(tensor)) is None:
        return None
    edit = fitted(fault.plan, tensor, *extremes(known, axis), axis=axis)
    if edit.quantizer is not None and not tensor.rescales:  # the sound channels keep their parameters
        edit = replace(edit, quantizer=fault.with_entries(bad, *edit.quantizer.grid(tensor.shape).parameters))
    return fault.step(edit, "range taken from the float weights")


def _from_inputs(fault: Fault) -> Step | None:
    observed, axis = fault.seen and fault.seen.observed, fault.grid.channel_axis
    if fault.seen is None or not observed or not observed.minimum < observed.maximum or fault.tensor.rescales:
        return None
    if observed.inf or max(-observed.minimum, observed.maximum) > SURE_MASK:
        return fault.left_in_float("it carries a mask constant, which no range can hold")
    seen = observed if axis is None or fault.seen.channels is None else fault.seen.channels
    return fault.step(fitted(fault.plan, fault.tensor, seen.minimum, seen.maximum, axis=axis))


def invalid_range(fault: Fault) -> Step:
    """Replace an invalid range. Measured values are tried first, then a second copy in the file, then float."""
    tensor, bad = fault.tensor, fault.grid.invalid
    is_dead = fault.finding.severity == "warning" and not may_stay_float(fault.plan.editor.graph, tensor.name)
    if tensor.role == "bias" and fault.products(2):
        known = is_dead or fault.plan.editor.original(tensor) is not None
        return fault.stale_bias() if known else _bias_under_product_scale(fault)
    if fault.grid.block is not None:
        raise Cannot("its blocks need quantizing again from the float weights")
    measured = _from_float_weights(fault, bad) if tensor.is_constant else _from_inputs(fault)
    if found := measured or _recovered(fault, bad):
        return found
    if is_dead:
        return _dead_channels(fault, bad)
    if tensor.is_constant:
        raise Cannot("the weights' true size is lost; give the float model with --reference")
    if tensor.rescales:
        raise Cannot("it rescales its values, and by how much is lost")
    options = "--inputs and --trust-inputs" if tensor.name in fault.plan.pinned else "--inputs"
    return fault.left_in_float(f"its range is lost; give {options} to measure it")


def _dead_channels(fault: Fault, bad: Array) -> Step:
    """Give dead channels a valid range under which they hold the same constant."""
    grid = fault.grid
    if isinstance(grid, RangeGrid):
        quantizer = fault.with_entries(bad, grid.input_low, grid.input_low + 1, grid.output_low, grid.output_high)
        return fault.step(Edit(fault.tensor.name, quantizer), "dead channels given an input range")
    quantizer = fault.with_entries(bad, grid.scale[~bad].min() if not bad.all() else 1, grid.zero_point)
    reals = fault.tensor.reals() if fault.tensor.is_constant else None
    return fault.step(Edit(fault.tensor.name, quantizer, reals), "dead channels given a scale")


def _bias_under_product_scale(fault: Fault) -> Step:
    """Integer kernels ignore a bias's own scale, so its codes are right under input scale x weight scale."""
    layer = fault.products(2)[0]
    x, weights = (tensor and fault.plan.quantizer(tensor) for tensor in layer.inputs[:2])
    if not (isinstance(x, Affine) and isinstance(weights, Affine) and isinstance(fault.tensor.quantizer, Affine)):
        raise Cannot("its true size is lost; give the float model with --reference")
    scale = np.asarray(x.scale.astype(np.float32).ravel() * weights.scale.astype(np.float32).ravel())
    quantizer = Affine(fault.tensor.quantizer.dtype, scale, np.zeros(scale.shape, np.int32), axis=-1)
    grid = quantizer.grid(fault.tensor.shape)
    if grid.invalid.any():
        raise Cannot("the scale of its layer's input or weights must be repaired first")
    return fault.step(
        Edit(fault.tensor.name, quantizer, reals_of(fault.tensor.codes(), grid)),
        "scale set to input scale x weight scale",
    )
