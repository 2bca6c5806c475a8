"""The child's assignment in `fix`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.messages import OnStudy
from qinspect.model.repair import RepairLimits
from qinspect.model.request import Thresholds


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
