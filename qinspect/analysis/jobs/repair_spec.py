"""The child's assignment in `fix`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from qinspect.analysis.jobs.asking import score_name
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.messages import OnStudy
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.errors import FileError
from qinspect.model.repair import RepairLimits
from qinspect.model.request import Request, Thresholds, is_random, sample_name


@dataclass(frozen=True, kw_only=True)
class RepairSpec(OnStudy):
    target: str | None
    thresholds: Thresholds
    """The limits on the outputs."""
    trust_inputs: bool
    budget: int | None
    limits: RepairLimits
    scratch: Path
    output: Path
    """The repaired model or, with `explores`, the folder for the candidates."""
    explores: bool = False

    def run(self, link: Link) -> None:
        from qinspect.analysis.jobs.repairing import repair

        repair(link, self)


def runs_on_sample_inputs(request: Request) -> bool:
    """Whether the inputs are a sample's own, which are trusted."""
    return sample_name(request.model) is not None and request.inputs is None


def repair_spec(
    study: RequestedStudy,
    request: Request,
    budget: int | None,
    limits: RepairLimits,
    scratch: Path,
    output: Path,
    *,
    trust_inputs: bool,
) -> RepairSpec:
    """The assignment for a resolved request. Raises FileError if its inputs are synthetic."""
    if is_random(request.inputs):
        cause = "a repair can be neither calibrated nor verified on synthetic inputs"
        raise FileError(request.model, f"{cause}; give real ones, or leave out --inputs to mend only the parameters")
    return RepairSpec(
        study=study.spec,
        has_inputs=study.inputs is not None,
        score=score_name(request),
        target=request.target,
        thresholds=replace(request.thresholds, min_sqnr=None, max_clipped=None),
        trust_inputs=trust_inputs,
        budget=budget,
        limits=limits,
        scratch=scratch,
        output=output,
    )
