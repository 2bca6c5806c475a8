"""Both sides of `fix` for a checkpoint, whose repair is a new mix of types."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from qinspect.analysis.jobs.asking import open_in_child
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.messages import OnStudy, Progress, Repaired
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.engines.language import require_torch
from qinspect.engines.llama_quantize import ABSENT, find_program
from qinspect.errors import FileError
from qinspect.model.repair import RepairLimits
from qinspect.model.request import Request, Thresholds
from qinspect.wording import listed

if TYPE_CHECKING:
    from qinspect.inputs.text import Text


@dataclass(frozen=True, kw_only=True)
class MixSpec(OnStudy):
    text: Text
    size_bytes: int
    thresholds: Thresholds
    program: Path | None
    output: Path | None
    scratch: Path

    def run(self, link: Link) -> None:
        link.tell(Progress("loading the runtime"))
        study = open_in_child(link, self)
        require_torch(study.graph.path)
        from qinspect.analysis.tune.mixing.compressor_mix import mix_for_compressor
        from qinspect.analysis.tune.mixing.gguf_mix import mix_gguf
        from qinspect.analysis.tune.mixing.planning import MixOptions

        options = MixOptions(
            size_bytes=self.size_bytes,
            thresholds=self.thresholds,
            program=self.program,
            output=self.output,
            scratch=self.scratch,
            progress=lambda stage, done, total: link.tell(Progress(stage, done, total)),
        )
        plan = mix_gguf if study.graph.format == "gguf" else mix_for_compressor
        link.tell(Repaired(plan(study, self.text, options)))


def check_mixing(
    study: RequestedStudy,
    request: Request,
    budget: int | None,
    limits: RepairLimits,
    output: Path | None,
    advice: Path | None,
) -> None:
    """Raise FileError for what the job lacks, and for an option that it would have to ignore."""
    unused = {
        "--budget": budget is not None,
        "--max-latency": limits.max_latency is not None,
        "--time-limit": limits.time_limit_s is not None,
        "--no-rebuild": limits.rebuild is False,
    }
    if given := [option for option, is_given in unused.items() if is_given]:
        cause = "a checkpoint is repaired by choosing types for the least KL"
        raise FileError(request.model, f"{cause}; leave out {listed(given, None)}")
    if request.reference is None or study.text is None:
        raise FileError(
            request.model, "repairing a checkpoint needs the float model as --reference, and text as --inputs"
        )
    if output is not None and study.graph.format != "gguf":
        raise FileError(
            request.model, "fix does not write safetensors; for llm-compressor, give --advice in place of -o"
        )
    if output is not None and advice is None and find_program() is None:
        raise FileError(request.model, f"{ABSENT}. Or give --advice FILE, to get only the plan")


def mix_spec(
    study: RequestedStudy, request: Request, limits: RepairLimits, scratch: Path, output: Path | None
) -> MixSpec:
    assert study.text is not None
    return MixSpec(
        study=study.spec,
        has_inputs=False,
        score="kl",
        text=study.text,
        size_bytes=limits.max_size or study.graph.file_bytes,
        thresholds=request.thresholds,
        program=find_program(),
        output=output,
        scratch=scratch.absolute(),
    )
