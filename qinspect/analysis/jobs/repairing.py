"""The child process's side of `fix`: read, repair, and write if that is an improvement."""

from __future__ import annotations

from pathlib import Path

from msgspec import structs

from qinspect import formats, rules
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.tune.editing import Editor, model_files
from qinspect.analysis.tune.repair.mend import mend
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.backends.records import TARGETS
from qinspect.model.findings import Finding
from qinspect.model.repair import RemainingFinding, Repair
from qinspect.model.request import Request


def repair_model(link: Link, request: Request, budget: int | None, scratch: Path, output: Path) -> None:
    graph = formats.read(Path(request.model))
    reference = None if request.reference is None else formats.read(Path(request.reference))
    link.tell(model_files(reference))
    target = request.target or graph.target
    verdict = rules.check_file(graph, target)
    refusals: dict[str, str] = {}
    link.tell(("mending parameters", 0, None))
    plan = mend(Plan(Editor(graph, reference), TARGETS[target], budget, scratch), verdict, {}, refusals, constants=True)
    if request.inputs is None:
        plan = mend(plan, verdict, {}, refusals, constants=False)
        repair = Repair(notes=("Without --inputs, only parameters are mended, and nothing is scored.",))
    else:
        from qinspect.analysis.tune.repair.on_inputs import repair_on_inputs  # it loads Numba

        plan, repair = repair_on_inputs(link, request, plan, verdict, refusals)
    remaining = rules.check_file(plan.built, target).findings
    left = tuple(
        RemainingFinding(finding, _why_left(finding, refusals)) for finding in remaining if finding.severity != "note"
    )
    repair = structs.replace(repair, left=left)
    if repair.before and repair.after and repair.after.loss > repair.before.loss:
        repair = _unwritten(repair, "the repaired model scores worse on the held-out samples")
    elif not plan.steps and any(finding.severity == "error" for finding in remaining):
        repair = _unwritten(repair, "none of its errors can be repaired")
    elif not plan.steps and not repair.acceptable:
        repair = _unwritten(repair, "no change that qinspect can write brings it closer")
    else:
        plan.write(output)
        advice = formats.advice(graph, plan.edits.values())
        repair = structs.replace(
            repair, output=str(output), changes=plan.changes, budget_used=len(plan.spent), advice=advice
        )
    link.tell(repair)


def _unwritten(repair: Repair, why: str) -> Repair:
    return structs.replace(repair, notes=(*repair.notes, f"Nothing was written: {why}."))


def _why_left(finding: Finding, refusals: dict[str, str]) -> str:
    known = (refusals[name] for name in finding.tensors if name in refusals)
    return next(known, f"it takes more than a change of parameters: {finding.help}")
