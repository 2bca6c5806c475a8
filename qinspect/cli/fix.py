from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from qinspect.cli.options import Model, StudyOptions, option, with_shared_options
from qinspect.cli.terminal import FAILED, emit, progress_bar, style, tell


@with_shared_options
def fix(
    model: Model,
    study: StudyOptions,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write the repaired copy.")],
    budget: Annotated[int | None, option("N", "Widen or remove at most N activation quantizers.", min=0)] = None,
    min_cosine: Annotated[
        float | None, option("COSINE", "Search until the outputs are this close; 0.995 by default.", min=0, max=1)
    ] = None,
    advice: Annotated[Path | None, option("FILE", "Also write the changes as JSON for onnxruntime or NNCF.")] = None,
) -> None:
    """Write a repaired copy of a model.

    Without --inputs it mends only invalid parameters. It never writes a model that scores worse, and exits with 1 if
    errors are left.
    """
    import json

    from qinspect.analysis.jobs.fix import fix as run_fix
    from qinspect.files import refuse_overwriting, staged
    from qinspect.report.writers.repair import repair_text

    others: list[Path | str] = [model, output, *filter(None, [study.reference, study.inputs])]
    refuse_overwriting(filter(None, [advice]), others)
    request = study.request(model, study.settings(model, min_cosine=min_cosine))
    with progress_bar() as draw:
        result = run_fix(request, output, budget, lambda update: draw(update.stage, update.done, update.total))
    emit(repair_text(result, style()))
    if advice is not None and result.output is None:
        tell(f"{advice} was not written, since no model was")
    elif advice is not None:
        with staged(advice, others) as draft:
            draft.write_text(json.dumps(result.advice, indent=2) + "\n", encoding="utf-8")
    if not result.passed:
        raise Exit(FAILED)
