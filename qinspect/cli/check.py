from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from qinspect.cli.options import FindingOptions, JobOptions, Verbose, option, with_shared_options
from qinspect.cli.terminal import COULD_NOT, FAILED, PASSED, complain, emit, progress_bar, style, tell
from qinspect.errors import about

if TYPE_CHECKING:
    from qinspect.gate.config import CheckSettings


@with_shared_options
def check(
    models: Annotated[list[str], Argument(metavar="MODEL", help="Model files, folders of them, or sample:NAME.")],
    job: JobOptions,
    limits: FindingOptions,
    format: Annotated[
        Literal["text", "json", "sarif", "junit", "github"],
        Option(case_sensitive=False, help="How to print the results."),
    ] = "text",
    verbose: Verbose = False,
    baseline: Annotated[
        str | None, option("FILE", "Pass the findings in this file, and fail on worse figures.")
    ] = None,
    write_baseline: Annotated[Path | None, option("FILE", "Accept the models as they are, into this file.")] = None,
    tolerance_db: Annotated[float | None, option("DB", "How far an SQNR may fall below the baseline's [1].")] = None,
    tolerance_share: Annotated[float | None, option("SHARE", "How much a share or cosine may worsen [0.01].")] = None,
) -> None:
    """Check models for faults, and fail if any has one.

    It needs only the model files. With --inputs or --reference it also measures them.
    """
    from msgspec import structs

    from qinspect.gate import check as gate

    def settings_of(model: Path | str) -> "CheckSettings":
        settings = job.settings(
            model, **vars(limits), baseline=baseline, tolerance_db=tolerance_db, tolerance_share=tolerance_share
        )
        return structs.replace(settings, baseline=None) if write_baseline else settings

    with progress_bar() as progress:
        checked = gate.check(models, job.request_without_settings, settings_of, progress, parallel=True)
    if write_baseline and checked.unfinished:
        tell(f"{write_baseline} was not written, since not every model could be checked")
    elif write_baseline:
        checked = gate.accept(checked, write_baseline)
        tell(f"wrote {write_baseline}")

    if format == "text":
        from qinspect.report.writers.text import check_text

        emit(check_text(checked, style(), verbose=verbose))
    else:
        from qinspect.report.writers.ci import FORMATS
        from qinspect.report.writers.text import left_out_sentences

        emit(FORMATS[format](checked))
        for model in checked.skipped:
            tell(f"skipped {model}: nothing is quantized")
        for sentence in left_out_sentences(checked, verbose=verbose):
            tell(sentence)
    for model, cause in checked.unfinished:
        complain(about(model, cause))
    raise Exit(COULD_NOT if checked.unfinished else PASSED if checked.passed else FAILED)
