"""Paces what the child tells its parent while it measures."""

from __future__ import annotations

import time

from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.gathered import Gathered
from qinspect.analysis.jobs.messages import (
    Progress,
    SamplesRun,
)

_PROGRESS_EVERY_S = 0.05


class Sender:
    """Sends results to the parent and keeps them, and holds back progress that comes too fast to read."""

    def __init__(self, link: Link, partial_results: bool, tensors: int) -> None:
        self.sent = Gathered()
        self._link = link
        self._partial_results = partial_results
        self._result_every_s = 1 + tensors / 1000  # the parent's work on a result grows with the model
        self._next_result_at = 0.0
        self._next_progress_at = 0.0

    def begin(self, stage: str) -> None:
        self._link.tell(Progress(stage))

    def progress(self, message: Progress | SamplesRun) -> None:
        if time.monotonic() > self._next_progress_at:
            self._link.tell(message)
            self._next_progress_at = time.monotonic() + _PROGRESS_EVERY_S

    @property
    def is_due(self) -> bool:
        """Whether the screen would like a partial result now."""
        return self._partial_results and time.monotonic() > self._next_result_at

    def send(self, result: object) -> None:
        self.sent.add(result)
        self._link.tell(result)
        self._next_result_at = time.monotonic() + self._result_every_s
