"""Checking many models at once. One that cannot be read hides no other's result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from qinspect.analysis.jobs.job import Update, run
from qinspect.errors import FileError, NothingQuantized, QinspectError
from qinspect.gate.acceptance import apply_settings
from qinspect.gate.baseline import read_baseline, write_baseline
from qinspect.gate.config import CheckSettings
from qinspect.gate.discovery import search
from qinspect.model.checked import Checked, LeftOut, Unreadable
from qinspect.model.inspection import Inspection
from qinspect.model.request import Request, is_random, sample_name
from qinspect.wording import listed

OnProgress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class _Task:
    request: Request
    named: bool
    """The user gave this model by name, so it is a mistake if nothing in it is quantized."""


def check(
    paths: Sequence[Path | str],
    request_of: Callable[[str], Request],
    settings_of: Callable[[Path | str], CheckSettings],
    progress: OnProgress = lambda stage, done, total: None,
    *,
    parallel: bool = False,
) -> Checked:
    """Check these models, and those in these folders. Each is checked with its own request and settings.

    `parallel` is only for a program of our own, since `multiprocessing` forks the caller or runs its script again.
    """
    is_named: dict[str, bool] = {}
    results: list[Inspection | Unreadable] = []
    passed_over: list[LeftOut] = []
    for path in map(Path, paths):
        entries = list(search(path))
        found = [each for each in entries if isinstance(each, Path)]
        passed_over += [each for each in entries if isinstance(each, LeftOut)]
        if not found:
            cause = "there is no model in this folder" + (", apart from what was left out" if entries else "")
            results.append(Unreadable(str(path), cause))
        for each in found:
            is_named[str(each)] = is_named.get(str(each), False) or each == path
    given = set(map(Path, paths))
    left_out = tuple(each for each in dict.fromkeys(passed_over) if Path(each.path) not in given)
    settings = {model: settings_of(model) for model in is_named}
    baselines = {file: read_baseline(Path(file)) for file in {each.baseline for each in settings.values()} if file}
    tasks = [
        _Task(settings[model].apply_to(static_unless_given_data(request_of(model))), named)
        for model, named in is_named.items()
    ]
    skipped = []
    for done, (model, result) in enumerate(zip(is_named, _inspect_all(tasks, progress, parallel), strict=True), 1):
        if result is None:
            skipped.append(model)
        elif isinstance(result, Unreadable):
            results.append(result)
        else:
            baseline = baselines.get(settings[model].baseline or "")
            results.append(apply_settings(result, settings[model], baseline, alone=len(tasks) == 1))
        progress("checking models", done, len(tasks))
    if not results:
        unseen = f" that was read; left out: {listed([each.path for each in left_out])}" if left_out else ""
        raise QinspectError(f"{', '.join(map(str, paths))}: nothing is quantized in any model here{unseen}")
    return Checked(tuple(results), tuple(skipped), left_out)


def accept(checked: Checked, baseline: Path) -> Checked:
    """Write these results into a baseline, and return them as a check against it would."""
    write_baseline(baseline, checked.inspections)
    settings = CheckSettings(baseline=str(baseline))
    accepted = read_baseline(baseline)
    results = [
        each if isinstance(each, Unreadable) else apply_settings(each, settings, accepted) for each in checked.results
    ]
    return checked._replace(results=tuple(results))


def static_unless_given_data(request: Request) -> Request:
    """The request, with measuring off unless it has data to measure on. A sample brings its own data.

    The rules alone need neither Numba nor a runtime.
    """
    given = request.inputs is not None or request.reference is not None or request.rank
    return dataclasses.replace(request, measure=given or sample_name(request.model) is not None)


def _inspect_all(tasks: list[_Task], progress: OnProgress, parallel: bool) -> Iterator[Inspection | Unreadable | None]:
    if len(tasks) > 1 and tasks[0].request.scheduler:
        return _on_cluster(tasks, tasks[0].request.scheduler)
    measuring = any(task.request.measure for task in tasks)  # one model then keeps every core busy
    if len(tasks) <= 1 or measuring or not parallel:
        return (_inspect(task, progress) for task in tasks)
    from qinspect.analysis.pools.processes import in_processes

    cause = "the process that read it died, perhaps for lack of memory"
    return in_processes(_inspect, tasks, lambda task: Unreadable(str(task.request.model), cause))


def _on_cluster(tasks: list[_Task], scheduler: str) -> Iterator[Inspection | Unreadable | None]:
    from qinspect.analysis.pools.scheduler import run_tasks

    for task, result in zip(tasks, run_tasks(_inspect, map(_for_a_worker, tasks), scheduler), strict=True):
        yield result and structs.replace(result, model=str(task.request.model))


def _for_a_worker(task: _Task) -> _Task:
    """The task with absolute paths, since a cluster's workers have working folders of their own."""
    request = task.request
    is_path = {
        **dict.fromkeys(("model", "reference", "encodings", "imatrix", "processor", "dumps"), True),
        "inputs": not is_random(request.inputs),
        "labels": isinstance(request.labels, str | Path) and Path(request.labels).is_file(),  # or an array's name
    }
    paths: dict[str, Any] = {}
    for name in filter(is_path.get, is_path):
        value = getattr(request, name)
        if isinstance(value, str | Path) and sample_name(value) is None:
            paths[name] = Path(value).absolute()
    return _Task(dataclasses.replace(request, scheduler=None, **paths), task.named)


def _inspect(task: _Task, progress: OnProgress | None = None) -> Inspection | Unreadable | None:
    """One model's inspection, or why it could not be read. None for a float model that was found in a folder."""
    model = str(task.request.model)

    def on_update(update: Update) -> None:
        if progress is not None:
            progress(update.stage, update.done, update.total)

    try:
        return run(task.request, on_update, timed=False)
    except NothingQuantized as error:
        return Unreadable(model, error.cause) if task.named else None
    except FileError as error:
        return Unreadable(model, error.cause if Path(error.path) == Path(model) else str(error))
    except QinspectError as error:
        return Unreadable(model, str(error))
    except MemoryError:
        return Unreadable(model, "there is not enough memory to check it")
    except Exception as error:
        return Unreadable(model, f"a fault in qinspect, {error!r}; `qinspect report` on this model shows where")
