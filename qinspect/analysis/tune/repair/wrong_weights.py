"""The remedy for a weight or bias that the reference shows to be wrong: quantize it again from there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qinspect import rules
from qinspect.analysis.measure.weights import measure_floats, measure_weights
from qinspect.analysis.tune.repair.keeping import careful_editor
from qinspect.analysis.tune.repair.plan import Plan, Step, make_step
from qinspect.analysis.tune.repair.refit import described, extremes, fitted
from qinspect.model.graph import Tensor
from qinspect.model.measurements import Measurements, OutputResult
from qinspect.model.quantizers import Fixed
from qinspect.model.request import Thresholds
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array

_RULES = ("weight-mismatch", "dead-weight")
_LEAST_FILL = 0.45
"""Weights that were kept to 7 bits fill half of their range."""


def restore_weights(plan: Plan, outputs: tuple[OutputResult, ...]) -> Plan:
    """The plan with each constant that the rules blame for these outputs requantized from the reference."""
    study, target = plan.editor.study, plan.target.name
    measured = Measurements(
        tensors=dict(measure_weights(study, None)), float_tensors=measure_floats(study), outputs=outputs
    )
    findings = rules.review(study.graph, target, study.verdict(target), measured, Thresholds())
    blamed = {
        name: finding.rule
        for finding in findings
        if finding.rule in _RULES and finding.severity != "note"
        for name in finding.tensors
        if name in study.graph.quantized
    }
    if not blamed:
        return plan
    plan = replace(plan, editor=careful_editor(study, target, blamed))
    steps = (_restored(plan, study.graph.quantized[name], rule) for name, rule in blamed.items())
    return plan.with_writable([step for step in steps if step])


def _restored(plan: Plan, tensor: Tensor, rule: str) -> Step | None:
    """The old parameters stay if they suit the true values, since then only the codes were wrong."""
    values, quantizer, grid = plan.editor.original(tensor), tensor.quantizer, tensor.grid
    if values is None or not np.isfinite(values).all() or grid is None or not isinstance(quantizer, Fixed):
        return None
    if grid.block is not None or tensor.role == "bias" or _suits(grid, values):
        edit = plan.editor.edit(tensor, quantizer)
        return make_step("mend", [edit], "requantized from the reference", rule)
    edit = fitted(plan, tensor, *extremes(values, grid.channel_axis), axis=grid.channel_axis)
    return make_step("mend", [edit], f"requantized from the reference, as {described(tensor, edit)}", rule)


def _suits(grid: Grid, values: Array) -> bool:
    """Whether each channel's range holds its values, give or take a step, and is not much wider."""
    low, high = (end.ravel() for end in grid.output_range)
    least, most = extremes(values, grid.channel_axis)
    step = np.abs(grid.step).ravel()
    holds = (low - step <= least) & (most <= high + step)
    fills = np.maximum(-least, most) >= _LEAST_FILL * np.maximum(-low, high)
    return bool(np.all(holds & fills))
