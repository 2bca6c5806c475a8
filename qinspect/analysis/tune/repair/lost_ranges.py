"""The remedy for a range that is NaN, infinite or empty."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qinspect.analysis.tune.repair.case import Cannot, Case
from qinspect.analysis.tune.repair.plan import Step
from qinspect.analysis.tune.repair.refit import extremes, fitted
from qinspect.model.edits import Edit
from qinspect.model.quantizers import Affine, parameter_axis, rescales
from qinspect_kernels.formulas import invalid_entries, parameters_of, reals_of
from qinspect_kernels.grids import AffineGrid, RangeGrid
from qinspect_kernels.number_types import Array

_SENTINEL = 1e30


def _scale_from_bias(case: Case) -> Array | None:
    """A bias's scale is input scale x weight scale, so it still holds whichever of the two was lost."""
    position = int(case.tensor.is_constant)
    for layer in case.products(position):
        bias, other = layer.input(2), layer.input(1 - position)
        if bias and other and isinstance(bias.quantizer, Affine) and isinstance(other.quantizer, Affine):
            scale = bias.quantizer.scale.astype(np.float32).ravel() / other.quantizer.scale.astype(np.float32).ravel()
            if position and scale.size == parameters_of(case.grid)[0].size:
                return scale.reshape(parameters_of(case.grid)[0].shape)
            if not position and np.allclose(scale, scale[0], rtol=1e-3, atol=0):
                return np.asarray(scale[0])
    return None


def _recovered(case: Case, bad: Array) -> Step | None:
    """From where the file holds the lost parameters a second time."""
    tensor, grid = case.tensor, case.grid
    candidates: dict[str, tuple[Array, ...]] = {}
    if isinstance(grid, AffineGrid):
        if (scale := _scale_from_bias(case)) is not None:
            candidates["scale recovered from the bias's"] = scale, grid.zero_point
    else:
        inputs, outputs = (grid.input_low, grid.input_high), (grid.output_low, grid.output_high)
        others_agree = all(np.array_equal(a[~bad], b[~bad]) for a, b in zip(inputs, outputs, strict=True))
        if others_agree and not (bad.all() and rescales(tensor.quantizer)):
            candidates = {
                "bounds copied from the output range": outputs * 2,
                "bounds copied from the input range": inputs * 2,
            }
    for what, parameters in candidates.items():
        quantizer = case.with_entries(bad, *parameters)
        if not invalid_entries(mended := quantizer.grid(tensor.shape)).any():
            reals = reals_of(tensor.codes(), mended) if tensor.is_constant and tensor.holds_codes else None
            return case.step(Edit(tensor.name, quantizer, reals), what)
    return None


def _from_float_weights(case: Case, bad: Array) -> Step | None:
    tensor, editor, axis = case.tensor, case.plan.editor, parameter_axis(case.grid)
    if (known := editor.unrounded(tensor)) is None:
        return None
    edit = fitted(case.plan, tensor, *extremes(known, axis), axis=axis)
    if edit.quantizer is not None and not rescales(tensor.quantizer):  # the sound channels keep their parameters
        edit = replace(edit, quantizer=case.with_entries(bad, *parameters_of(edit.quantizer.grid(tensor.shape))))
    return case.step(edit, "range taken from the float weights")


def _from_inputs(case: Case) -> Step | None:
    observed, axis = case.seen and case.seen.observed, parameter_axis(case.grid)
    if case.seen is None or not observed or not observed.minimum < observed.maximum or rescales(case.tensor.quantizer):
        return None
    if observed.inf or max(-observed.minimum, observed.maximum) > _SENTINEL:
        return case.left_in_float("it carries a mask constant, which no range can hold")
    seen = observed if axis is None or case.seen.channels is None else case.seen.channels
    return case.step(fitted(case.plan, case.tensor, seen.minimum, seen.maximum, axis=axis))


def invalid_range(case: Case) -> Step:
    """From the best source that there is."""
    tensor, bad, is_dead = case.tensor, invalid_entries(case.grid), case.finding.severity == "warning"
    if tensor.role == "bias" and case.products(2):
        known = is_dead or case.plan.editor.original(tensor) is not None
        return case.stale_bias() if known else _bias_under_product_scale(case)
    if isinstance(case.grid, AffineGrid) and case.grid.block is not None:
        raise Cannot("its blocks need quantizing again from the float weights")
    measured = _from_float_weights(case, bad) if tensor.is_constant else _from_inputs(case)
    if found := measured or _recovered(case, bad):
        return found
    if is_dead:
        return _dead_channels(case, bad)
    if tensor.is_constant:
        raise Cannot("the weights' true size is lost; give the float model with --reference")
    if rescales(tensor.quantizer):
        raise Cannot("it rescales its values, and by how much is lost")
    return case.left_in_float("its range is lost; give --inputs to measure it")


def _dead_channels(case: Case, bad: Array) -> Step:
    """A valid range that gives the same constant."""
    grid = case.grid
    if isinstance(grid, RangeGrid):
        quantizer = case.with_entries(bad, grid.input_low, grid.input_low + 1, grid.output_low, grid.output_high)
        return case.step(Edit(case.tensor.name, quantizer), "dead channels given an input range")
    quantizer = case.with_entries(bad, grid.scale[~bad].min() if not bad.all() else 1, grid.zero_point)
    reals = case.tensor.reals() if case.tensor.is_constant else None
    return case.step(Edit(case.tensor.name, quantizer, reals), "dead channels given a scale")


def _bias_under_product_scale(case: Case) -> Step:
    """Integer kernels ignore a bias's own scale, so its codes are right under input scale x weight scale."""
    layer = case.products(2)[0]
    x, weights = (tensor and case.plan.quantizer(tensor) for tensor in layer.inputs[:2])
    if not (isinstance(x, Affine) and isinstance(weights, Affine) and isinstance(case.tensor.quantizer, Affine)):
        raise Cannot("its true size is lost; give the float model with --reference")
    scale = np.asarray(x.scale.astype(np.float32).ravel() * weights.scale.astype(np.float32).ravel())
    quantizer = Affine(case.tensor.quantizer.dtype, scale, np.zeros(scale.shape, np.int32), axis=-1)
    if invalid_entries(grid := quantizer.grid(case.tensor.shape)).any():
        raise Cannot("the scale of its layer's input or weights must be repaired first")
    return case.step(
        Edit(case.tensor.name, quantizer, reals_of(case.tensor.codes(), grid)),
        "scale set to input scale x weight scale",
    )
