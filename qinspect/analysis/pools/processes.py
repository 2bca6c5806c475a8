"""A pool of processes in which one task's death costs no other its result."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import TypeVar

from qinspect_kernels.cores import CORES

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_processes(
    work: Callable[[Task], Result], tasks: Sequence[Task], died: Callable[[Task], Result]
) -> Iterator[Result]:
    """Each task's result, in order. `died` gives one for a task that ends its process."""
    done = 0
    while done < len(tasks):
        for result in _until_a_death(work, tasks[done:]):
            done += 1
            yield result
        if done < len(tasks):  # any task that was running may be the cause, so the next one runs by itself
            yield from list(_until_a_death(work, [tasks[done]])) or [died(tasks[done])]
            done += 1


def _until_a_death(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    # A fork spares the imports, but it would copy the locks that other threads hold.
    context = multiprocessing.get_context("spawn" if threading.active_count() > 1 else None)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(len(tasks), CORES), context, _follow_parent)
    try:
        for future in [pool.submit(work, task) for task in tasks]:
            yield future.result()
    except BrokenProcessPool:
        return
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        pool.shutdown()


def _follow_parent() -> None:
    """Leave signals to the parent, and end when it does, however it died."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
