"""The remedy for each rule whose fault lies in the parameters. A remedy that cannot work says why."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from qinspect.analysis.study.matching import output_axis
from qinspect.analysis.tune.calibration import is_symmetric
from qinspect.analysis.tune.repair.case import Cannot, Case
from qinspect.analysis.tune.repair.lost_ranges import invalid_range
from qinspect.analysis.tune.repair.plan import Plan, Step, step
from qinspect.analysis.tune.repair.refit import described, extremes, fitted
from qinspect.model.edits import Edit
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Affine, Misfit, output_range, parameter_axis
from qinspect.rules import FileVerdict
from qinspect_kernels.formulas import reals_of
from qinspect_kernels.grids import AffineGrid, RangeGrid


def _saturated_bias(case: Case) -> Step:
    if case.plan.editor.original(case.tensor) is None:
        raise Cannot("the true biases were cut off; give the float model with --reference")
    return case.stale_bias("requantized, with weight scales large enough for it")


def _inverted_range(case: Case) -> Step:
    grid = case.grid
    assert isinstance(grid, RangeGrid)
    swapped = grid.input_high, grid.input_low, grid.output_high, grid.output_low
    return case.step(
        Edit(case.tensor.name, case.with_entries(grid.input_low > grid.input_high, *swapped)),
        "both pairs of bounds swapped",
    )


def _same_range(case: Case, stretch: float = 1.0) -> Step:
    """The same real values, under the parameters that the target wants."""
    tensor, axis = case.tensor, parameter_axis(case.grid)
    if tensor.quantizer is None or tensor.quantizer.granularity == "block":
        raise Cannot("its blocks need quantizing again from the float weights")
    if tensor.is_constant:
        low, high = extremes(case.plan.editor.best_values(tensor), axis)
    else:
        low, high = (end.ravel() if axis is not None else end for end in output_range(case.grid))
    return case.step(fitted(case.plan, tensor, low * stretch, high * stretch, axis=axis))


def _negative_scale(case: Case) -> Step:
    grid = case.grid
    if case.tensor.is_constant or not isinstance(grid, AffineGrid):
        return _same_range(case)
    mirrored = 0 if is_symmetric(grid) else grid.dtype.qmin + grid.dtype.qmax - grid.zero_point.astype(np.int64)
    quantizer = case.with_entries(grid.scale < 0, -grid.scale, mirrored)
    return case.step(Edit(case.tensor.name, quantizer), "sign folded into the codes")


def _axis_mismatch(case: Case) -> Step:
    tensor, old = case.tensor, case.tensor.quantizer
    assert isinstance(old, Affine)
    fitting = {}
    for axis in range(len(tensor.shape or ())):
        try:
            fitting[axis] = replace(old, axis=axis).grid(tensor.shape)
        except Misfit:
            continue
    chosen = next(iter(fitting)) if len(fitting) == 1 else output_axis(case.plan.editor.graph, tensor)
    if chosen is None or chosen not in fitting:
        raise Cannot(f"its parameters fit {'more than one axis' if fitting else 'no axis'}; quantize it again")
    reals = reals_of(tensor.load(), fitting[chosen]) if tensor.load and tensor.holds_codes else None
    return case.step(Edit(tensor.name, replace(old, axis=chosen), reals), f"axis set to {chosen}")


def _range_crushed(case: Case) -> Step:
    """The finding names the input that suffers, but it is the joint range after it that needs the bits."""
    graph = case.plan.editor.graph
    for layer in graph.consumers(case.tensor):
        joints = [
            layer.outputs[0],
            *(after.outputs[0] for after in graph.consumers(layer.outputs[0]) if after.kind == "quantize"),
        ]
        joint = next((tensor for tensor in joints if tensor.quantizer is not None), None)
        if layer.kind in ("concat", "quantize") and joint is not None:
            return replace(case, tensor=joint).left_in_float(
                "the inputs need one scale; normalise them, or split the output"
            )
    raise Cannot("normalise the inputs, or split the output")


def _fixed_output(case: Case) -> Step:
    layer, old = case.plan.editor.graph.origin(case.tensor), case.tensor.quantizer
    assert layer is not None and isinstance(old, Affine)
    scale, zero_point = case.plan.target.fixed_outputs[layer.kind, old.type_name]
    return case.step(Edit(case.tensor.name, case.with_entries(np.array(True), scale, zero_point)))


def _shared_parameters(case: Case) -> Step:
    """Every tensor that codes pass between gets one range that holds them all."""
    graph, kinds, tied = case.plan.editor.graph, case.plan.target.shared_parameters, [case.tensor]
    for tensor in tied:
        for layer in filter(None, [graph.producer(tensor), *graph.consumers(tensor)]):
            if layer.passes_codes or layer.kind in kinds:
                tied += [t for t in dict.fromkeys((*layer.inputs, *layer.outputs)) if t and t.grid and t not in tied]
    ranges = [output_range(tensor.grid) for tensor in tied if tensor.grid]
    widest = fitted(case.plan, case.tensor, min(low.min() for low, _ in ranges), max(high.max() for _, high in ranges))
    edits = [case.plan.editor.edit(tensor, widest.quantizer) for tensor in tied]
    return step("mend", edits, f"all {described(case.tensor, widest)}", case.finding.rule)


def _multiplier(case: Case) -> Step:
    """The output's range is too narrow for its layer, so it takes the observed one, or else the one that is proved."""
    observed = case.seen and case.seen.observed
    limits = (observed.minimum, observed.maximum) if observed else case.proved
    if limits is None:
        raise Cannot("give --inputs to recalibrate the output")
    return case.step(fitted(case.plan, case.tensor, *limits))


REMEDIES: dict[str, Callable[[Case], Step]] = {
    "axis-mismatch": _axis_mismatch,
    "non-finite-range": invalid_range,
    "degenerate-range": invalid_range,
    "inverted-range": _inverted_range,
    "negative-scale": _negative_scale,
    "sentinel-range": lambda case: case.left_in_float(
        "its layers run on codes; export the model with a mask constant such as -100"
    ),
    "zero-point-illegal": _same_range,
    "u8s8-saturation": lambda case: _same_range(case, stretch=2.0),
    "bias-scale-mismatch": Case.stale_bias,
    "bias-saturated": _saturated_bias,
    "range-crushed": _range_crushed,
    "fixed-output-params": _fixed_output,
    "shared-params-required": _shared_parameters,
    "requantize-multiplier": _multiplier,
}


@np.errstate(all="ignore")
def mend(
    plan: Plan,
    verdict: FileVerdict,
    seen: Mapping[str, Measurement],
    refusals: dict[str, str],
    *,
    constants: bool,
) -> Plan:
    """Mend the faults of the constants, or else of the activations. Why a tensor is left goes to `refusals`."""
    trial, quantized = plan, plan.editor.graph.quantized
    cases = [
        (finding, quantized[name]) for finding in verdict.findings for name in finding.tensors if name in quantized
    ]
    for finding, tensor in sorted(cases, key=lambda case: case[1].role == "bias"):
        if finding.severity == "note" or finding.rule not in REMEDIES or tensor.name in trial.latest:
            continue
        is_constant = tensor.role == "weight" or finding.rule == "axis-mismatch"  # a bias follows its layer's input
        if is_constant != constants:
            continue
        case = Case(trial, tensor, finding, seen.get(tensor.name), verdict.proved.get(tensor.name))
        try:
            trial += [REMEDIES[finding.rule](case)]
        except (Cannot, Misfit) as reason:
            refusals[tensor.name] = str(reason)
    return plan.writable(trial.steps[len(plan.steps) :], refusals)
