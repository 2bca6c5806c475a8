"""The remedy for each rule whose fault lies in the parameters. A remedy that cannot work says why."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from qinspect.analysis.study.matching import output_axis
from qinspect.analysis.tune.repair.fault import Cannot, Fault
from qinspect.analysis.tune.repair.lost_ranges import invalid_range
from qinspect.analysis.tune.repair.plan import Plan, Step, make_step
from qinspect.analysis.tune.repair.refit import described, extremes, fitted
from qinspect.analysis.tune.repair.targeting import meet_target, pair_skip_inputs, tied_tensors
from qinspect.model.edits import Edit
from qinspect.model.findings import Finding
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Affine, Misfit
from qinspect.model.walks import rereadings
from qinspect_kernels.formulas import reals_of
from qinspect_kernels.grids import AffineGrid, RangeGrid
from qinspect_kernels.number_types import Array


def _saturated_bias(fault: Fault) -> Step:
    if fault.plan.editor.original(fault.tensor) is None:
        raise Cannot("the true biases were cut off; give the float model with --reference")
    return fault.stale_bias("requantized, with weight scales large enough for it")


def _inverted_range(fault: Fault) -> Step:
    grid = fault.grid
    assert isinstance(grid, RangeGrid)
    swapped = grid.input_high, grid.input_low, grid.output_high, grid.output_low
    return fault.step(
        Edit(fault.tensor.name, fault.with_entries(grid.input_low > grid.input_high, *swapped)),
        "both pairs of bounds swapped",
    )


def _same_range(fault: Fault, stretch: float = 1.0) -> Step:
    """Cover the same real values, times `stretch`, with the parameters that the target wants."""
    tensor, axis = fault.tensor, fault.grid.channel_axis
    if tensor.quantizer is None or tensor.quantizer.granularity == "block":
        raise Cannot("its blocks need quantizing again from the float weights")
    if tensor.is_constant:
        low, high = extremes(fault.plan.editor.best_values(tensor), axis)
    else:
        low, high = (end.ravel() if axis is not None else end for end in fault.grid.output_range)
    return fault.step(fitted(fault.plan, tensor, low * stretch, high * stretch, axis=axis))


def _negative_scale(fault: Fault) -> Step:
    grid = fault.grid
    if fault.tensor.is_constant or not isinstance(grid, AffineGrid):
        return _same_range(fault)
    mirrored = 0 if grid.is_symmetric else grid.dtype.qmin + grid.dtype.qmax - grid.zero_point.astype(np.int64)
    quantizer = fault.with_entries(grid.scale < 0, -grid.scale, mirrored)
    return fault.step(Edit(fault.tensor.name, quantizer), "sign folded into the codes")


def _axis_mismatch(fault: Fault) -> Step:
    tensor, old = fault.tensor, fault.tensor.quantizer
    assert isinstance(old, Affine)
    fitting = {}
    for axis in range(len(tensor.shape or ())):
        try:
            fitting[axis] = replace(old, axis=axis).grid(tensor.shape)
        except Misfit:
            continue
    chosen = next(iter(fitting)) if len(fitting) == 1 else output_axis(fault.plan.editor.graph, tensor)
    if chosen is None or chosen not in fitting:
        raise Cannot(f"its parameters fit {'more than one axis' if fitting else 'no axis'}; quantize it again")
    reals = reals_of(tensor.load(), fitting[chosen]) if tensor.load and tensor.holds_codes else None
    return fault.step(Edit(tensor.name, replace(old, axis=chosen), reals), f"axis set to {chosen}")


def _range_crushed(fault: Fault) -> Step:
    """Leave the joint range in float. The finding names the input that suffers, but the range after it is the cause."""
    graph = fault.plan.editor.graph
    for layer in graph.consumers(fault.tensor):
        joints = [
            layer.outputs[0],
            *(after.outputs[0] for after in graph.consumers(layer.outputs[0]) if after.kind == "quantize"),
        ]
        joint = next((tensor for tensor in joints if tensor.quantizer is not None), None)
        if layer.kind in ("concat", "quantize") and joint is not None:
            return replace(fault, tensor=joint).left_in_float(
                "the inputs need one scale; normalise them, or split the output"
            )
    raise Cannot("normalise the inputs, or split the output")


def _fixed_output(fault: Fault) -> Step:
    layer = fault.plan.editor.graph.origin(fault.tensor)
    old = fault.tensor.quantizer
    assert layer is not None and isinstance(old, Affine)
    widens = any(x.quantizer.levels < old.levels for x in layer.inputs[:1] if x and x.quantizer)
    prescribed = fault.plan.target.fixed_output(layer.kind, old.type_name, widens)
    assert prescribed is not None
    return fault.step(Edit(fault.tensor.name, fault.with_entries(np.array(True), *prescribed)))


def _shared_parameters(fault: Fault) -> Step:
    """Every tensor that codes pass between gets one range that holds them all."""
    tied = tied_tensors(fault.plan, fault.tensor)
    ranges = [tensor.grid.output_range for tensor in tied if tensor.grid]
    widest = fitted(
        fault.plan, fault.tensor, min(low.min() for low, _ in ranges), max(high.max() for _, high in ranges)
    )
    edits = [fault.plan.editor.edit(tensor, widest.quantizer) for tensor in tied]
    return make_step("mend", edits, f"all {described(fault.tensor, widest)}", fault.finding.rule)


def _multiplier(fault: Fault) -> Step:
    """The output's range is too narrow for its layer, so it takes the observed one, or else the one that is proved."""
    observed = fault.seen and fault.seen.observed
    limits = (observed.minimum, observed.maximum) if observed else fault.proved
    if limits is None:
        raise Cannot("give --inputs to recalibrate the output")
    return fault.step(fitted(fault.plan, fault.tensor, *limits))


def _dequantize_mismatch(fault: Fault) -> Step:
    """Both steps take the wider of the two ranges, which clips nothing new. The search narrows it if that matters."""
    editor, tensor, grid = fault.plan.editor, fault.tensor, fault.grid
    if editor.reference is None:
        raise Cannot("only the float model can show that the rescaling is not meant; give it with --reference")
    what = "quantized and dequantized alike"
    if isinstance(grid, RangeGrid):
        wider = max(grid.input_range, grid.output_range, key=_width)
        return fault.step(editor.edit(tensor, fault.with_entries(np.array(True), *wider, *wider)), what)
    sides = [tensor, *(read for written, read in rereadings(editor.graph) if written is tensor)]
    quantizer = max(sides, key=lambda side: _width(side.grid.output_range) if side.grid else 0).quantizer
    assert isinstance(quantizer, Affine)
    edit = editor.edit(tensor, quantizer)
    return fault.step(edit, f"{what}, as {described(tensor, edit)}")


def _width(limits: tuple[Array, Array]) -> float:
    return float(np.mean(limits[1] - limits[0]))


REMEDIES: dict[str, Callable[[Fault], Step]] = {
    "axis-mismatch": _axis_mismatch,
    "non-finite-range": invalid_range,
    "degenerate-range": invalid_range,
    "inverted-range": _inverted_range,
    "negative-scale": _negative_scale,
    "sentinel-range": lambda fault: fault.left_in_float(
        "its layers run on codes; export the model with a mask constant such as -100"
    ),
    "zero-point-illegal": _same_range,
    "u8s8-saturation": lambda fault: _same_range(fault, stretch=2.0),
    "bias-scale-mismatch": Fault.stale_bias,
    "bias-saturated": _saturated_bias,
    "range-crushed": _range_crushed,
    "fixed-output-params": _fixed_output,
    "shared-params-required": _shared_parameters,
    "requantize-multiplier": _multiplier,
    "dequantize-mismatch": _dequantize_mismatch,
}


_TRADE_OFFS = ("u8s8-saturation", "dequantize-mismatch")
"""The rules whose parameters are valid, so that a remedy must be shown to do no harm."""
_BEFORE_RUNNING = ("axis-mismatch", "dequantize-mismatch")

Scope = Literal["invalid anywhere", "invalid on the target", "all"]
"""Which faults to mend. The second adds what only the target refuses, and the third the trade-offs."""


def _is_in_scope(plan: Plan, finding: Finding, name: str, scope: Scope) -> bool:
    is_only_coarse = finding.rule == "range-crushed" and finding.severity != "error"
    if scope == "all" or finding.rule in _TRADE_OFFS or is_only_coarse:
        return scope == "all"
    own = plan.editor.study.verdict(plan.editor.graph.target).findings
    return scope == "invalid on the target" or any(each.rule == finding.rule and name in each.tensors for each in own)


@np.errstate(all="ignore")
def mend(plan: Plan, seen: Mapping[str, Measurement], scope: Scope, *, constants: bool) -> Plan:
    """The plan with the faults of the constants mended, or else those of the activations."""
    verdict = plan.editor.study.verdict(plan.target.name)
    quantized = plan.editor.graph.quantized
    trial = plan
    refusals = {}
    faults = [
        (finding, quantized[name]) for finding in verdict.findings for name in finding.tensors if name in quantized
    ]
    for finding, tensor in sorted(faults, key=lambda fault: fault[1].role == "bias"):
        if finding.severity == "note" or finding.rule not in REMEDIES or tensor.name in trial.latest:
            continue
        is_constant = tensor.role == "weight" or finding.rule in _BEFORE_RUNNING  # a bias follows its layer's input
        if is_constant != constants:
            continue
        if not _is_in_scope(plan, finding, tensor.name, scope):
            refusals[tensor.name] = "the remedy may do harm, so it needs a score; give --inputs and --reference"
            continue
        measured = None if tensor.name in plan.pinned else seen.get(tensor.name)
        try:
            trial += [REMEDIES[finding.rule](Fault(trial, tensor, finding, measured, verdict.proved.get(tensor.name)))]
        except (Cannot, Misfit) as reason:
            refusals[tensor.name] = str(reason)
    mended = plan.refusing(refusals).with_writable(trial.steps[len(plan.steps) :])
    if scope != "invalid anywhere":
        mended = meet_target(mended, constants=constants)
    return mended if constants else pair_skip_inputs(mended, is_scored=scope != "invalid on the target")
