"""Walks through the dumps' samples, a batch at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from qinspect.analysis.measure.device.dump_source import Source, possible_samples
from qinspect.inputs.arrays import StoredArray
from qinspect.inputs.dumps import Dumps
from qinspect_kernels.number_types import Array

_VOTERS = 5


@dataclass(frozen=True)
class Span:
    """Some samples of one record."""

    record: int
    wanted: range
    held: int
    """The number of samples in the record."""


class Cursor:
    """A place among the dumps' samples."""

    def __init__(self, dumps: Dumps, first_held: int, sources: Sequence[Source] = ()) -> None:
        """The first record has `first_held` samples. The sources' sizes tell how many each later one has."""
        self._dumps = dumps
        self._first_held = first_held
        self._voters = [source for source in sources if source.varies and source.raw_width is None][:_VOTERS]
        self._record = 0
        self._held = first_held
        self._row = 0

    def take(self, samples: int, rows: int) -> list[Span] | None:
        """The next samples, or None if there are too few left. The sources' shapes are those of `rows` samples."""
        spans = []
        while samples:
            if self._row == self._held:
                if self._record + 1 == len(self._dumps.origins):
                    return None
                self._record += 1
                self._row = 0
                self._held = self._count(rows)
            wanted = range(self._row, min(self._row + samples, self._held))
            spans.append(Span(self._record, wanted, self._held))
            self._row = wanted.stop
            samples -= len(wanted)
        return spans

    def parts(self, source: Source, spans: Sequence[Span]) -> list[tuple[StoredArray, range, int]]:
        return [(self._dumps.array(span.record, source.name), span.wanted, span.held) for span in spans]

    def numbers(self, source: Source, spans: Sequence[Span], rows: int, axis: int) -> Array:
        return source.numbers(self.parts(source, spans), rows, axis)

    def _count(self, rows: int) -> int:
        votes: Counter[int] = Counter()
        for source in self._voters:
            votes.update(possible_samples(self._dumps.array(self._record, source.name), source.shape, rows))
        return max(votes, key=votes.__getitem__, default=self._first_held)
