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
from qinspect.errors import FileError
from qinspect.model import judge
from qinspect.model.findings import Finding
from qinspect.model.repair import RemainingFinding, Repair
from qinspect.model.request import Thresholds
from qinspect.model.walks import entry_quantizers


def repair_study(study: Study, options: RepairOptions, output: Path) -> Repair:
    """The repair, whose changed model is written to `output`. If it changes nothing, the caller copies the files."""
    plan = empty_plan(study, options)
    if study.inputs is None:
        plan = mend(plan, {}, "invalid on the target", constants=True)
        plan = mend(plan, {}, "invalid on the target", constants=False)
        repair = Repair(notes=("Without --inputs, only invalid parameters are mended, and nothing is scored.",))
    else:
        from qinspect.analysis.tune.repair.on_inputs import repair_on_inputs  # it loads Numba

        plan, repair = repair_on_inputs(plan, study.inputs, options)
    remaining = [finding for finding in plan.built.verdict(options.target).findings if finding.severity != "note"]
    repair = structs.replace(repair, left=tuple(RemainingFinding(each, _why_left(each, plan)) for each in remaining))
    if reason := _why_not_to_write(plan, repair, options):
        return structs.replace(repair, notes=(*repair.notes, f"Nothing was written: {reason}."))
    if plan.steps:
        plan.write(output)
    return structs.replace(
        repair,
        output=str(output),
        changes=plan.changes,
        interface_changes=interface_changes(study.graph, plan.built.graph),
        budget_used=len(plan.spent),
        advice={} if plan.is_rebuilt else formats.advice(study.graph, plan.edits.values()),
    )


def empty_plan(study: Study, options: RepairOptions) -> Plan:
    """The plan that every repair starts from. Raises FileError for a limit that could not be looked at."""
    _check_limits(study, options)
    options.progress("mending parameters", 0, None)
    pinned = frozenset() if options.trust_inputs else frozenset(tensor.name for tensor in entry_quantizers(study.graph))
    return Plan(careful_editor(study, options.target), TARGETS[options.target], options.budget, options.scratch, pinned)


def _check_limits(study: Study, options: RepairOptions) -> None:
    """Refuse a limit that could not be looked at."""
    if study.inputs is None and options.thresholds != Thresholds():
        limited = "min-cosine, max-kl and min-agreement, as flags or in the settings file,"
        raise FileError(study.graph.path, f"{limited} need --inputs; give those, or drop the limit")
    limits = options.limits
    if limits.max_latency is None and limits.max_size is None and not limits.rebuild:
        return
    from qinspect.analysis.tune.repair.costs import TIMED_TARGETS, is_timed
    from qinspect.analysis.tune.repair.rebuilding import why_no_rebuild
    from qinspect.analysis.tune.repair.retuning import can_retune

    if study.inputs is None or study.reference is None:
        raise FileError(study.graph.path, "--max-latency, --max-size and --rebuild need --reference and --inputs")
    if limits.max_latency is not None and not is_timed(study, options.target):
        targets = " or ".join(TIMED_TARGETS)
        raise FileError(
            study.graph.path, f"--max-latency needs a reference in the model's format, and the target {targets}"
        )
    if limits.rebuild and not can_retune(study) and (why := why_no_rebuild(study, options.target)):
        raise FileError(study.graph.path, f"it cannot be rebuilt: {why}")


def _why_not_to_write(plan: Plan, repair: Repair, options: RepairOptions) -> str | None:
    """A close model that is only slow is still copied, unless the user set a goal for its outputs."""
    is_close = repair.after is not None and judge.worst_grade(repair.after.outputs) == "close"
    is_only_costly = is_close and options.thresholds == Thresholds()
    if not plan.steps and any(left.finding.severity == "error" for left in repair.left):
        return "none of its errors could be repaired"
    if not plan.steps and not repair.acceptable and not is_only_costly:
        return "no change that qinspect may write was shown to bring it closer to the goal"
    return None


def _why_left(finding: Finding, plan: Plan) -> str:
    known = (plan.refusals[name] for name in finding.tensors if name in plan.refusals)
    why = (
        "it takes more than a change of parameters" if finding.needs_new_export else "no change was kept that mends it"
    )
    return next(known, f"{why}: {finding.help}")
