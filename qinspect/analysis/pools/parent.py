"""Ties a worker process's life to its parent's, so that no orphan is left."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn

from qinspect.signals import heeded_endings


def follow_parent(wait_for_parent: Callable[[], object], scratch: Iterable[str] = ()) -> None:
    """End this process once `wait_for_parent` returns, and remove the `scratch` folders that the parent left.

    A signal ends it at once, with no traceback. On Windows, that is also what wakes a waiting parent at Ctrl-C.
    """

    def watch() -> None:
        wait_for_parent()
        end_as_orphan(scratch)

    for ending in (*heeded_endings(), signal.SIGTERM):  # the parent stops its workers with SIGTERM
        signal.signal(ending, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def end_as_orphan(scratch: Iterable[str]) -> NoReturn:
    for folder in scratch:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
