"""What the user asks of a repair."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from qinspect.model.request import ScoreName, Thresholds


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
