"""Results go to stdout, and errors and progress to stderr."""

from __future__ import annotations

import errno
import io
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from qinspect.errors import FileError, QinspectError

if TYPE_CHECKING:
    from qinspect.model.inspection import Inspection
    from qinspect.model.request import Request
    from qinspect.report.writers.style import Style

PASSED, FAILED, COULD_NOT = 0, 1, 2

_BAR = 24
_QUIET_SECONDS = 10
_ERASE_LINE = "\r\x1b[K"
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)
"""Windows gives the second."""


def prepare_streams() -> None:
    """Make redirected results the same UTF-8 on every platform, and let a Windows console show colours."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
        if not sys.stdout.isatty() and "PYTHONIOENCODING" not in os.environ:
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    if sys.platform == "win32":
        from colorama import just_fix_windows_console

        just_fix_windows_console()


def _write(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python's last flush fails again
        raise


def emit(text: str) -> None:
    try:
        _write(sys.stdout, text)
    except OSError as error:
        if error.errno not in _CLOSED_PIPE:  # a reader that has seen enough does not change the verdict
            raise FileError("standard output", error.strerror or str(error)) from None


def tell(message: str) -> None:
    from qinspect.wording import printable

    with suppress(OSError):  # there is nowhere left to say so, and the exit status must stand
        _write(sys.stderr, printable(message) + "\n")


def complain(message: str) -> None:
    tell(f"error: {message}")


def style() -> Style:
    """The style for stdout: coloured and wrapped on a terminal, and plain unwrapped lines anywhere else."""
    from qinspect.report.writers.style import Style

    if not sys.stdout.isatty():
        return Style()
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Style(colour, min(shutil.get_terminal_size().columns, 120))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function of (stage, done, total) that draws a passing bar if stderr is a terminal."""
    shown = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def draw(stage: str, done: int, total: int | None) -> None:
        if shown:
            filled = _BAR * min(done, total) // total if total else 0
            count = f"{'━' * filled}{'·' * (_BAR - filled)} {done}/{total}" if total else done or ""
            line = f"{stage} {count}"[: shutil.get_terminal_size().columns - 1]
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        if shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


def progress_lines(clock: Callable[[], float] = time.monotonic) -> Callable[[str, int, int | None], None]:
    """A function of (stage, done, total) that writes a line now and then, for a log. Short work writes none."""
    start = last = clock()

    def draw(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        if (now := clock()) - last >= _QUIET_SECONDS:
            last = now
            tell(f"{now - start:.0f} s: {stage}" + (f" {done}/{total}" if total else ""))

    return draw


def need_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise QinspectError(
            "the UI needs a terminal; use `qinspect report MODEL -o report.html` or `qinspect check MODEL`"
        )
    if not sys.stderr.isatty():
        raise QinspectError("the UI draws on standard error, so do not redirect that")


def inspect_or_load(request: Request) -> Inspection:
    """Run the job under a progress bar or, if its model is a saved report, load that."""
    from qinspect.report.document import is_report, load_report

    if is_report(request.model):
        saved = load_report(request.model)
        return saved.with_strict(True) if request.strict else saved
    from qinspect.analysis.jobs.job import run

    with progress_bar() as draw:
        return run(request, lambda update: draw(update.stage, update.done, update.total))
