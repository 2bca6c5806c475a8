"""Opens the study that a Request asks for, in the user's own process."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from qinspect.analysis.study.study import Study, StudySpec
from qinspect.backends.records import TARGETS
from qinspect.errors import FileError, QinspectError
from qinspect.formats import is_encodings
from qinspect.model.request import OUTPUT_KINDS, SCORES, Preprocessing, Request, is_random, sample_name

if TYPE_CHECKING:
    from qinspect.inputs import Inputs
    from qinspect.inputs.text import Text


def resolve(request: Request) -> Request:
    """The request with paths in place of `sample:NAME`. A sample brings its reference and inputs."""
    if request.target is not None and request.target not in TARGETS:
        raise QinspectError(f"unknown target {request.target!r}; choose from {', '.join(TARGETS)}")
    if not callable(request.score) and request.score not in SCORES:
        raise QinspectError(f"unknown score {request.score!r}; choose from {', '.join(SCORES)}")
    for kind in request.output_kinds.values():
        if kind not in OUTPUT_KINDS:
            raise QinspectError(f"unknown kind of output {kind!r}; choose from {', '.join(OUTPUT_KINDS)}")
    name = sample_name(request.model)
    if name is None:
        return _with_float_model(request)
    from qinspect_samples import samples

    known = samples()
    if name not in known:
        raise FileError(request.model, f"there is no such sample; choose from {', '.join(known)}")
    sample = known[name]
    takes_own_inputs = request.inputs is None and (request.rank or sample.brings_inputs)
    inputs = sample.inputs if takes_own_inputs else request.inputs
    return replace(request, model=sample.model, reference=request.reference or sample.reference, inputs=inputs)


def _with_float_model(request: Request) -> Request:
    """A model with encodings is its own reference. Encodings that are given as the model apply to the reference."""
    if request.encodings is not None:
        return replace(request, reference=request.reference or request.model)
    if request.reference is not None and is_encodings(Path(request.model)):
        return replace(request, model=request.reference, encodings=request.model)
    return request


def spec_of(request: Request) -> StudySpec:
    """The files of a resolved request."""
    reference = None if request.reference is None else Path(request.reference)
    imatrix = None if request.imatrix is None else Path(request.imatrix)
    encodings = None if request.encodings is None else Path(request.encodings)
    kinds = tuple(request.output_kinds.items())
    return StudySpec(Path(request.model), reference, request.resolver, kinds, imatrix, encodings)


class RequestedStudy(Study):
    """A study whose inputs are the user's own data. A child process asks this one for its batches."""

    inputs: Inputs | None
    text: Text | None = None
    """What a checkpoint runs on, in place of `inputs`."""

    def __init__(self, request: Request) -> None:
        """`request` must be resolved. If it asks for no measuring, its inputs stay closed."""
        super().__init__(spec_of(request))
        if request.inputs is None or not request.measure:
            return
        if self.graph.format == "encodings":
            raise FileError(self.graph.path, "it has no layers to run; give the float model, and this as --encodings")
        if self.graph.target == "checkpoint":
            if request.device is not None or request.dumps is not None:
                raise FileError(
                    self.graph.path, "a checkpoint has no layers to compare; leave out --device and --dumps"
                )
            self.text = _open_text(request)
        else:
            from qinspect.inputs import open_inputs

            if request.dumps is not None and is_random(request.inputs):
                raise FileError(request.dumps, "dumps are compared on the inputs that the device had, not random ones")
            self.inputs = open_inputs(
                self.graph,
                request.inputs,
                max_samples=request.max_samples,
                preprocessing=request.preprocessing,
                labels=request.labels,
                processor=request.processor,
            )

    @property
    def files(self) -> list[Path]:
        """The files of the model and of the inputs. Only a process that reads the reference knows all of its files."""
        return [*self.graph.all_files, *self.data_files]

    @property
    def data_files(self) -> list[Path]:
        """The files of the inputs, and the importance matrix."""
        data = self.inputs or self.text
        return [*(data.files if data else ()), *filter(None, [self.spec.imatrix])]


def _open_text(request: Request) -> Text:
    from qinspect.inputs.text import open_text

    unused = {
        "--labels": request.labels is not None,
        "--processor": request.processor is not None,
        "--output": any(kind != "tokens" for kind in request.output_kinds.values()),
        "a --score other than kl": request.score not in (Request.score, "kl"),
        "--mean, --std or a channel order": request.preprocessing != Preprocessing(),
    }
    for option, is_given in unused.items():
        if is_given:
            raise FileError(request.model, f"a checkpoint runs on text, which has no use for {option}; leave it out")
    if request.rank and request.reference is None:
        raise FileError(request.model, "ranking a checkpoint's weights needs the float model as --reference")
    return open_text(request.inputs, request.max_samples)
