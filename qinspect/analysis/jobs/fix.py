"""Repairs a copy of a model.

In the child process, `task` runs the steps. `mend` needs only the file. With inputs, `scored` has `improve` search on
some of them and `verify` judge on the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from qinspect.analysis.jobs.child import Child
from qinspect.analysis.jobs.job import Update, answers, for_child, open_inputs, read_quantized, resolve
from qinspect.analysis.tune.editing import check_copy_name, model_files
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
    name, request, output = str(request.model), resolve(request), Path(output)
    graph = read_quantized(request.model)
    inputs = open_inputs(graph, request)
    protected = [*model_files(graph), *(inputs.files if inputs else ()), *filter(None, [request.reference])]
    refuse_overwriting([output], protected)
    check_copy_name(graph, output)
    task = "qinspect.analysis.jobs.repairing:repair_model"
    with (
        scratch_folder() as scratch,
        staged(output, protected) as draft,
        Child(task, for_child(request), budget, scratch, draft) as child,
    ):
        try:
            for message in child.messages(answers(inputs, request), request.timeout_s):
                if isinstance(message, Repair):
                    repair = message
                elif isinstance(message, list):
                    protected += message  # the reference's other files, which only the child has read
                elif on_update is not None:
                    on_update(Update(*message))
        except RunError as error:
            raise FileError(name, f"nothing was written: {error}") from error
    return structs.replace(repair, model=name, output=repair.output and str(output))
