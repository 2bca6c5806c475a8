from queue import SimpleQueue
from threading import Event

import pytest

from qinspect.analysis.jobs.child import Cancelled


class Jobs:
    """Stands in for the real job. Each one yields what the test sends, up to the update that is "done"."""

    def __init__(self):
        self.requests, self.cancelled, self._queue = [], Event(), SimpleQueue()

    def __call__(self, request, **_):
        self.requests.append(request)
        return self

    def send(self, *items):
        for item in items:
            self._queue.put(item)

    def cancel(self):
        self.cancelled.set()
        self.send(Cancelled("cancelled"))

    def __iter__(self):
        while not isinstance(item := self._queue.get(), Exception):
            yield item
            if item.stage == "done":
                return
        raise item


@pytest.fixture
def jobs(monkeypatch):
    monkeypatch.setattr("qinspect.analysis.jobs.job.Job", fake := Jobs())
    return fake
