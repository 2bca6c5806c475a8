"""A whole repair: mend the parameters, search on the inputs, and write the copy if it is an improvement."""

from __future__ import annotations

from pathlib import Path

from msgspec import structs

from qinspect import formats
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.repair.interface import interface_changes
from qinspect.analysis.tune.repair.keeping import careful_editor
from qinspect.analysis.tune.repair.mend import mend
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.backends.records import TARGETS
from qinspect.model.findings import Finding
from qinspect.model.repair import RemainingFinding, Repair
from qinspect.model.walks import entry_quantizers


def repair_study(study: Study, options: RepairOptions, output: Path) -> Repair:
    """The repair, whose changed model is written to `output`. If it changes nothing, the caller copies the files."""
    options.progress("mending parameters", 0, None)
    pinned = frozenset() if options.trust_inputs else frozenset(tensor.name for tensor in entry_quantizers(study.graph))
    plan = Plan(careful_editor(study, options.target), TARGETS[options.target], options.budget, options.scratch, pinned)
    if study.inputs is None:
        plan = mend(plan, {}, "invalid on the target", constants=True)
        plan = mend(plan, {}, "invalid on the target", constants=False)
        repair = Repair(notes=("Without --inputs, only invalid parameters are mended, and nothing is scored.",))
    else:
        from qinspect.analysis.tune.repair.on_inputs import repair_on_inputs  # it loads Numba

        plan, repair = repair_on_inputs(plan, study.inputs, options)
    remaining = [finding for finding in plan.built.verdict(options.target).findings if finding.severity != "note"]
    repair = structs.replace(repair, left=tuple(RemainingFinding(each, _why_left(each, plan)) for each in remaining))
    if reason := _why_not_to_write(plan, repair):
        return structs.replace(repair, notes=(*repair.notes, f"Nothing was written: {reason}."))
    if plan.steps:
        plan.write(output)
    return structs.replace(
        repair,
        output=str(output),
        changes=plan.changes,
        interface_changes=interface_changes(study.graph, plan.built.graph),
        budget_used=len(plan.spent),
        advice=formats.advice(study.graph, plan.edits.values()),
    )


def _why_not_to_write(plan: Plan, repair: Repair) -> str | None:
    if not plan.steps and any(left.finding.severity == "error" for left in repair.left):
        return "none of its errors could be repaired"
    if not plan.steps and not repair.acceptable:
        return "no change that qinspect may write was shown to bring it closer"
    return None


def _why_left(finding: Finding, plan: Plan) -> str:
    known = (plan.refusals[name] for name in finding.tensors if name in plan.refusals)
    return next(known, f"it takes more than a change of parameters: {finding.help}")
