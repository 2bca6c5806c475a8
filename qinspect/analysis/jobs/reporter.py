"""What a child process tells its parent while it measures."""

from __future__ import annotations

import time

from msgspec import structs

from qinspect.analysis.jobs.child import Link
from qinspect.model.graph import Graph
from qinspect.model.measurements import Measurement, Measurements


class Reporter:
    """Keeps what was measured, and sends the parent what is new."""

    def __init__(self, link: Link, reference: Graph | None, partial_results: bool) -> None:
        files = () if reference is None else (reference.path, *reference.files)
        self.measured = Measurements(reference_files=tuple(map(str, files)))
        self._link, self._partial_results = link, partial_results
        self._next_result_at = self._next_progress_at = 0.0

    def progress(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if not done or time.monotonic() > self._next_progress_at:
            self._link.tell((stage, done, total))
            self._next_progress_at = time.monotonic() + 0.05

    @property
    def is_due(self) -> bool:
        """Whether the screen would like a partial result now."""
        return self._partial_results and time.monotonic() > self._next_result_at

    def send(self, tensors: dict[str, Measurement] | None = None, **changes: object) -> None:
        known = self.measured.tensors | (tensors or {})
        matched = tuple(
            name for name, m in known.items() if m.accumulated or (m.local and m.local.source == "reference")
        )
        self.measured = structs.replace(self.measured, tensors=known, matched=matched, **changes)
        self._link.tell(structs.replace(self.measured, tensors=tensors or {}))
        self._next_result_at = time.monotonic() + 1 + len(known) / 1000  # the parent's work grows with the model
