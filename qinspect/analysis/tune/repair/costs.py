"""What a candidate costs to ship: its latency beside the float model's, and its size."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

from qinspect.analysis.measure.timing import least_latencies_ms, thread_clock
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.repair.trials import refed
from qinspect.backends.records import TARGETS
from qinspect.engines.base import ONE_DEPLOYED_THREAD
from qinspect.errors import RunError
from qinspect.inputs import Batch, feed_for
from qinspect.model.quantizers import Misfit
from qinspect.model.repair import LATENCY_NOISE, LEAST_JUDGED_MS, Cost, RepairLimits
from qinspect.wording import file_size

TIMED_TARGETS = tuple(name for name, target in TARGETS.items() if target.timed_formats)

_FOR_OTHER_CPUS = ("litert",)
"""Such models mostly run on phones, so only a --max-latency that the user gives holds them to this CPU's times."""
_MOST_SLOWDOWN = 1.5
"""Over the original's latency. Balancing the inputs of a dynamic transformer adds about a quarter."""

_ROUNDS, _ROUNDS_IN_DOUBT = 5, 20


def is_timed(study: Study, target: str) -> bool:
    is_alike = study.reference is not None and study.graph.format == study.reference.format
    return is_alike and study.graph.format in TARGETS[target].timed_formats


def _is_beyond_noise(latency_ms: float, allowed_ms: float) -> bool:
    return latency_ms - allowed_ms > max(LATENCY_NOISE * allowed_ms, LEAST_JUDGED_MS)


class Costs:
    """Measures the candidates for one study on one batch, and holds them to the limits."""

    def __init__(self, study: Study, batch: Batch, target: str, limits: RepairLimits) -> None:
        self._study = study
        self._batch = batch
        self._limits = limits
        self.is_timed = is_timed(study, target)
        self._most_ratio = limits.max_latency or (math.inf if target in _FOR_OTHER_CPUS else 1.0)
        self._most_bytes = math.inf if limits.max_size is None else limits.max_size
        self._known: WeakKeyDictionary[Study, Cost] = WeakKeyDictionary()

    def of(self, candidate: Study) -> Cost:
        if candidate not in self._known:
            self._known[candidate] = self._measure(candidate)
        return self._known[candidate]

    def excess(self, candidate: Study) -> str | None:
        """A phrase for the limit that the candidate misses, if it misses one."""
        cost = self.of(candidate)
        if cost.size_bytes > self._most_bytes:
            over = file_size(cost.size_bytes - self._most_bytes)
            return f"it takes {file_size(cost.size_bytes)}, {over} over the --max-size of {file_size(self._most_bytes)}"
        if self._limits.max_latency is not None and cost.latency_ms is None:
            return "its latency could not be measured for --max-latency"
        if self._is_slow(cost):
            limit = f"where --max-latency allows {self._most_ratio:g}"
            return f"it takes {cost.latency_ratio:.2f} times the float model's latency, {limit}"
        return None

    def is_well_within(self, candidate: Study) -> bool:
        """Whether the candidate meets the limits, and is under that on latency by more than timing noise."""
        ratio = self.of(candidate).latency_ratio or 0
        return not self.excess(candidate) and ratio <= self._most_ratio * (1 - LATENCY_NOISE)

    def saves_time(self, candidate: Study, other: Study) -> bool:
        """Whether the candidate is faster than the other, by more than noise."""
        new = self.of(candidate)
        old = self.of(other)
        if not (new.latency_ms and new.latency_ratio and old.latency_ratio):
            return False
        return _is_beyond_noise(new.latency_ms * old.latency_ratio / new.latency_ratio, new.latency_ms)

    def slowdown(self, candidate: Study) -> str | None:
        """A phrase for a candidate that is much slower than the original, unless the user has set a limit."""
        new, old = self.of(candidate), self.of(self._study)
        if self._limits.max_latency is not None or not (new.latency_ms and new.latency_ratio and old.latency_ratio):
            return None
        times = new.latency_ratio / old.latency_ratio
        if times <= _MOST_SLOWDOWN or new.latency_ms * (1 - 1 / times) <= LEAST_JUDGED_MS:
            return None
        return f"it takes {times:.2f} times the latency of the original, which works; --max-latency can allow that"

    def describe_allowed_slowness(self, candidate: Study) -> str | None:
        """Sentences on a candidate that is slower than the float model, and misses no limit by that."""
        cost = self.of(candidate)
        if cost.latency_ms is None or cost.reference_latency_ms is None or cost.latency_ratio is None:
            return None
        if cost.latency_ratio <= 1 + LATENCY_NOISE or cost.reference_latency_ms < LEAST_JUDGED_MS:
            return None
        fact = f"It saves no time here: it takes {cost.latency_ratio:.2f} times the float model's latency."
        if cost.latency_ms - cost.reference_latency_ms <= LEAST_JUDGED_MS:
            return f"{fact} So small a difference does not count against --max-latency."
        has_limit = self._most_ratio < math.inf
        return None if has_limit else f"{fact} If it is meant for a CPU like this, pass --max-latency 1."

    def _is_slow(self, cost: Cost) -> bool:
        if cost.latency_ms is None or cost.reference_latency_ms is None:
            return False
        return _is_beyond_noise(cost.latency_ms, self._most_ratio * cost.reference_latency_ms)

    @cached_property
    def _run_reference(self) -> Callable[[], object]:
        engine = self._study.reference_engine
        assert engine is not None
        session = engine.open((), ONE_DEPLOYED_THREAD)
        feed = feed_for(engine.graph, self._study.graph, self._batch)
        return lambda: session.run(feed)

    def _measure(self, candidate: Study) -> Cost:
        size = candidate.graph.file_bytes
        if not self.is_timed:
            return Cost(size)
        try:
            feed = refed(self._study.graph, candidate.graph, self._batch)
            session = candidate.engine.open((), ONE_DEPLOYED_THREAD)
            runs = [lambda: session.run(feed), self._run_reference]
            cost = Cost(size, *least_latencies_ms(runs, range(_ROUNDS), thread_clock))
            if self._is_near(cost):
                cost = Cost(size, *least_latencies_ms(runs, range(_ROUNDS_IN_DOUBT), thread_clock))
            return cost
        except (RunError, Misfit):
            return Cost(size)  # scoring it gives the runtime's reason

    def _is_near(self, cost: Cost) -> bool:
        """Whether it is slow by so little that a few runs cannot settle it."""
        return self._is_slow(cost) and (cost.latency_ratio or 0) < 1.5 * self._most_ratio
