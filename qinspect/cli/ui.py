import os
import select
import signal
import sys
import time
from threading import Thread
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from qinspect.cli.options import JobOptions, with_shared_options
from qinspect.cli.terminal import need_terminal

if TYPE_CHECKING:
    from qinspect.model.builds import BuildComparison
    from qinspect.model.inspection import Inspection
    from qinspect.model.request import Request


@with_shared_options
def ui(
    job: JobOptions,
    model: Annotated[
        str | None,
        Argument(metavar="[MODEL]", help="A model, a saved JSON report, or sample:NAME.", show_default=False),
    ] = None,
) -> None:
    """Open a model in the terminal UI (the default command)."""
    need_terminal()
    if model is None:
        from qinspect_samples import default_sample

        model = f"sample:{default_sample().name}"
    open_ui(job, job.request(model))


def open_ui(
    job: JobOptions, request: "Request", other: "Inspection | None" = None, direct: "BuildComparison | None" = None
) -> None:
    from qinspect.gate.acceptance import apply_settings
    from qinspect.report.document import is_report, load_report
    from qinspect.tui import run_app

    if sys.platform != "win32" and os.isatty(0):  # Windows itself ends the processes of a closed console
        Thread(target=_end_with_terminal, daemon=True).start()
    saved = load_report(request.model) if is_report(request.model) else None
    run_app(
        request,
        saved=saved,
        other=other,
        direct=direct,
        apply_settings=lambda result: apply_settings(result, job.settings(result.model)),
    )


def _end_with_terminal() -> None:
    """Wait until the terminal closes, and then end the process.

    A process in a session of its own gets no SIGHUP, and Textual would read the closed terminal for ever.
    """
    watch = select.poll()
    watch.register(0, select.POLLHUP)
    if any(events & select.POLLHUP for _, events in watch.poll()):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(3)
        os._exit(128 + signal.SIGTERM)  # Textual's writer has died, and the app is stuck on its full queue
