"""Times calls against each other."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence

Clock = Callable[[], float]

# CPU time leaves out the waits on a busy machine, but Windows counts it in ticks of 16 ms.
process_clock: Clock = time.perf_counter if sys.platform == "win32" else time.process_time
thread_clock: Clock = time.perf_counter if sys.platform == "win32" else time.thread_time


def least_latencies_ms(runs: Sequence[Callable[[], object]], rounds: Iterable[int], clock: Clock) -> list[float]:
    """Each call's least time. The calls take turns, so that a busy spell hits them all."""
    least = [math.inf] * len(runs)
    for _ in rounds:
        for index, run in enumerate(runs):
            start = clock()
            run()
            least[index] = min(least[index], (clock() - start) * 1e3)
    return least
