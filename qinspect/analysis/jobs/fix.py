"""The parent process's side of `fix`: it guards the user's files while a child repairs a copy."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from qinspect.analysis.jobs.asking import answering, score_name
from qinspect.analysis.jobs.child import Child
from qinspect.analysis.jobs.job import Update
from qinspect.analysis.jobs.messages import Progress, ReferenceRead, Repaired, RepairSpec
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.analysis.tune.editing import check_copy_name
from qinspect.errors import FileError, QinspectError, RunError
from qinspect.files import refuse_overwriting, scratch_folder, staged
from qinspect.model.repair import Repair
from qinspect.model.request import Request


def fix(
    request: Request, output: Path | str, budget: int | None = None, on_update: Callable[[Update], object] | None = None
) -> Repair:
    """Write a repaired copy, unless it would score worse. Raises QinspectError if the job cannot be done.

    `budget` caps how many activation quantizers are widened or removed. To cancel, raise from `on_update`.
    """
    if budget is not None and budget < 0:
        raise QinspectError(f"the budget cannot be negative, as {budget} is")
    name = str(request.model)
    request = resolve(request)
    output = Path(output)
    study = RequestedStudy(request)
    refuse_overwriting([output], [*study.files, *filter(None, [request.reference])])
    check_copy_name(study.graph, output)
    with scratch_folder() as scratch, staged(output, study.files) as draft:
        spec = RepairSpec(
            study=study.spec,
            has_inputs=study.inputs is not None,
            score=score_name(request),
            target=request.target,
            min_cosine=request.thresholds.min_cosine,
            budget=budget,
            scratch=scratch,
            output=draft,
        )
        try:
            repair, reference_files = _follow(spec, study, request, on_update)
        except RunError as error:
            raise FileError(name, f"nothing was written: {error}") from error
        refuse_overwriting([output.with_name(file.name) for file in draft.parent.iterdir()], reference_files)
    return structs.replace(repair, model=name, output=repair.output and str(output))


def _follow(
    spec: RepairSpec, study: RequestedStudy, request: Request, on_update: Callable[[Update], object] | None
) -> tuple[Repair, tuple[Path, ...]]:
    """Run the child to its end. Returns its result, and the files of the reference, which only it has read."""
    reference_files: tuple[Path, ...] = ()
    with Child(spec) as child:
        for message in child.messages(answering(study, request), request.timeout_s):
            if isinstance(message, Repaired):
                repair = message.repair
            elif isinstance(message, ReferenceRead):
                reference_files = message.files
            elif isinstance(message, Progress) and on_update is not None:
                on_update(Update(message.stage, message.done, message.total))
    return repair, reference_files
