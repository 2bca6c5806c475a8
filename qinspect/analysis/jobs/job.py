"""One inspection from start to end: file, Graph, measurements and findings, Inspection."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from qinspect import formats
from qinspect.analysis.results.assembly import Assembly
from qinspect.backends.records import TARGETS
from qinspect.errors import FileError, MissingExtra, NothingQuantized, QinspectError, RunError
from qinspect.model.graph import Graph
from qinspect.model.inspection import Inspection
from qinspect.model.measurements import Measurements
from qinspect.model.request import SCORES, Request

if TYPE_CHECKING:
    from qinspect.analysis.jobs.child import Child
    from qinspect.inputs import Batch, Inputs


@dataclass(frozen=True)
class Update:
    stage: str
    done: int = 0
    total: int | None = None
    inspection: Inspection | None = None
    """The result so far, in default mode, if it has changed."""


def resolve(request: Request) -> Request:
    """The request with paths in place of `sample:NAME`. A sample brings its reference and inputs."""
    if request.target is not None and request.target not in TARGETS:
        raise QinspectError(f"unknown target {request.target!r}; choose from {', '.join(TARGETS)}")
    if not callable(request.score) and request.score not in SCORES:
        raise QinspectError(f"unknown score {request.score!r}; choose from {', '.join(SCORES)}")
    prefix, _, name = str(request.model).partition(":")
    if prefix != "sample":
        return request
    from qinspect_samples import samples

    if name not in (known := samples()):
        raise FileError(request.model, f"there is no such sample; choose from {', '.join(known)}")
    sample = known[name]
    inputs = sample.inputs if request.inputs is None else request.inputs
    return replace(request, model=sample.model, reference=request.reference or sample.reference, inputs=inputs)


def read_quantized(path: Path | str) -> Graph:
    graph = formats.read(Path(path))
    if not graph.quantized and graph.unread:
        raise FileError(path, f"no quantized tensor could be read: {'; '.join(graph.unread)}")
    if not graph.quantized:
        raise NothingQuantized(path, "nothing in it is quantized; a float model goes after --reference")
    return graph


def open_inputs(graph: Graph, request: Request) -> Inputs | None:
    if request.inputs is None:
        return None
    from qinspect import inputs

    return inputs.open_inputs(
        graph, request.inputs, max_samples=request.max_samples, preprocessing=request.preprocessing
    )


def for_child(request: Request) -> Request:
    """The request without what may not pickle. The child asks for those, and needs only to know that they exist."""
    score = "" if callable(request.score) else request.score
    return replace(request, inputs=None if request.inputs is None else True, score=score)


class Job:
    """Iterate it for updates. The last one holds the whole result, in default mode."""

    def __init__(self, request: Request, *, partial_results: bool = True) -> None:
        self._name = str(request.model)
        self._request = request
        self._partial_results = partial_results
        self._child: Child | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """End the child process, so that the iteration raises Cancelled. Any thread may call this."""
        self._cancelled = True
        if self._child is not None:
            self._child.cancel()

    def __iter__(self) -> Iterator[Update]:
        request, measured, failure = resolve(self._request), Measurements(), None
        if request.rank and request.inputs is None:
            raise FileError(request.model, "ranking runs the model, so it needs --inputs")
        with ExitStack() as stack:
            if request.measure:
                from qinspect.analysis.jobs.child import Child

                # It starts first, to load Numba and the runtime while this process applies the rules.
                task = "qinspect.analysis.jobs.measuring:measure_model"
                self._child = stack.enter_context(Child(task, for_child(request), self._partial_results))
                if self._cancelled:
                    self._child.cancel()
            yield Update("reading the model")
            graph = read_quantized(request.model)
            assembly = Assembly(self._name, request, graph, open_inputs(graph, request) if request.measure else None)
            if self._child is not None:
                if self._partial_results:
                    yield Update("loading kernels", inspection=assembly.inspection(measured, final=False))
                total = assembly.inputs.total if assembly.inputs else None
                questions = answers(assembly.inputs, request) | {"suspects": assembly.suspects}
                try:
                    for message in self._child.messages(questions, request.timeout_s):
                        if not isinstance(message, Measurements):
                            update = Update(*message)
                            yield replace(update, total=total) if update.stage == "running samples" else update
                            continue
                        measured = structs.replace(message, tensors=measured.tensors | message.tensors)
                        if self._partial_results:
                            stage = "running samples" if measured.samples else "measuring weights"
                            yield Update(stage, measured.samples, total, assembly.inspection(measured, final=False))
                except (RunError, MissingExtra) as error:
                    failure = str(error)
        yield Update("done", 1, 1, assembly.inspection(measured, final=True, failure=failure))


def answers(inputs: Inputs | None, request: Request) -> dict[str, Callable[..., Any]]:
    """What a child may ask for: the next batches, none at the end; and the user's score of two runs' outputs."""
    batches, score = iter(inputs or ()), request.score
    scoring = {"score": lambda *runs: float(score(*runs))} if callable(score) else {}
    return {"batches": lambda: _next_few(batches), **scoring}


def _next_few(batches: Iterator[Batch]) -> list[Batch]:
    """A question costs as much as running a small batch does, so small ones travel together."""
    from qinspect.inputs import next_few

    return next_few(batches, 32, 1 << 22)


def run(request: Request, on_update: Callable[[Update], object] | None = None) -> Inspection:
    """Do the whole job, and give the result in the request's mode."""
    for update in Job(request, partial_results=False):
        if on_update is not None:
            on_update(update)
    assert update.inspection is not None
    return update.inspection.with_strict(request.strict)
