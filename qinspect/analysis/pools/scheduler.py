"""Running tasks on local threads or on a Dask cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from qinspect.errors import QinspectError, missing_extra
from qinspect_kernels.cores import CORES

if TYPE_CHECKING:
    from distributed import Client, Future

Task = TypeVar("Task")
Result = TypeVar("Result")

PATIENCE_S = 10
"""How long a cluster may take to answer, or stay without a worker."""
_TASKS_PER_THREAD = 4


def run_tasks(function: Callable[[Task], Result], tasks: Iterable[Task], scheduler: str | None) -> Iterator[Result]:
    """Yield `function(task)` for each task, once and in the tasks' order, wherever and however often it ran.

    Tasks are drawn only a few ahead of the results. For a cluster, the function, tasks and results must pickle, paths
    must be absolute, and the function must be safe to run twice: a lost worker's tasks run again.
    """
    return _on_threads(function, tasks) if scheduler is None else _on_cluster(function, tasks, scheduler)


def _submitted(submit: Callable[[Task], Any], tasks: Iterable[Task], threads: int) -> Iterator[Any]:
    """Each task's future, while the next few are already under way."""
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) >= threads * _TASKS_PER_THREAD:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def _on_threads(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    pool = ThreadPoolExecutor(CORES)
    try:
        for future in _submitted(lambda task: pool.submit(function, task), tasks, CORES):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_cluster(function: Callable[[Task], Result], tasks: Iterable[Task], address: str) -> Iterator[Result]:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra(address, "--scheduler", "dask") from None
    try:
        client = Client(address, timeout=PATIENCE_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QinspectError(f"{address}: no Dask scheduler answers at this address ({error})") from error
    with client:
        threads = _worker_threads(client, address)
        for future in _submitted(lambda task: client.submit(function, task, pure=False), tasks, threads):
            yield _result(future, client, address)


def _worker_threads(client: Client, address: str) -> int:
    try:
        client.wait_for_workers(1, timeout=PATIENCE_S)
    except TimeoutError:
        raise QinspectError(f"{address}: the cluster has no worker; start one with `dask worker {address}`") from None
    return max(sum(client.nthreads().values()), 1)


def _result(future: Future, client: Client, address: str) -> Any:
    from distributed import KilledWorker

    try:
        while True:
            try:
                return future.result(timeout=PATIENCE_S)
            except TimeoutError:
                if future.status == "error":  # the task's own
                    raise
                _worker_threads(client, address)
    except (KilledWorker, CancelledError, ConnectionError) as error:
        raise QinspectError(f"{address}: the cluster could not finish the job: {error}") from error
