from pathlib import Path
from typing import Annotated

from typer import Option

from qinspect.cli.options import FindingOptions, JobOptions, Model, Verbose, with_shared_options
from qinspect.cli.terminal import emit, inspect_or_load, progress_bar, style, tell
from qinspect.errors import about


@with_shared_options
def report(
    model: Model,
    job: JobOptions,
    limits: FindingOptions,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="A .html, .json, .csv, .md, .pdf or .png file. Repeatable."),
    ] = None,
    all_histograms: Annotated[
        bool, Option("--all-histograms", help="Plot every tensor, not just the first few.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Measure a model and write a report.

    Without -o it prints one. MODEL may be a saved JSON report, to get it in another format.
    """
    from qinspect.gate.acceptance import apply_settings
    from qinspect.report.export import check_destination, with_hashes, write_report
    from qinspect.report.writers.text import report_text

    paths = output or []
    settings = job.settings(model, **vars(limits))
    request = job.request(model, settings)
    named = [
        model,
        request.reference,
        request.inputs,
        request.labels,
        request.dumps,
        request.imatrix,
        request.encodings,
    ]
    for path in paths:
        check_destination(path, named)
    inspection = apply_settings(inspect_or_load(request), settings)
    if not paths:
        emit(report_text(inspection, style(), verbose=verbose))
    for path in paths:
        with progress_bar() as progress:
            progress(f"writing {path.name}", 0, None)
            inspection = with_hashes(inspection, paths)
            write_report(inspection, path, all_histograms=all_histograms)
        tell(f"wrote {path}")
    if failure := inspection.coverage.failure:
        tell(f"warning: measuring stopped, so the report has only what the file shows: {about(model, failure)}")
