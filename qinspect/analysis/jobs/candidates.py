"""The parent process's side of a search for candidates, whose files it keeps until the user has chosen."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from shutil import copyfile
from threading import Lock

from qinspect import formats
from qinspect.analysis.jobs.asking import answering
from qinspect.analysis.jobs.child import Cancelled, Child
from qinspect.analysis.jobs.messages import Progress, ReferenceRead, Repaired
from qinspect.analysis.jobs.repair_spec import repair_spec, runs_on_sample_inputs
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.analysis.tune.editing import check_copy_name
from qinspect.files import refuse_overwriting, scratch_folder, staged
from qinspect.model.encoded import EncodedGraph, parameters_file
from qinspect.model.repair import Repair, RepairLimits
from qinspect.model.request import Request


class CandidateSearch:
    """Iterate it once, for its progress and for the Repair as that gains candidates.

    The request needs a reference and inputs. Any thread may call `stop`, `save` and `close`.
    """

    def __init__(self, request: Request, budget: int | None = None, *, trust_inputs: bool = False) -> None:
        self._request = request
        self._budget = budget
        self._trust_inputs = trust_inputs or runs_on_sample_inputs(request)
        self._reference_files: tuple[Path, ...] = ()
        self._lock = Lock()
        """It is held while files or the child are made or removed."""
        self._is_stopped = False
        self._running = ExitStack()
        self._keeping = ExitStack()

    def __iter__(self) -> Iterator[Progress | Repair]:
        request = resolve(self._request)
        self._study = RequestedStudy(request)
        try:
            for message in self._start(request).messages(answering(self._study, request), request.timeout_s):
                if isinstance(message, Repaired):
                    yield message.repair
                elif isinstance(message, ReferenceRead):
                    self._reference_files = message.files
                elif isinstance(message, Progress):
                    yield message
        finally:
            self.stop()

    def _start(self, request: Request) -> Child:
        with self._lock:
            if self._is_stopped:
                raise Cancelled("cancelled")
            self._shelf = self._keeping.enter_context(scratch_folder())
            scratch = self._running.enter_context(scratch_folder())
            spec = repair_spec(
                self._study,
                request,
                self._budget,
                RepairLimits(),
                scratch,
                self._shelf,
                trust_inputs=self._trust_inputs,
            )
            child = self._running.enter_context(Child(replace(spec, explores=True)))
            self._running.callback(child.cancel)
            return child

    def stop(self) -> None:
        """End the child, and remove its working files. The candidates so far can still be saved."""
        with self._lock:
            self._is_stopped = True
            self._running.close()

    def close(self) -> None:
        """Stop, and remove the candidates' files. It waits for a save that is under way."""
        self.stop()
        with self._lock:
            self._keeping.close()

    def save(self, index: int, output: Path) -> None:
        """Write the candidate with this index, which is not the original. Nothing replaces a file that the job read."""
        read = [*self._study.files, *self._reference_files]
        refuse_overwriting([output], read)
        check_copy_name(self._study.graph, output)
        with self._lock, staged(output, read) as draft:
            original = self._study.graph
            graph = formats.read_copy(original, self._shelf / str(index) / parameters_file(original).name)
            if graph.files or isinstance(graph, EncodedGraph):
                formats.write(graph, (), draft)  # it names the side files after the copy
            else:
                copyfile(graph.path, draft)
