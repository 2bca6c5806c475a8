"""The parent process's side of an inspection: it applies the rules while a child measures, and assembles the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qinspect.analysis.results.assembly import Assembly
from qinspect.analysis.study.opening import RequestedStudy, resolve, spec_of
from qinspect.errors import FileError, MissingExtra, RunError
from qinspect.model.inspection import Inspection
from qinspect.model.measurements import Measurements
from qinspect.model.request import Request

if TYPE_CHECKING:
    from qinspect.analysis.jobs.child import Child, Question
    from qinspect.analysis.jobs.gathered import Gathered

STOPPED = "Stopped before the end."


@dataclass(frozen=True)
class Update:
    stage: str
    done: int = 0
    total: int | None = None
    inspection: Inspection | None = None
    """The result so far, in default mode, if it has changed."""


class Job:
    """One inspection. Iterate it for updates; the last one holds the whole result, in default mode.

    If `earlier` had the same request apart from the target and ranking, its measurements are used again. So a new
    target runs no model, and a ranking runs only what ranking needs. Without `timed`, the result has the kernels
    and all findings, but no latency.
    """

    def __init__(
        self, request: Request, *, partial_results: bool = True, earlier: Job | None = None, timed: bool = True
    ) -> None:
        self._request = request
        self._partial_results = partial_results
        self._timed = timed
        self._child: Child | None = None
        self._cancelled = False
        self._study: RequestedStudy | None = None
        self._gathered: Gathered | None = None
        self._failure: str | None = None
        if earlier is not None and earlier._serves(request):
            self._study = earlier._study
            self._gathered = copy(earlier._gathered)
            self._failure = earlier._failure

    def _serves(self, request: Request) -> bool:
        """Whether what this job has measured holds for that request too."""
        mine = self._request
        same_data = mine.inputs is request.inputs
        same_options = replace(mine, inputs=None) == replace(request, inputs=None, target=mine.target, rank=mine.rank)
        return same_data and same_options and (self._failure is None or request.target != mine.target)

    def cancel(self) -> None:
        """End the child process, so that the iteration raises Cancelled. Any thread may call this."""
        self._cancelled = True
        if self._child is not None:
            self._child.cancel()

    def __iter__(self) -> Iterator[Update]:
        request = resolve(self._request)
        if request.rank and request.inputs is None and None in (request.imatrix, request.reference):
            raise FileError(request.model, "ranking runs the model, so it needs --inputs")
        check_device_options(request)
        with ExitStack() as stack:
            self._child = None
            if self._has_work_for_a_child(request):
                # It starts first, to load Numba and the runtime while this process applies the rules.
                self._child = stack.enter_context(self._start_child(request))
                if self._cancelled:
                    self._child.cancel()
            yield Update("reading the model")
            self._study = self._study or RequestedStudy(request)
            assembly = Assembly(self._request, request, self._study)
            if self._child is not None:
                yield from self._follow(self._child, assembly)
        yield Update("done", 1, 1, assembly.inspection(self._measurements(), final=True, failure=self._failure))

    def _measurements(self) -> Measurements:
        return Measurements() if self._gathered is None else self._gathered.measurements()

    def _has_work_for_a_child(self, request: Request) -> bool:
        if self._gathered is None:
            return request.measure
        ranking = self._measurements().ranking
        text_can_do_better = request.imatrix is not None and request.inputs is not None
        return (
            request.rank and self._failure is None and (ranking is None or (ranking.estimated and text_can_do_better))
        )

    def _start_child(self, request: Request) -> Child:
        from qinspect.analysis.jobs.asking import score_name
        from qinspect.analysis.jobs.child import Child
        from qinspect.analysis.jobs.messages import MeasureSpec

        spec = MeasureSpec(
            study=spec_of(request),
            has_inputs=request.inputs is not None,
            score=score_name(request),
            rank=request.rank,
            scheduler=request.scheduler,
            partial_results=self._partial_results,
            timed=self._timed,
            device=request.device,
            dumps=None if request.dumps is None else Path(request.dumps),
            measured=None if self._gathered is None else self._measurements().tensors,
        )
        return Child(spec)

    def _follow(self, child: Child, assembly: Assembly) -> Iterator[Update]:
        """Answer the child and gather its measurements, until it is done or its runtime fails."""
        from qinspect.analysis.jobs.asking import answering
        from qinspect.analysis.jobs.gathered import Gathered
        from qinspect.analysis.jobs.messages import NeedSuspects, NeedText, Progress, ReferenceRead, SamplesRun

        study = assembly.study
        answer_for_data = answering(study, assembly.request)

        def answer(question: Question[Any]) -> object:
            if isinstance(question, NeedText):
                return study.text
            return assembly.suspects() if isinstance(question, NeedSuspects) else answer_for_data(question)

        gathered = self._gathered = self._gathered or Gathered()
        self._failure = STOPPED
        if self._partial_results:
            yield Update("loading kernels", inspection=assembly.inspection(gathered.measurements(), final=False))
        latest = Update("measuring weights")
        try:
            for message in child.messages(answer, assembly.request.timeout_s):
                if isinstance(message, Progress):
                    latest = Update(message.stage, message.done, message.total)
                    yield latest
                elif isinstance(message, SamplesRun):
                    latest = Update("running samples", message.count, study.inputs.total if study.inputs else None)
                    yield latest
                else:
                    gathered.add(message)
                    if self._partial_results and not isinstance(message, ReferenceRead):
                        yield replace(latest, inspection=assembly.inspection(gathered.measurements(), final=False))
            self._failure = None
        except (RunError, MissingExtra) as error:
            self._failure = str(error)


def check_device_options(request: Request) -> None:
    if request.device is None and request.dumps is None:
        return
    option = "--dumps" if request.device is None else "--device"
    if request.device is not None and request.dumps is not None:
        raise FileError(request.model, "--device and --dumps both give a device's tensors; leave one out")
    if request.inputs is None:
        raise FileError(request.model, f"{option} compares runs on the same samples, so it needs --inputs")
    if request.scheduler is not None:
        raise FileError(request.model, f"{option} works on this machine only; leave out --scheduler")


def run(request: Request, on_update: Callable[[Update], object] | None = None, *, timed: bool = True) -> Inspection:
    """Do the whole job, and give the result in the request's mode."""
    for update in Job(request, partial_results=False, timed=timed):
        if on_update is not None:
            on_update(update)
    assert update.inspection is not None
    return update.inspection.with_strict(request.strict)
