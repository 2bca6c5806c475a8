"""What every device offers, and what their sessions share."""

from __future__ import annotations

import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryFile
from threading import RLock
from typing import Protocol

from qinspect.engines.base import Engine, RunOptions, Session
from qinspect.errors import FileError
from qinspect.model.graph import Graph, Layer, Values
from qinspect.wording import FORMAT_NAMES

Shapes = tuple[tuple[str, tuple[int, ...]], ...]
"""Each input's key and shape."""

KEPT_SHAPES = 2
"""How many compiled models a session keeps: one for the usual batch, and one for the last, shorter batch."""
_STREAMS = RLock()
"""Standard output and error belong to the whole process, so one thread diverts them at a time."""


class DeviceSession(Session, Protocol):
    def left_to_cpu(self) -> Sequence[Layer] | None:
        """The layers that the device did not take, or None if that has no meaning or is not known. Run it first."""
        ...


class DeviceEngine(Engine):
    """A way to run one model on a device. A device always optimizes, so `RunOptions.optimize` changes nothing."""

    optimizes = False
    formats: tuple[str, ...]
    """The formats that it runs."""

    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__(graph)
        self.name = name
        if graph.format not in self.formats:
            taken = " or ".join(FORMAT_NAMES[each] for each in self.formats)
            raise FileError(graph.path, f"the device {name} runs only {taken} models")

    @abstractmethod
    def open(self, keys: Collection[str], options: RunOptions) -> DeviceSession:
        """Load the model to capture these keys, as the format's own engine gives them. Call it in a child process.

        A tensor is left out if capturing it would take a layer off its integer kernel.
        """


def shapes_of(feed: Values, keys: Iterable[str]) -> Shapes:
    return tuple((key, feed[key].shape) for key in keys)


@contextmanager
def diverted_output() -> Iterator[Callable[[], str]]:
    """Keep what native code prints off the terminal. Yields a function that returns what was printed so far."""
    with _STREAMS, TemporaryFile(buffering=0) as log:

        def printed() -> str:
            log.seek(0)
            return log.read().decode(errors="replace")

        sys.stdout.flush()
        sys.stderr.flush()
        originals = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in originals:
                os.dup2(log.fileno(), stream)
            yield printed
        finally:
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)
