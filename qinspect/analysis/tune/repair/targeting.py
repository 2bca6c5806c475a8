"""The remedies for what a target refuses, or leaves in float or on the CPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from qinspect.analysis.tune.calibration import covering
from qinspect.analysis.tune.repair.fault import Cannot
from qinspect.analysis.tune.repair.plan import Plan, Step, make_step
from qinspect.analysis.tune.repair.refit import described, extremes, type_and_symmetry
from qinspect.model.edits import Edit, PairedEdit
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Affine, Misfit
from qinspect.model.repair import Change
from qinspect.model.walks import CASTS_AND_CLAMPS, first_quantized, walk_forward
from qinspect.rules.facts.placement import Breach, breaches
from qinspect.wording import listed
from qinspect_kernels.number_types import integer_type

_MOST_BITS = 8


@dataclass(frozen=True)
class _LastStep(Step):
    """A step that is applied after all others, since it must hold whatever ranges they choose."""

    readers: tuple[str, ...] = ()
    """The layers that get a Q/DQ pair, as in `PairedEdit`. With none, the step's constants stay in float."""


@dataclass(frozen=True)
class _TargetedPlan(Plan):
    """A plan that may have last steps."""

    def _split(self) -> tuple[Plan, list[_LastStep]]:
        last = [step for step in self.steps if isinstance(step, _LastStep)]
        others = tuple(step for step in self.steps if not isinstance(step, _LastStep))
        return replace(_as(Plan, self), steps=others), last

    @property
    def changes(self) -> tuple[Change, ...]:
        plan, last = self._split()
        return (*plan.changes, *(step.change for step in last))

    def write(self, path: Path) -> None:
        plan, last = self._split()
        for step in last:
            edits = (_finished(plan, self.editor.graph.quantized[name], step) for name in step.change.tensors)
            plan += [Step(step.change, tuple(edits))]
        plan.write(path)


def _as(kind: type[Plan], plan: Plan) -> Plan:
    return kind(**{field.name: getattr(plan, field.name) for field in fields(Plan)})


def _finished(plan: Plan, tensor: Tensor, step: _LastStep) -> Edit:
    planned = plan.edits.get(tensor.name)
    if not step.readers:
        return replace(planned, quantizer=None) if planned else plan.editor.edit(tensor, None)
    assert isinstance(tensor.quantizer, Affine)
    return PairedEdit(**vars(planned or Edit(tensor.name, tensor.quantizer)), readers=step.readers)


def meet_target(plan: Plan, *, constants: bool) -> Plan:
    """The plan with the weights changed to meet the target's limits, or else the activations and the biases."""
    found = [breach for breach in breaches(plan.editor.graph, plan.target) if breach.remedy and breach.tensor]
    steps: dict[str, Step] = {}
    refusals: dict[str, str] = {}
    for breach in found:
        tensor = breach.tensor
        if tensor is None or breach.remedy in ("float", "pair") or tensor.is_constant != constants:
            continue
        if tensor.name not in plan.latest or breach.remedy == "per tensor":
            try:
                steps[tensor.name] = _requantized(plan, tensor, breach)
            except (Cannot, Misfit) as reason:
                refusals[tensor.name] = str(reason)
    plan = plan.refusing(refusals).with_writable([*steps.values()])
    return plan if constants else _with_last(plan, [*_in_float(found)])


def _with_last(plan: Plan, steps: Sequence[_LastStep]) -> Plan:
    return _as(_TargetedPlan, plan).with_writable(steps) if steps else plan


def _rule(breach: Breach) -> str:
    return "target-fallback" if breach.place else "target-refuses"


def _requantized(plan: Plan, tensor: Tensor, breach: Breach) -> Step:
    """The step that covers the same real values with parameters that the target takes."""
    grid = tensor.grid
    if grid is None or not isinstance(tensor.quantizer, Affine) or not tensor.quantizer.only_rounds:
        raise Cannot(f"it must be quantized again from the float model: {breach.advice}")
    dtype, symmetric = type_and_symmetry(plan, tensor)
    axis = None if breach.remedy == "per tensor" else grid.channel_axis
    if breach.remedy == "symmetric":
        if dtype.bits > _MOST_BITS:
            raise Cannot(f"going from {dtype.bits} bits to {_MOST_BITS} needs a new calibration: {breach.advice}")
        dtype = integer_type(dtype.bits, signed=True)
        symmetric = True
    elif breach.remedy == "other sign":
        dtype = integer_type(dtype.bits, signed=dtype.qmin == 0)
        symmetric = dtype.qmin < 0
    if tensor.is_constant:
        low, high = extremes(plan.editor.best_values(tensor), axis)
    elif grid.invalid.any():
        raise Cannot("its range is invalid; give --inputs to calibrate it again")
    else:
        low, high = (end.ravel() if axis is not None else end for end in grid.output_range)
    edit = plan.editor.edit(tensor, covering(low, high, dtype, symmetric=symmetric, axis=axis))
    return make_step("mend", [edit], described(tensor, edit), _rule(breach))


def _in_float(found: Sequence[Breach]) -> Iterator[_LastStep]:
    """One step for all the constants that must not be quantized, if there are any."""
    chosen = [breach for breach in found if breach.remedy == "float" and breach.tensor and breach.tensor.is_constant]
    if chosen:
        names = tuple(dict.fromkeys(breach.tensor.name for breach in chosen if breach.tensor))
        yield _LastStep(Change("mend", names, "stored in float", _rule(chosen[0])), ())


def pair_skip_inputs(plan: Plan, *, is_scored: bool) -> Plan:
    """The plan with a Q/DQ pair on each float input that needs one, and that other layers already read quantized.

    A scored repair gets none. It would have to win back their error, by leaving whole convolutions in float.
    """
    graph = plan.editor.graph
    readers = defaultdict(list)
    refusals = {}
    for breach in breaches(graph, plan.target):
        if breach.remedy != "pair" or breach.tensor is None or breach.layer is None:
            continue
        name = breach.tensor.name
        results = [layer.outputs[0] for layer in graph.consumers(breach.tensor) if layer.kind == "quantize"]
        if not results or not isinstance(results[0].quantizer, Affine):
            refusals[name] = f"the file has no range for it, so calibrate again: {breach.advice}"
        elif plan.editor.clamp(results[0]) is not None:
            refusals[name] = "its range may stand for a clip; only a --reference can show that it is none"
        elif is_scored:
            refusals[name] = "a Q/DQ pair costs a little accuracy; to add it anyway, run fix without --inputs"
        else:
            readers[results[0].name].append(breach.layer)
    steps = []
    for name, layers in readers.items():
        what = f"quantized for {listed([layer.name for layer in layers])} too"
        keys = tuple(layer.outputs[0].key for layer in layers)
        steps.append(_LastStep(Change("mend", (name,), what, "target-fallback"), (), readers=keys))
    return _with_last(plan.refusing(refusals), steps)


def tied_tensors(plan: Plan, start: Tensor) -> list[Tensor]:
    """The quantized tensors that must share this one's parameters, since no layer between them requantizes."""
    graph = plan.editor.graph
    tied = [start]
    for tensor in tied:
        for layer in filter(None, [graph.origin(tensor), *graph.consumers(tensor)]):
            if layer.passes_codes or (layer.fusable and layer.kind in plan.target.shared_parameters):
                walks = (walk_forward(graph, result, CASTS_AND_CLAMPS, past_branches=True) for result in layer.outputs)
                sides = dict.fromkeys((*layer.inputs, *map(first_quantized, walks)))
                tied += [side for side in sides if side and side.grid and side not in tied]
    return tied
