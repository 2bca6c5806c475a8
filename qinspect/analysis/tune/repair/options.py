"""What the user asks of a repair."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from qinspect.analysis.tune.repair.plan import Plan
from qinspect.model.repair import RepairLimits
from qinspect.model.request import ScoreName, Thresholds


class OutOfTime(Exception):
    """The search has reached the user's time limit."""


@dataclass(frozen=True, kw_only=True)
class RepairOptions:
    target: str
    score: ScoreName | Callable[..., float]
    thresholds: Thresholds
    trust_inputs: bool
    """The inputs are like the real ones, so a model input's range may be moved to fit them."""
    budget: int | None
    scratch: Path
    """A folder for the candidate models."""
    progress: Callable[[str, int, int | None], object]
    """Takes the stage, how much of it is done, and its total."""
    on_plans: Callable[[str, Iterable[Plan]], object] = lambda method, plans: None
    """Takes a method's name and all the plans that it can give. They may be made only as they are asked for."""
    limits: RepairLimits = field(default_factory=RepairLimits)
    started: float = field(default_factory=time.monotonic)

    def is_out_of_time(self) -> bool:
        return self.limits.time_limit_s is not None and time.monotonic() - self.started >= self.limits.time_limit_s

    def searching(self, stage: str, done: int, total: int | None) -> None:
        """Report the progress of a step that the time limit may end. Raises OutOfTime."""
        if self.is_out_of_time():
            raise OutOfTime
        self.progress(stage, done, total)
