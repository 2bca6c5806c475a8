"""Long work, on a thread that tells the screen how it goes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from inspect import isawaitable
from threading import Thread

from textual.app import App

from qinspect.errors import QinspectError


def explained(error: Exception) -> str:
    """The message to show for an error. One that was not expected is called a bug."""
    if isinstance(error, QinspectError):
        return str(error)
    return f"qinspect failed, which is a bug: {type(error).__name__}: {error}"


class Task:
    """Work on a thread of its own.

    The thread is a daemon, unlike a Textual worker's, so that quitting never waits for a large file to be read.
    """

    def __init__(self, app: App[object], work: Callable[[Task], object], done: Callable[[str | None], object]) -> None:
        self._app = app
        self._work = work
        self._done = done
        self._stop: Callable[[], object] | None = None
        self.stopped = False
        Thread(target=copy_context().run, args=[self._run], daemon=True).start()

    def tell(self, call: Callable[..., object], *arguments: object) -> None:
        """Have the app make a call in its turn, unless the task has been stopped by then."""

        async def unless_stopped() -> None:
            if not self.stopped and isawaitable(pending := call(*arguments)):
                await pending

        self._app.call_later(unless_stopped)

    def stop_with(self, stop: Callable[[], object]) -> None:
        """Say how to end the work. If the task has been stopped already, that happens now."""
        self._stop = stop
        if self.stopped:
            stop()

    def stop(self) -> None:
        self.stopped = True
        if self._stop is not None:
            self._stop()

    def _run(self) -> None:
        failure = None
        try:
            self._work(self)
        except Exception as error:  # the app must live on
            failure = explained(error)
        self.tell(self._done, failure)
