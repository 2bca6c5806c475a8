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
        float | None, option("COSINE", "Search until the outputs are this close.", min=0, max=1)
    ] = None,
    max_kl: Annotated[float | None, option("NATS", "Search until class scores diverge no more.", min=0)] = None,
    min_agreement: Annotated[
        float | None, option("SHARE", "Search until this share of top answers are the reference's.", min=0, max=1)
    ] = None,
    trust_inputs: Annotated[
        bool, Option("--trust-inputs", help="The inputs are like the real ones, so the model's input range may move.")
    ] = False,
    advice: Annotated[Path | None, option("FILE", "Also write the changes as JSON for onnxruntime or NNCF.")] = None,
) -> None:
    """Write a repaired copy of a model.

    Without --inputs it mends only invalid parameters. Any other change must be shown to be no worse. It exits with 1
    if errors are left.
    """
    from qinspect.analysis.jobs.fix import fix as run_fix
    from qinspect.gate.config import settings_candidates
    from qinspect.report.writers.repair import repair_text

    settings = study.settings(model, min_cosine=min_cosine, max_kl=max_kl, min_agreement=min_agreement)
    with progress_bar() as draw:
        result = run_fix(
            study.request(model, settings),
            output,
            budget,
            lambda update: draw(update.stage, update.done, update.total),
            trust_inputs=trust_inputs,
            advice=advice,
            also_read=settings_candidates(model, study.config),
        )
    emit(repair_text(result, style()))
    if advice is not None and result.output is None:
        tell(f"{advice} was not written, since no model was")
    if not result.passed:
        raise Exit(FAILED)
