"""The command to run next, with which the verdict ends."""

from __future__ import annotations

import shlex
from pathlib import PurePath
from typing import NamedTuple

from qinspect.model import judge
from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection
from qinspect.model.repair import LATENCY_NOISE
from qinspect.report.content.device import device_rows
from qinspect.report.content.rulebook import DEVICE_MISMATCH, MISMATCH, NOT_COMPARED, OF_SPEED, THRESHOLDS
from qinspect.report.content.speed import slowdown

_SUFFIXES = {"onnx": ".onnx", "openvino": ".xml", "tflite": ".tflite", "layers": ".toml", "gguf": ".gguf"}
"""By format, the suffix of a repaired model. For the formats in `_ADVISED`, `fix` only writes advice."""
_ADVISED = ("safetensors", "pytorch")
_REBUILT = ("onnx", "openvino")
"""The formats in which `fix` can gain speed, by quantizing the reference anew."""
_ON_THE_DEVICE = ("--device", "--dumps")
_NOT_FOR_EXTRACT = ("--reference", "--labels", "--target", "--imatrix", "--output-kind")


class NextStep(NamedTuple):
    purpose: str
    """Such as "To repair it"."""
    command: str
    """One line for a POSIX shell. A word in capitals stands for a file that only the user knows."""

    def __str__(self) -> str:
        return f"{self.purpose}: {self.command}"


def next_command(inspection: Inspection) -> NextStep | None:
    """What a reader of this result should run next. None if only a failure to measure can say what to do."""
    step = _most_useful_step(inspection)
    if step and (unsaved := [name for name in inspection.provenance.unsaved if name in step.command]):
        return step._replace(purpose=f"{step.purpose}, once torch.export.save has written {' and '.join(unsaved)}")
    return step


def _most_useful_step(inspection: Inspection) -> NextStep | None:
    faults = [each for each in inspection.findings if each.severity != "note" and not each.known]
    if beyond_fix := _beyond_fix(inspection, faults):
        purpose = f"Follow the help of {beyond_fix.rule}, and then check the new file"
        return NextStep(purpose, _command("check", inspection, []))
    if inspection.coverage.failure:  # a rebuild starts from the reference, so the model need not run
        is_broken = any(each.severity == "error" for each in faults)
        can_rebuild = inspection.format in _REBUILT and inspection.provenance.reference is not None
        return _repairing(inspection) if is_broken and can_rebuild else None
    mismatches = [each for each in faults if each.rule == DEVICE_MISMATCH and each.tensors]
    on_device = next((each for each in mismatches if not _is_a_fusion(inspection, each)), None)
    if on_device:
        words = [on_device.tensors[0], "-o", "layer"]
        return NextStep("To cut out the layer", _command("extract", inspection, words, _NOT_FOR_EXTRACT))
    causes = [each for each in faults if each.rule not in (MISMATCH, *THRESHOLDS)]
    errors = [each for each in causes if each.severity == "error"]
    can_run = inspection.format in (*_SUFFIXES, *_ADVISED)
    if (causes and not can_run) or (errors and inspection.is_checkpoint):
        return _explaining(causes[0])
    if not can_run:
        return None
    if not inspection.outputs and not errors:
        if uncompared := next((each for each in faults if each.rule == NOT_COMPARED), None):
            return _explaining(uncompared)
        return NextStep("To measure its accuracy", _command("report", inspection, _missing(inspection)))
    is_inaccurate = judge.worst_grade(inspection.outputs) != "close" or len(faults) > len(causes)
    if is_inaccurate and not causes and inspection.ranking is None:
        return NextStep("To see which layers lose most", _command("report", inspection, ["--rank"]))
    if causes and inspection.is_checkpoint and not is_inaccurate:  # other types are all that `fix` could offer
        return _explaining(causes[0])
    if not is_inaccurate and _could_only_be_faster(inspection, causes):
        if inspection.format not in _REBUILT or judge.is_within(inspection.outputs, judge.FAULTLESS):
            return _explaining(causes[0])
        return NextStep("To make it faster", f"{_repairing(inspection).command} --rebuild")
    if faults or is_inaccurate:
        return _repairing(inspection)
    if slowdown(inspection) and inspection.format in _REBUILT:
        return _repairing(inspection)._replace(purpose="To make it faster")
    return NextStep("To keep it so in CI", _command("check", inspection, ["--write-baseline", "baseline.json"]))


def _could_only_be_faster(inspection: Inspection, causes: list[Finding]) -> bool:
    """Whether the faults are all of speed, in a model that is as fast as float, which a plain `fix` may leave."""
    speed = inspection.speed
    if not (causes and speed and speed.latency_ms and speed.reference_latency_ms):
        return False
    is_fast = speed.latency_ms <= (1 + LATENCY_NOISE) * speed.reference_latency_ms
    return is_fast and {each.rule for each in causes} <= OF_SPEED


def _beyond_fix(inspection: Inspection, faults: list[Finding]) -> Finding | None:
    """The first fault that only a new export mends, if it is an error or all that is wrong with a measured model."""
    stuck = [each for each in faults if each.needs_new_export]
    is_all_that_is_left = bool(inspection.outputs) and stuck == faults
    return next((each for each in stuck if each.severity == "error" or is_all_that_is_left), None)


def _is_a_fusion(inspection: Inspection, mismatch: Finding) -> bool:
    """Whether the device only skips a quantizer there, which a wider range mends and the layer alone may not show."""
    causes = (row.found.cause for row in device_rows(inspection) if row.name == mismatch.tensors[0])
    return any(cause is not None and cause.kind == "skipped-quantizer" for cause in causes)


def _explaining(finding: Finding) -> NextStep:
    return NextStep("To read about the cause", f"qinspect rule {finding.rule}")


def _repairing(inspection: Inspection) -> NextStep:
    if inspection.format in _ADVISED:
        purpose = "To get better settings for its quantizer"
        output = ["--advice", "advice.json"]
    else:
        purpose = "To repair it"
        edited = dict(inspection.provenance.arguments).get("--encodings", inspection.model)
        output = ["-o", f"fixed{PurePath(edited).suffix or _SUFFIXES[inspection.format]}"]
    is_quick_look = any(map(judge.has_too_few_rows, inspection.outputs)) and not inspection.is_checkpoint
    without = (*_ON_THE_DEVICE, "--max-samples") if is_quick_look else _ON_THE_DEVICE
    return NextStep(purpose, _command("fix", inspection, [*_missing(inspection), *output], without))


def _missing(inspection: Inspection) -> list[str]:
    """The options that measuring accuracy still needs, each with a word in place of the file."""
    source = inspection.provenance
    words = [] if source.reference or inspection.outputs else ["--reference", "FLOAT_MODEL"]
    if not source.inputs or inspection.coverage.synthetic:
        words += ["--inputs", "TEXT_FILE" if inspection.is_checkpoint else "SAMPLES"]
    return words


def _command(verb: str, inspection: Inspection, more: list[str], without: tuple[str, ...] = ()) -> str:
    """The command on the same model, with the options that opened it."""
    model = f"./{inspection.model}" if inspection.model.startswith("-") else inspection.model
    if verb != "fix" and "--rank" not in more:
        without = (*without, "--score")
    given = [word for pair in inspection.provenance.arguments if pair[0] not in (*without, *more) for word in pair]
    return shlex.join(["qinspect", verb, model, *given, *more])
