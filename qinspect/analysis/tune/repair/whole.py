"""A whole repair: mend the parameters, search on the inputs, and write the copy if it is an improvement."""

from __future__ import annotations

from pathlib import Path

from msgspec import structs

from qinspect import formats
from qinspect.analysis.study.clamps import unproved_clips
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.repair.mend import mend
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.backends.records import TARGETS
from qinspect.model.findings import Finding
from qinspect.model.quantizers import Limits
from qinspect.model.repair import RemainingFinding, Repair
from qinspect.rules.registry import BROKEN

_SPOIL_A_RANGE = (*BROKEN, "axis-mismatch", "requantize-multiplier", "fixed-output-params", "shared-params-required")


def repair_study(study: Study, options: RepairOptions, output: Path) -> Repair:
    options.progress("mending parameters", 0, None)
    editor = Editor(study, {} if study.inputs is None else _clips_to_keep(study, options.target))
    plan = mend(Plan(editor, TARGETS[options.target], options.budget, options.scratch), {}, constants=True)
    if study.inputs is None:
        plan = mend(plan, {}, constants=False)
        repair = Repair(notes=("Without --inputs, only parameters are mended, and nothing is scored.",))
    else:
        from qinspect.analysis.tune.repair.on_inputs import repair_on_inputs  # it loads Numba

        plan, repair = repair_on_inputs(plan, study.inputs, options)
    remaining = [finding for finding in plan.built.verdict(options.target).findings if finding.severity != "note"]
    repair = structs.replace(repair, left=tuple(RemainingFinding(each, _why_left(each, plan)) for each in remaining))
    if reason := _why_not_to_write(plan, repair):
        return structs.replace(repair, notes=(*repair.notes, f"Nothing was written: {reason}."))
    plan.write(output)
    advice = formats.advice(study.graph, plan.edits.values())
    return structs.replace(repair, output=str(output), changes=plan.changes, budget_used=len(plan.spent), advice=advice)


def _clips_to_keep(study: Study, target: str) -> dict[str, Limits]:
    findings = study.verdict(target).findings
    faulty = {name for finding in findings if finding.rule in _SPOIL_A_RANGE for name in finding.tensors}
    explained = {*study.pairs, *(tensor for name, tensor in study.graph.quantized.items() if name in faulty)}
    return unproved_clips(study.graph, explained)


def _why_not_to_write(plan: Plan, repair: Repair) -> str | None:
    if repair.before and repair.after and repair.after.loss > repair.before.loss:
        return "the repaired model scores worse on the held-out samples"
    if not plan.steps and any(left.finding.severity == "error" for left in repair.left):
        return "none of its errors can be repaired"
    if not plan.steps and not repair.acceptable:
        return "no change that qinspect can write brings it closer"
    return None


def _why_left(finding: Finding, plan: Plan) -> str:
    known = (plan.refusals[name] for name in finding.tensors if name in plan.refusals)
    return next(known, f"it takes more than a change of parameters: {finding.help}")
