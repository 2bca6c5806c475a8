from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from qinspect.cli.options import JobOptions, Verbose, with_shared_options
from qinspect.cli.terminal import COULD_NOT, FAILED, PASSED, complain, emit, inspect_or_load, need_terminal, style
from qinspect.errors import about

if TYPE_CHECKING:
    from qinspect.model.builds import BuildComparison
    from qinspect.model.inspection import Inspection
    from qinspect.model.request import Request


@with_shared_options
def diff(
    old: Annotated[str, Argument(metavar="OLD", help="The earlier model, or its saved JSON report.")],
    new: Annotated[str, Argument(metavar="NEW", help="The later one.")],
    job: JobOptions,
    format: Annotated[Literal["text", "json"], Option(case_sensitive=False, help="How to print the changes.")] = "text",
    ui: Annotated[bool, Option("--ui", help="Show the two side by side in the terminal UI.")] = False,
    verbose: Verbose = False,
) -> None:
    """Show what changed between two builds, worst first.

    It fails if NEW has a failing finding that OLD has not or, with no reference, if its outputs are far from OLD's.
    """
    from qinspect.analysis.results.diff import diff as compare
    from qinspect.cli.ui import open_ui
    from qinspect.gate.acceptance import apply_settings
    from qinspect.gate.builds import with_encodings_where_they_fit
    from qinspect.report.document import is_report
    from qinspect.report.writers.changes import diff_json, diff_text

    settings = job.settings(new)
    requests = [job.request(model, settings) for model in (old, new)]
    if job.encodings is not None:
        requests = with_encodings_where_they_fit(requests)
    if ui:
        need_terminal()
        older = apply_settings(inspect_or_load(requests[0]), settings)
        open_ui(job, requests[1], older, _compare_directly(*requests))
        return
    has_a_report = is_report(old) or is_report(new)
    sides = [apply_settings(_inspect(request, has_a_report), settings) for request in requests]
    changes = compare(sides[0], sides[1], _compare_directly(*requests))
    emit(diff_json(changes) if format == "json" else diff_text(changes, style(), verbose=verbose))
    failures = [about(side.model, side.coverage.failure) for side in sides if side.coverage.failure]
    for failure in failures:
        complain(failure)
    if failures:
        raise Exit(COULD_NOT)
    raise Exit(FAILED if changes.fails(sides[1]) else PASSED)


def _compare_directly(old: "Request", new: "Request") -> "BuildComparison | None":
    from qinspect.analysis.jobs.comparing import compare
    from qinspect.report.document import is_report

    return None if is_report(old.model) or is_report(new.model) else compare(old, new)


def _inspect(request: "Request", against_a_report: bool) -> "Inspection":
    """One side of the diff, measured only if there is data to measure on, or if nothing else can show a change."""
    from qinspect.gate.builds import has_block_scales
    from qinspect.gate.check import static_unless_given_data
    from qinspect.report.document import is_report

    static = static_unless_given_data(request)
    if static.measure or is_report(request.model):
        return inspect_or_load(request)
    # A report does not list block scales, so only measured figures show that they changed.
    return inspect_or_load(request if against_a_report and has_block_scales(Path(request.model)) else static)
