"""The child process's side of `fix`."""

from qinspect.analysis.jobs.asking import open_in_child, score_in_child
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.messages import Progress, Repaired
from qinspect.analysis.jobs.repair_spec import RepairSpec
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.whole import repair_study
from qinspect.model.encoded import default_target


def repair(link: Link, spec: RepairSpec) -> None:
    def progress(stage: str, done: int = 0, total: int | None = None) -> None:
        link.tell(Progress(stage, done, total))

    study = open_in_child(link, spec)
    options = RepairOptions(
        target=spec.target or default_target(study.graph),
        score=score_in_child(link, spec),
        thresholds=spec.thresholds,
        trust_inputs=spec.trust_inputs,
        budget=spec.budget,
        limits=spec.limits,
        scratch=spec.scratch,
        progress=progress,
    )
    if not spec.explores:
        return link.tell(Repaired(repair_study(study, options, spec.output)))
    from qinspect.analysis.tune.repair.exploring import explore  # it loads Numba

    for found in explore(study, options, spec.output):
        link.tell(Repaired(found))
