"""The parent process's side of `extract`: it guards the user's files while a child writes a part of the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from qinspect import formats
from qinspect.analysis.jobs.asking import answering
from qinspect.analysis.jobs.child import Child, Link
from qinspect.analysis.jobs.extraction.region import find_region
from qinspect.analysis.jobs.job import check_device_options
from qinspect.analysis.jobs.messages import OnStudy
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.errors import FileError, RunError, about
from qinspect.files import scratch_folder
from qinspect.model.extraction import Extraction
from qinspect.model.request import Request
from qinspect.wording import FORMAT_NAMES


@dataclass(frozen=True, kw_only=True)
class ExtractSpec(OnStudy):
    tensor: str
    starts: tuple[str, ...]
    folder: Path
    """An empty folder to write to."""
    device: str | None = None
    dumps: Path | None = None

    def run(self, link: Link) -> None:
        from qinspect.analysis.jobs.extraction.child_side import extract

        extract(link, self)


def extract(request: Request, tensor: str, output: Path | str, starts: Sequence[str] = ()) -> Extraction:
    """Write the layer that makes a tensor, or the layers since `starts`, to a new folder. Raises QinspectError."""
    output = Path(output)
    request = replace(resolve(request), reference=None)
    check_device_options(request)
    study = RequestedStudy(request)
    if not formats.can_be_cut(study.graph):
        cause = f"extract takes ONNX, TFLite, OpenVINO IR and layer files, and not {FORMAT_NAMES[study.graph.format]}"
        raise FileError(study.graph.path, cause)
    find_region(study.graph, tensor, starts)  # a wrong name needs no runtime
    try:
        if output.exists() and not _is_replaceable(output):
            raise FileError(output, "it exists already, and nothing is ever replaced; name a new folder")
        with scratch_folder(output.parent) as scratch:
            draft = scratch / "draft"
            draft.mkdir()
            spec = ExtractSpec(
                study=study.spec,
                has_inputs=study.inputs is not None,
                score=None,
                tensor=tensor,
                starts=tuple(starts),
                folder=draft,
                device=request.device,
                dumps=None if request.dumps is None else Path(request.dumps),
            )
            written = _follow(spec, study, request)
            if output.exists():
                output.rmdir()  # this fails if a file has appeared in it since
            draft.rename(output)
    except OSError as error:
        raise FileError(output, f"cannot write it: {error.strerror or error}") from error
    return replace(
        written,
        model=output / written.model.name,
        inputs=output / written.inputs.name,
        expected=output / written.expected.name,
        device_output=written.device_output and output / written.device_output.name,
    )


def _is_replaceable(folder: Path) -> bool:
    """Whether it is an empty folder, and neither a link nor the one that the user is working in."""
    return folder.is_dir() and not (folder.is_symlink() or folder.samefile(Path.cwd()) or any(folder.iterdir()))


def _follow(spec: ExtractSpec, study: RequestedStudy, request: Request) -> Extraction:
    """Run the child to its end, and return its result."""
    try:
        with Child(spec) as child:
            messages = child.messages(answering(study, request), request.timeout_s)
            (written,) = (message for message in messages if isinstance(message, Extraction))
    except RunError as error:
        advice = "" if spec.has_inputs else " (the inputs were made up; try real ones with --inputs)"
        raise RunError(about(request.model, f"{error}{advice}; nothing was written")) from error
    return written
