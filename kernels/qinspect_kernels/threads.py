"""Shares one kernel's work among threads. Kernels release the GIL, so plain threads run them side by side."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

from qinspect_kernels.cores import CORES

_SMALLEST_SHARE = 1 << 19
"""A thread with fewer values than this costs more than it saves."""
_GRAIN = 1 << 10
"""Shares begin at a multiple of this, so that their sets of lanes line up with blocks and cache lines."""

T = TypeVar("T")


def shares(size: int, threads: int) -> list[tuple[int, int]]:
    """The start and stop of each thread's share of `size` values, for at most `threads` threads."""
    count = min(threads, size // _SMALLEST_SHARE)
    if count < 2:
        return [(0, size)]
    starts = [size * index // count // _GRAIN * _GRAIN for index in range(count)]
    return list(zip(starts, [*starts[1:], size], strict=True))


@lru_cache(1)
def _pool(process: int) -> ThreadPoolExecutor:
    """The pool of the process with this id, since threads do not survive a fork.

    It is kept because starting a thread takes as long as a million values do.
    """
    return ThreadPoolExecutor(CORES)


def in_threads(work: Callable[[int, int], T], pieces: list[tuple[int, int]]) -> list[T]:
    """Call `work(start, stop)` on all pieces at once. The calling thread takes the first."""
    if len(pieces) == 1:
        return [work(*pieces[0])]
    others = [_pool(os.getpid()).submit(work, *piece) for piece in pieces[1:]]
    return [work(*pieces[0]), *(other.result() for other in others)]
