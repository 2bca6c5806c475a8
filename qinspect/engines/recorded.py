"""An engine that gives back tensors which were recorded earlier, or on another machine."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from qinspect.engines.base import Engine, RunOptions, Session
from qinspect.errors import RunError
from qinspect.model.graph import Graph, Values


@dataclass(frozen=True)
class Recording:
    runtime: str
    arithmetic: str
    runs: Mapping[bytes, Values]
    """By the `fingerprint` of its inputs, the tensors of each run. They need not be all of the model's."""


def fingerprint(feed: Values) -> bytes:
    """A hash of one batch's inputs, by which its recorded run is found in any order."""
    digest = hashlib.sha256()
    for key in sorted(feed):
        array = feed[key]
        digest.update(repr((key, array.shape, array.dtype.name)).encode())
        digest.update(array.tobytes())
    return digest.digest()


class RecordedEngine(Engine):
    optimizes = False

    def __init__(self, graph: Graph, recording: Recording) -> None:
        super().__init__(graph)
        self._recording = recording

    def open(self, keys: Collection[str], options: RunOptions) -> Session:
        return _Playback(self.graph, self._recording, {*keys, *(output.key for output in self.graph.outputs)})


class _Playback:
    def __init__(self, graph: Graph, recording: Recording, keys: Collection[str]) -> None:
        self.runtime = recording.runtime
        self.arithmetic = recording.arithmetic
        self._graph = graph
        self._runs = recording.runs
        self._keys = keys

    def run(self, feed: Values) -> Values:
        recorded = self._runs.get(fingerprint(feed))
        if recorded is None:
            raise RunError(f"the recording of {self._graph.path} has no run on these inputs")
        return {key: array for key, array in {**feed, **recorded}.items() if key in self._keys}
