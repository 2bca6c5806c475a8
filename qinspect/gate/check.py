"""Checking many models at once. One that cannot be read hides no other's result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from qinspect.analysis.jobs.job import run
from qinspect.errors import FileError, NothingQuantized, QinspectError
from qinspect.gate.baseline import read_baseline, write_baseline
from qinspect.gate.config import CheckSettings
from qinspect.gate.discovery import models_in
from qinspect.gate.verdict import judge
from qinspect.model.checked import Checked
from qinspect.model.inspection import Coverage, Inspection
from qinspect.model.request import Request, sample_name

OnProgress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class _Task:
    request: Request
    named: bool
    """The user gave this model by name, so it is a mistake if nothing in it is quantized."""


def check(
    paths: Sequence[Path | str],
    request: Request,
    settings_of: Callable[[Path | str], CheckSettings],
    progress: OnProgress = lambda stage, done, total: None,
    *,
    parallel: bool = False,
) -> Checked:
    """Check these models, and those in these folders. `request` says what to check each with; its model is not used.

    `parallel` is only for a program of our own, since `multiprocessing` forks the caller or runs its script again.
    """
    models: dict[str, bool] = {}
    inspections, skipped = [], []
    for path in map(Path, paths):
        found = models_in(path) if path.is_dir() else [path]
        models |= {str(model): models.get(str(model), False) or model == path for model in found}
        if not found:
            inspections.append(_unread(path, "there is no model in this folder"))
    settings = {model: settings_of(model) for model in models}
    baselines = {file: read_baseline(Path(file)) for file in {each.baseline for each in settings.values()} if file}
    tasks = [
        _Task(settings[model].apply_to(static_unless_given_data(dataclasses.replace(request, model=model))), named)
        for model, named in models.items()
    ]
    for done, (model, result) in enumerate(zip(models, _inspect_all(tasks, progress, parallel), strict=True), 1):
        if result is None:
            skipped.append(model)
        elif result.format:
            baseline = baselines.get(settings[model].baseline or "")
            inspections.append(judge(result, settings[model], baseline, alone=len(models) == 1))
        else:
            inspections.append(result)
        progress("checking models", done, len(tasks))
    if not inspections:
        raise QinspectError(f"{', '.join(map(str, paths))}: nothing is quantized in any model here")
    return Checked(tuple(inspections), tuple(skipped))


def accept(checked: Checked, baseline: Path) -> Checked:
    """Write these results into a baseline, and return them as a check against it would."""
    write_baseline(baseline, checked.inspections)
    settings, accepted = CheckSettings(baseline=str(baseline)), read_baseline(baseline)
    return checked._replace(inspections=tuple(judge(each, settings, accepted) for each in checked.inspections))


def static_unless_given_data(request: Request) -> Request:
    """With nothing to measure on, the rules need neither Numba nor a runtime. A sample brings its own data."""
    given = request.inputs is not None or request.reference is not None or request.rank
    return dataclasses.replace(request, measure=given or sample_name(request.model) is not None)


def _inspect_all(tasks: list[_Task], progress: OnProgress, parallel: bool) -> Iterator[Inspection | None]:
    if len(tasks) > 1 and (scheduler := tasks[0].request.scheduler):
        return _on_cluster(tasks, scheduler)
    measuring = any(task.request.measure for task in tasks)  # one model then keeps every core busy
    if len(tasks) <= 1 or measuring or not parallel:
        return (_inspect(task, progress) for task in tasks)
    from qinspect.analysis.pools.processes import in_processes

    cause = "the process that read it died, perhaps for lack of memory"
    return in_processes(_inspect, tasks, lambda task: _unread(task.request.model, cause))


def _on_cluster(tasks: list[_Task], scheduler: str) -> Iterator[Inspection | None]:
    from qinspect.analysis.pools.scheduler import run_tasks

    def portable(task: _Task) -> _Task:
        paths: dict[str, Any] = {name: getattr(task.request, name) for name in ("model", "reference", "inputs")}
        for name, path in paths.items():
            if isinstance(path, str | Path) and sample_name(path) is None:
                paths[name] = Path(path).absolute()
        return _Task(dataclasses.replace(task.request, scheduler=None, **paths), task.named)

    for task, result in zip(tasks, run_tasks(_inspect, map(portable, tasks), scheduler), strict=True):
        yield result and structs.replace(result, model=str(task.request.model))


def _inspect(task: _Task, progress: OnProgress | None = None) -> Inspection | None:
    """None for a float model that was found in a folder."""
    try:
        return run(task.request, progress and (lambda update: progress(update.stage, update.done, update.total)))
    except NothingQuantized as error:
        return _unread(task.request.model, error.cause) if task.named else None
    except FileError as error:
        return _unread(task.request.model, error.cause if Path(error.path) == Path(task.request.model) else str(error))
    except QinspectError as error:
        return _unread(task.request.model, str(error))
    except MemoryError:
        return _unread(task.request.model, "there is not enough memory to check it")
    except Exception as error:
        return _unread(
            task.request.model, f"a fault in qinspect, {error!r}; `qinspect report` on this model shows where"
        )


def _unread(model: Path | str, cause: str) -> Inspection:
    return Inspection(model=str(model), format="", target="", coverage=Coverage(failure=cause))
