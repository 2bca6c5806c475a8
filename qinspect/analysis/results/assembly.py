"""Puts a Graph, its findings and its measurements together as one Inspection."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import structs

from qinspect import __version__, rules
from qinspect.analysis.results.arguments import arguments
from qinspect.analysis.results.describe import describe, describe_floats
from qinspect.analysis.results.naming import Naming
from qinspect.analysis.results.ordering import worst_first
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.backends.records import TARGETS
from qinspect.model.encoded import default_target
from qinspect.model.inspection import Coverage, Inspection, Provenance
from qinspect.model.measurements import Measurements
from qinspect.model.request import Request, Thresholds, sample_name
from qinspect.model.sample_files import without_samples_folder
from qinspect.model.synthetic import measurements_to_judge, unjudged_outputs
from qinspect.model.weight_types import CHECKPOINT_FORMATS, weight_types
from qinspect.rules.facts.saturation import describe_harmless_losses
from qinspect.wording import counted


class Assembly:
    """Holds what the file alone shows, and makes an Inspection of it with any measurements."""

    def __init__(self, asked: Request, request: Request, study: RequestedStudy) -> None:
        """`asked` is the request as the user gave it, and `request` has a sample's files filled in."""
        self.asked = asked
        self.request = request
        self.study = study
        self.graph = study.graph
        self.target = request.target or default_target(self.graph)
        self.verdict = study.verdict(self.target)
        self.naming = Naming(self.graph)
        self.tensors = describe(self.graph, self.naming, self.verdict.proved, self.verdict.invalid)
        self.size_bytes = self.graph.file_bytes
        self.weight_types = weight_types(self.graph.tensors) if self.graph.format in CHECKPOINT_FORMATS else ()

    def inspection(self, measured: Measurements, *, final: bool, failure: str | None = None) -> Inspection:
        graph = self.graph
        request = self.request
        thresholds = request.thresholds if final else Thresholds()
        if not TARGETS[self.target].on_cpu:
            measured = structs.replace(measured, outputs=measured.unoptimized, optimized=())
        if final and failure is None and request.labels is not None and measured.samples:
            failure = _why_no_accuracy(measured)
        is_synthetic = self.study.inputs is not None and self.study.inputs.is_synthetic
        judged = measurements_to_judge(graph, measured) if is_synthetic else measured
        findings = rules.review(graph, self.target, self.verdict, judged, thresholds)
        matched = {name for name, measurement in measured.tensors.items() if measurement.is_compared}
        compared = request.reference is not None and bool(measured.tensors)
        on_outputs = unjudged_outputs(measured) if is_synthetic else describe_harmless_losses(measured)
        coverage = Coverage(
            samples=measured.samples,
            synthetic=is_synthetic,
            matched=len(matched) if compared else None,
            unmatched=tuple(name for name in measured.tensors if name not in matched) if compared else (),
            notes=(*graph.unread, *measured.notes, *on_outputs),
            unchecked=tuple(_unchecked(self.verdict, measured)),
            failure=failure,
        )
        return Inspection(
            model=str(self.asked.model),
            format=graph.format,
            target=self.target,
            findings=findings,
            tensors=worst_first(self.tensors, findings, measured.tensors, measured.impacts),
            float_tensors=describe_floats(graph, measured.float_tensors),
            outputs=judged.outputs,
            speed=measured.speed and self.naming.placed(measured.speed),
            device=measured.device,
            text=measured.text,
            size_bytes=self.size_bytes,
            weight_types=self.weight_types,
            metadata=graph.metadata.values,
            ranking=measured.ranking,
            coverage=coverage,
            provenance=self._provenance(measured),
        )

    def suspects(self) -> set[str]:
        return {name for finding in self.verdict.findings if finding.severity != "note" for name in finding.tensors}

    def _provenance(self, measured: Measurements) -> Provenance:
        request = self.request
        inputs = self.study.inputs or self.study.text
        files = _as_typed(self.graph.all_files, self.graph.path)
        if measured.reference_files:
            files += _as_typed(map(Path, measured.reference_files), Path(measured.reference_files[0]))
        files += self.study.data_files
        options = {
            "score": getattr(request.score, "__name__", request.score) if request.rank else None,
            "max_samples": request.max_samples,
            "labels": request.labels if isinstance(request.labels, str | Path) else None,
            "resolver": request.resolver,
            "device": request.device,
            "dumps": request.dumps,
            "imatrix": request.imatrix,
            "encodings": request.encodings,
            "output": ", ".join(f"{name}={kind}" for name, kind in request.output_kinds.items()) or None,
            "rank": request.rank or None,
        }
        libraries: dict[str, str] = {
            name: sys.modules[name].__version__ for name in ("numpy", "onnx") if name in sys.modules
        }
        shown = without_samples_folder if sample_name(self.asked.model) else str
        return Provenance(
            reference=None if request.reference is None else shown(str(request.reference)),
            inputs=shown(inputs.description) if inputs else None,
            preprocessing=self.study.inputs.preprocessing if self.study.inputs else None,
            runtime=measured.runtime,
            arguments=arguments(self.asked),
            files=tuple(shown(str(file)) for file in dict.fromkeys(files) if file.is_file()),
            versions={"qinspect": __version__, "python": sys.version.split()[0], **libraries},
            options={
                name: str(value) for name, value in (options | vars(request.thresholds)).items() if value is not None
            },
        )


def _unchecked(verdict: rules.FileVerdict, measured: Measurements) -> Iterator[str]:
    """A phrase for each part that the verdict does not cover."""
    if verdict.hits["partly-checked"]:
        yield "the quantized parts that could not be read"
    yield from (f"output {name}" for name in measured.uncompared)
    if (run := measured.device) is not None:
        yield from (f"output {name} on the device" for name in run.unseen)
        if run.samples_left_out:
            yield f"{counted(run.samples_left_out, 'sample')} on the device"


def _as_typed(files: Iterable[Path], model: Path) -> list[Path]:
    """The paths of a model's files, by way of the model's path as the user typed it.

    Readers make paths absolute, and a report with those would send the user's home folder to whoever reads it.
    """
    folder = model if model.is_dir() else model.parent
    spellings = folder.absolute().parts, folder.resolve().parts

    def typed(file: Path) -> Path:
        for start in spellings:
            if file.parts[: len(start)] == start:
                return folder.joinpath(*file.parts[len(start) :])
        return file

    return list(map(typed, files))


def _why_no_accuracy(measured: Measurements) -> str | None:
    if any(output.accuracy is not None for output in measured.outputs):
        return None
    if not measured.reference_files:
        return "accuracy is measured beside the float model's, so --labels needs --reference"
    return (
        "the labels fit no output: there must be one for each row of class scores, from 0 to the last class. "
        "If an output holds such scores, say so with --output NAME=classes"
    )
