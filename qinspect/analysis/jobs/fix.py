"""The parent process's side of `fix`: it guards the user's files while a child repairs a copy."""

from __future__ import annotations

import filecmp
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from os.path import realpath
from pathlib import Path
from shutil import copyfile
from typing import Any

from msgspec import structs

from qinspect import formats
from qinspect.analysis.jobs.asking import answering
from qinspect.analysis.jobs.child import Assignment, Child
from qinspect.analysis.jobs.job import Update
from qinspect.analysis.jobs.messages import Progress, ReferenceRead, Repaired
from qinspect.analysis.jobs.repair_spec import repair_spec, runs_on_sample_inputs
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.analysis.tune.editing import check_copy_name
from qinspect.errors import FileError, QinspectError, RunError
from qinspect.files import refuse_overwriting, scratch_folder, staged
from qinspect.formats.copying import places_of_side_files
from qinspect.model.encoded import EncodedGraph
from qinspect.model.graph import Graph
from qinspect.model.mix import Mix
from qinspect.model.repair import Repair, RepairLimits
from qinspect.model.request import Request

_ADVICE_COSTS_MORE = (
    "The advice leaves whole layers in float, with their weights. Its model may be larger and slower than this one, "
    "and past your limits, so measure it with `qinspect report`."
)


def fix(
    request: Request,
    output: Path | str | None,
    budget: int | None = None,
    on_update: Callable[[Update], object] | None = None,
    *,
    trust_inputs: bool = False,
    limits: RepairLimits | None = None,
    advice: Path | None = None,
    also_read: Iterable[Path] = (),
) -> Repair:
    """Write a repaired copy, if it is shown to be no worse. Raises QinspectError if the job cannot be done.

    `budget` caps how many activation quantizers are widened or removed. `advice` is written only with the model.
    Nothing replaces a file that the job read, or one in `also_read`. To cancel, raise from `on_update`.
    A checkpoint's result is a `Mix`. It can do without an output, and get advice with no model, as a .pt2 file can.
    """
    if budget is not None and budget < 0:
        raise QinspectError(f"the budget cannot be negative, as {budget} is")
    limits = limits or RepairLimits()
    _check_limits(limits)
    name = str(request.model)
    trust_inputs = trust_inputs or runs_on_sample_inputs(request)
    request = resolve(request)
    output = None if output is None else Path(output)
    study = RequestedStudy(request)
    read = [*study.files, *also_read, *map(Path, filter(None, [request.reference]))]
    refuse_overwriting(filter(None, [output, advice]), read)
    if study.graph.target == "checkpoint":
        from qinspect.analysis.jobs.mixing import check_mixing

        check_mixing(study, request, budget, limits, output, advice)
        mix = _fix_checkpoint(study, request, limits, output, advice, read, on_update)
        return structs.replace(mix, model=name)
    is_advice_only = output is None and advice is not None and study.graph.format == "pytorch"
    if output is None and not is_advice_only:
        raise FileError(name, "give -o, the name of the repaired copy")
    if request.imatrix is not None:
        raise FileError(name, "an importance matrix is for a GGUF model; leave out --imatrix")
    limits = _for_advice(limits, advice)
    with scratch_folder() as scratch, ExitStack() as writing:
        output = output or scratch / study.graph.path.name
        check_copy_name(study.graph, output)
        _check_advice_name(advice, [output])
        draft = writing.enter_context(staged(output, read))
        advice_draft = advice and writing.enter_context(staged(advice, read))
        spec = repair_spec(study, request, budget, limits, scratch, draft, trust_inputs=trust_inputs)
        repair, reference_files = _follow(spec, study, request, on_update, name)
        read += [*reference_files, *study.files]  # an iterator's files are known only now
        is_copy = repair.output is not None and not repair.changes
        if is_copy and isinstance(study.graph, EncodedGraph):
            formats.write(study.graph, (), draft)  # the float model stays where it is
            is_copy = False
        copies = _side_files_to_copy(study.graph, output) if is_copy else {}
        written = [output, *copies.values(), *(output.with_name(file.name) for file in draft.parent.iterdir())]
        refuse_overwriting(filter(None, [*written, advice]), read)
        _check_advice_name(advice, written)
        if is_copy:
            copyfile(study.graph.path, draft)
        for file, place in copies.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            copyfile(file, writing.enter_context(staged(place, read)))
        if advice_draft and repair.output:
            advice_draft.write_text(json.dumps(repair.advice, indent=2) + "\n", encoding="utf-8")
            if _skips_layers(repair.advice):
                repair = structs.replace(repair, notes=(*repair.notes, _ADVICE_COSTS_MORE))
    return structs.replace(repair, model=name, output=repair.output and str(advice if is_advice_only else output))


def _fix_checkpoint(
    study: RequestedStudy,
    request: Request,
    limits: RepairLimits,
    output: Path | None,
    advice: Path | None,
    read: list[Path],
    on_update: Callable[[Update], object] | None,
) -> Mix:
    """Choose a checkpoint's types, and write the model or the advice.

    Scratch files are as large as the model, so they go beside the output.
    """
    from qinspect.analysis.jobs.mixing import mix_spec

    if output is not None:
        check_copy_name(study.graph, output)
        _check_advice_name(advice, [output])
    with ExitStack() as writing:
        draft = output and writing.enter_context(staged(output, read))
        advice_draft = advice and writing.enter_context(staged(advice, read))
        scratch = writing.enter_context(scratch_folder(output.parent if output else None))
        spec = mix_spec(study, request, limits, scratch, draft)
        mix, reference_files = _follow(spec, study, request, on_update, str(request.model))
        assert isinstance(mix, Mix)
        refuse_overwriting(filter(None, [output, advice]), reference_files)
        if draft and mix.output is None:
            draft.unlink(missing_ok=True)
        if advice_draft and mix.advice_text is not None:
            advice_draft.write_text(mix.advice_text, encoding="utf-8")
            mix = structs.replace(mix, advice_file=str(advice))
    return structs.replace(mix, output=mix.output and str(output), is_advice_only=output is None)


def _check_limits(limits: RepairLimits) -> None:
    stated = {"latency": limits.max_latency, "size": limits.max_size, "time": limits.time_limit_s}
    for name, limit in stated.items():
        if limit is not None and not limit > 0:
            raise QinspectError(f"the limit on {name} must be above 0, and {limit} is not")


def _for_advice(limits: RepairLimits, advice: Path | None) -> RepairLimits:
    """The limits to use. A vendor's quantizer has no settings for a rebuild, so advice rules one out."""
    if advice is not None and limits.rebuild:
        raise QinspectError("a rebuilt model gives no advice; leave out --rebuild or --advice")
    return limits if advice is None else structs.replace(limits, rebuild=False)


def _skips_layers(advice: Mapping[str, Any]) -> bool:
    """Whether advice for onnxruntime or NNCF names layers to leave in float."""
    return bool(advice.get("nodes_to_exclude") or advice.get("ignored_scope", {}).get("names"))


def _check_advice_name(advice: Path | None, model_files: Iterable[Path]) -> None:
    if advice is not None and any(realpath(advice) == realpath(file) for file in model_files):
        raise FileError(advice, "this is one of the repaired model's files; choose another name for the advice")


def _side_files_to_copy(graph: Graph, output: Path) -> dict[Path, Path]:
    """Where each side file goes for an exact copy, unless it is there already.

    A file that keeps its name may meet another model's, which the user never asked to replace.
    """
    copies = {}
    for file, place in places_of_side_files(graph, output).items():
        if place.is_file() and filecmp.cmp(file, place, shallow=False):
            continue
        if place.exists() and not place.name.startswith(f"{output.stem}."):
            raise FileError(place, f"the copy needs this name for {file}; write it to another folder")
        copies[file] = place
    return copies


def _follow(
    spec: Assignment, study: RequestedStudy, request: Request, on_update: Callable[[Update], object] | None, name: str
) -> tuple[Repair, tuple[Path, ...]]:
    """Run the child to its end. Returns its result, and the files of the reference, which only it has read."""
    reference_files: tuple[Path, ...] = ()
    try:
        with Child(spec) as child:
            for message in child.messages(answering(study, request), request.timeout_s):
                if isinstance(message, Repaired):
                    repair = message.repair
                elif isinstance(message, ReferenceRead):
                    reference_files = message.files
                elif isinstance(message, Progress) and on_update is not None:
                    on_update(Update(message.stage, message.done, message.total))
    except RunError as error:
        raise FileError(name, f"{error}; nothing was written") from error
    return repair, reference_files
