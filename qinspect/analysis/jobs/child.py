"""Runs a task in a process of its own, so that a runtime's crash or hang costs only that task.

The two sides exchange pickles over the child's standard input and output. Both are ours: no file is ever unpickled.
"""

from __future__ import annotations

import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import IO, Any, Generic, Protocol, TypeVar

from qinspect.analysis.pools.parent import end_as_orphan, follow_parent
from qinspect.caches import replace_unwritable_caches
from qinspect.errors import QinspectError, RunError
from qinspect.files import scratch_in_use
from qinspect.telemetry import disable_telemetry

_TUNING = {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""BLAS threads would only compete with the runtime's, and each costs memory.

Torch's OpenMP threads spin as they wait for each other, which on a busy machine makes small layers 20 times slower.
With huge pages, glibc takes half the page faults for the memory that runtimes ask of it.
"""
_LAZY_IN_NUMPY = ("numpy.ma", "numpy.random")
"""NumPy imports these at first use, and recurses without end if two threads get there at once."""


Answer = TypeVar("Answer")


class Assignment(Protocol):
    """Work for a child process. It is pickled, so `run` imports what only the child needs."""

    def run(self, link: Link) -> None: ...


class Question(Generic[Answer]):
    """A message after which the child waits for the parent's answer."""


class _Done:
    """The assignment has returned."""


class _Exited:
    """The child's end of the pipe has closed."""


class Cancelled(QinspectError):
    """The user stopped the job."""


def _send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _pump(stream: IO[bytes], queue: SimpleQueue[Any]) -> None:
    """Put each message on the queue, until the other process's end of the pipe closes."""
    with suppress(EOFError, OSError, pickle.UnpicklingError), stream:
        while True:
            queue.put(pickle.load(stream))


def _end(process: subprocess.Popen[bytes], folder: str) -> None:
    process.kill()
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)


class Child:
    """A process that starts on its assignment at once."""

    def __init__(self, assignment: Assignment) -> None:
        opening = pickle.dumps(assignment)
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            folder = tempfile.mkdtemp(prefix=".qinspect-")
        except OSError as error:
            raise QinspectError(f"measuring needs a temporary folder with room; set TMPDIR ({error})") from error
        self._cancelled = False
        self._inbox: SimpleQueue[object] = SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", folder, *scratch_in_use.copy()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_TUNING | os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # where there are sessions, Ctrl-C goes to the parent alone, which ends the child
        )
        # This also runs when the program ends, which it may do while another thread is still following the child.
        self._end = weakref.finalize(self, _end, self._process, folder)
        self._outbox: SimpleQueue[tuple[object] | None] = SimpleQueue()
        threading.Thread(target=self._reply, args=[opening], daemon=True).start()
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        assert self._process.stdout is not None
        _pump(self._process.stdout, self._inbox)
        self._inbox.put(_Exited())

    def _reply(self, opening: bytes) -> None:
        """Write the assignment and the answers. This runs on a thread, since writing to a hung child never ends."""
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as stream:  # `messages` reports a child that has died
            stream.write(opening)
            stream.flush()
            for answer in iter(self._outbox.get, None):
                _send(stream, answer[0])

    def messages(self, answer: Callable[[Question[Any]], object], timeout_s: float) -> Iterator[object]:
        """Yield what the child tells until it is done, and pass its questions to `answer`. Raises its errors."""
        while True:
            try:
                message = self._inbox.get(timeout=timeout_s)
            except Empty:
                raise RunError(f"the runtime was stopped after {timeout_s:g} s without progress") from None
            if self._cancelled:
                raise Cancelled("cancelled")
            match message:
                case _Done():
                    return
                case _Exited():
                    raise self._crash()
                case QinspectError():
                    raise message
                case Question():
                    self._outbox.put((answer(message),))
                case _:
                    yield message

    def _crash(self) -> RunError:
        status = self._process.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return RunError(": ".join([f"the runtime crashed ({cause})", *last_words]))

    def cancel(self) -> None:
        """End the task. Any thread may call this."""
        self._cancelled = True
        self._process.kill()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._log.close()
        self._outbox.put(None)


class Link:
    """The child's line to the parent."""

    def __init__(self, outbox: IO[bytes], inbox: SimpleQueue[Any]) -> None:
        self._outbox, self._inbox = outbox, inbox
        self._lock = threading.Lock()

    def tell(self, message: object) -> None:
        try:
            with self._lock:
                _send(self._outbox, message)
        except OSError:  # the parent has gone; a closed pipe is EPIPE, but EINVAL on Windows
            end_as_orphan(sys.argv[1:])

    def ask(self, question: Question[Answer]) -> Answer:
        with self._lock:
            _send(self._outbox, question)
            return self._inbox.get()


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Return the pipes from and to the parent, after moving them off standard input and output.

    Runtimes print to standard output. On Windows, loading a library waits for any pending read of standard input.
    """
    from_parent = os.fdopen(os.dup(0), "rb")
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return from_parent, to_parent


def serve() -> None:
    """The child's main function. Its arguments are its own temporary folder, and the parent's scratch folders."""
    disable_telemetry()
    replace_unwritable_caches()
    tempfile.tempdir = sys.argv[1]
    gc.set_threshold(200_000)  # importing and compiling make many objects, and little garbage
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # Numba would import it, for BLAS that no kernel uses
    for name in _LAZY_IN_NUMPY:
        import_module(name)
    from_parent, to_parent = _take_pipes()
    inbox: SimpleQueue[Any] = SimpleQueue()
    follow_parent(lambda: _pump(from_parent, inbox), sys.argv[1:])  # the pipe closes however the parent ends
    link = Link(to_parent, inbox)
    try:
        inbox.get().run(link)
    except QinspectError as error:
        link.tell(error)
    except MemoryError:
        link.tell(RunError("there is not enough memory to measure this model"))
    except OSError as error:  # such as a full disk
        link.tell(RunError(": ".join(map(str, filter(None, [error.filename, error.strerror or error])))))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"  # noqa: PTH119
        link.tell(RunError(f"qinspect failed at {where}, which is a bug: {type(error).__name__}: {error}"))
    else:
        link.tell(_Done())
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(0)
