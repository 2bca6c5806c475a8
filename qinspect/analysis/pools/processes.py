"""A pool of processes in which one task's death costs no other its result."""

from __future__ import annotations

import multiprocessing
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import TypeVar

from qinspect.analysis.pools.parent import follow_parent
from qinspect_kernels.cores import CORES

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_WORKERS = 61
"""ProcessPoolExecutor refuses more on Windows."""


def in_processes(
    work: Callable[[Task], Result], tasks: Sequence[Task], died: Callable[[Task], Result]
) -> Iterator[Result]:
    """Yield each task's result, in order. For a task that kills its process, the result is `died(task)`."""
    done = 0
    while done < len(tasks):
        for result in _until_a_death(work, tasks[done:]):
            done += 1
            yield result
        if done < len(tasks):  # any task that was running may be the cause, so the next one runs by itself
            yield from list(_until_a_death(work, [tasks[done]])) or [died(tasks[done])]
            done += 1


def _until_a_death(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """Yield the tasks' results in order, and stop early if a worker dies."""
    # A fork spares the imports, but it would copy the locks that other threads hold.
    context = multiprocessing.get_context("spawn" if threading.active_count() > 1 else None)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(len(tasks), CORES, _MOST_WORKERS), context, _start_worker)
    try:
        for future in [pool.submit(work, task) for task in tasks]:
            yield future.result()
    except BrokenProcessPool:
        return
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        pool.shutdown()


def _start_worker() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    follow_parent(parent.join)
