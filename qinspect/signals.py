"""The signals that ask a process to end, of which each platform has only some."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_ENDINGS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
"""Windows lacks SIGHUP, and only Windows has SIGBREAK."""


def heeded_endings() -> list[signal.Signals]:
    """The ending signals that this process has not been told to ignore, as `nohup` tells it for SIGHUP."""
    return [ending for ending in _ENDINGS if signal.getsignal(ending) != signal.SIG_IGN]


@contextmanager
def ending_with(leave: Callable[[int], object]) -> Iterator[None]:
    """Within the block, an ending signal calls `leave` with the shell's exit status for that signal."""
    with ExitStack() as handlers:
        for ending in heeded_endings():
            before = signal.signal(ending, lambda number, frame: leave(128 + number))
            handlers.callback(signal.signal, ending, before)
        yield
