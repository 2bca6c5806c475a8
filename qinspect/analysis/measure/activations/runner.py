"""Runs a model and its reference on batches, and streams what they capture through a Tally."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from qinspect import engines
from qinspect.analysis.measure.activations.stacking import Capture
from qinspect.analysis.measure.activations.tally import Tally
from qinspect.analysis.measure.outputs import mask_key, output_taps
from qinspect.analysis.study.matching import match
from qinspect.errors import FileError
from qinspect.inputs import Batch, feed_for
from qinspect.model.graph import Graph, Values
from qinspect.model.measurements import OutputResult
from qinspect_kernels.cores import CORES

_GROUP_BYTES, _GROUP_BATCHES = 96 << 20, 64
"""Batches run in groups, until their tensors and the weights that they pass through come to so many bytes."""
_LARGE_CAPTURE_BYTES = 400 << 20


def _drain(calls: Iterator[Callable[[], None]]) -> None:
    for call in calls:
        call()


def _run_all(session: engines.Session, feeds: Sequence[Values]) -> list[Values]:
    return [session.run(feed) for feed in feeds]


def _paired(runs: Sequence[Values], references: Sequence[Values] | None = None) -> list[Capture]:
    return list(zip(runs, references or [{}] * len(runs), strict=True))


def _bytes_of(*mappings: Values) -> int:
    return sum(getattr(array, "nbytes", 0) for values in mappings for array in values.values())


class Runner:
    def __init__(self, graph: Graph, reference: Graph | None, resolver: str | None) -> None:
        self.graph, self.reference = graph, reference
        self.pairs = {} if reference is None else match(graph, reference)
        if reference is not None and not any(t in self.pairs for t in (*graph.quantized.values(), *graph.outputs)):
            raise FileError(reference.path, f"it is not the float twin of {graph.path.name}: no tensor matches")
        self.options = engines.RunOptions(max(CORES // (1 if reference is None else 2), 1), resolver=resolver)
        self._sessions: list[engines.Session] = []
        self._weight_bytes = sum(path.stat().st_size for path in {graph.path, *graph.files} if path.exists())

    def new_tally(self) -> Tally:
        """An empty tally. The first call loads the models."""
        tally = Tally(self.graph, self.reference, self.pairs)
        if not self._sessions:
            wanted = [(self.graph, tally.keys), (self.reference, tally.reference_keys)]
            with ThreadPoolExecutor() as pool:
                opening = [pool.submit(engines.open_session, g, keys, self.options) for g, keys in wanted if g]
            self._sessions = [session.result() for session in opening]
        tally.plan_replays(self.graph, self._sessions[0].backend, self.reference, self.pairs)
        return tally

    @property
    def runtime(self) -> str:
        return self._sessions[0].runtime

    def run(self, batches: Iterable[Batch], tally: Tally) -> Iterator[tuple[Batch, Values]]:
        """Yield each batch and what the model gave for it, once it is in the tally.

        One group of batches is fetched while the one before runs, and the one before that is measured.
        """
        np.empty(30 << 20, np.uint8)  # once it has freed so large a block, glibc stops returning pages after each group
        measured: list[Batch] = []
        captures: list[Capture] = []
        batches, growth = iter(batches), np.inf
        running = self._group(batches, growth)
        with ThreadPoolExecutor(CORES) as pool:
            while running or measured:
                # Two large captures at once would cost more in fresh memory than overlapping them saves.
                started = [] if captures and _bytes_of(*captures[-1]) > _LARGE_CAPTURE_BYTES else running
                feeds = [[batch.arrays for batch in started]]
                if self.reference is not None:
                    feeds.append([feed_for(self.reference, self.graph, batch) for batch in started])
                runs = [pool.submit(_run_all, *job) for job in zip(self._sessions, feeds, strict=True)]
                drains = [pool.submit(_drain, calls) for calls in [tally.updates(measured, captures)] * CORES]
                if started:
                    running = self._group(batches, growth)
                for drain in drains:
                    drain.result()
                yield from zip(measured, self._outputs(captures), strict=True)
                measured, captures = started, _paired(*(run.result() for run in runs))
                if measured:
                    growth = _bytes_of(*captures[-1]) / (_bytes_of(measured[-1].arrays) + 1)

    def _group(self, batches: Iterator[Batch], growth: float) -> list[Batch]:
        """The next few batches. Each byte of input gives `growth` bytes of tensors."""
        group, size = [], 0.0
        for batch in batches:
            group.append(batch)
            cost = (1 + growth) * (_bytes_of(batch.arrays) + 1) + self._weight_bytes
            size += cost
            if size + cost > _GROUP_BYTES or len(group) == _GROUP_BATCHES:
                break
        return group

    def _outputs(self, captures: Sequence[Capture]) -> list[Values]:
        keys = [output.key for output in self.graph.outputs]
        return [{key: values[key] for key in keys if key in values} for values, _ in captures]

    def close(self) -> None:
        self._sessions = []

    def optimized(self, runs: Iterable[tuple[Batch, Values]]) -> tuple[OutputResult, ...]:
        """The outputs with the runtime's optimizations on, against those of these runs."""
        session = engines.open_session(self.graph, (), replace(self.options, threads=CORES, optimize=True))
        taps, mask = output_taps(self.graph, {output: output for output in self.graph.outputs}), mask_key(self.graph)
        for batch, plain in runs:
            values = session.run(batch.arrays)
            for tap in taps:
                tap.update(values, plain, batch.reals.get(mask or ""))
        return tuple(tap.result() for tap in taps if tap.batches)
