"""What `fix` did, and what it left."""

from typing import Literal

from msgspec import Struct

from qinspect.model.findings import Finding
from qinspect.model.measurements import OutputResult

Action = Literal["mend", "recalibrate", "per-channel", "rebuild", "balance", "widen", "float"]
"""From the cheapest at run time to the costliest."""


LATENCY_NOISE = 0.05
"""A latency misses its limit only by more than this share. The least of a few runs varies less, even under load."""
LEAST_JUDGED_MS = 0.25
"""A smaller difference in latency is within the overhead and the noise of a call, and misses no limit."""


class RepairLimits(Struct, frozen=True, kw_only=True):
    """What a repair may cost, and whether it may quantize the reference anew."""

    max_latency: float | None = None
    """Over the float model's. None stands for 1."""
    max_size: int | None = None
    """In bytes, with side files."""
    time_limit_s: float | None = None
    rebuild: bool | None = None
    """None leaves it to `fix`, and True tries it even on a healthy model."""


class Cost(Struct, frozen=True):
    size_bytes: int
    latency_ms: float | None = None
    """The least CPU time for one batch on one thread."""
    reference_latency_ms: float | None = None
    """The float model's, in turns with this one."""

    @property
    def latency_ratio(self) -> float | None:
        return self.latency_ms / self.reference_latency_ms if self.latency_ms and self.reference_latency_ms else None


class Change(Struct, frozen=True):
    action: Action
    tensors: tuple[str, ...]
    what: str
    why: str


class RemainingFinding(Struct, frozen=True):
    """A finding that the repaired model still has."""

    finding: Finding
    why: str


class Score(Struct, frozen=True):
    loss: float
    """By the request's score. 0 is the float model."""
    outputs: tuple[OutputResult, ...]
    groups: tuple[tuple[OutputResult, ...], ...] = ()
    """The same on each of a few groups of the samples, whose spread shows how far the figures can be relied on."""


class Candidate(Struct, frozen=True, kw_only=True):
    """The original, or a repair of it, as it scored on the held-out samples."""

    name: str
    """Such as "original", "mended", "searched" or "rebuilt, 3 in float", which counts layers."""
    changes: tuple[Change, ...] = ()
    score: Score | None = None
    """None if the runtime refuses the model."""
    cost: Cost
    doubt: str | None = None
    """Why it is not shown to be no worse than the original. None if it is."""
    excess: str | None = None
    """The limit on latency or size that it misses."""
    errors: tuple[str, ...] = ()
    """The rules that its file fails."""
    interface_changes: tuple[str, ...] = ()
    is_chosen: bool = False
    """It is the one that `fix` settles on."""


class Repair(Struct, frozen=True, kw_only=True):
    model: str = ""
    output: str | None = None
    """The file that was written. If None, the last of `notes` says why."""
    changes: tuple[Change, ...] = ()
    left: tuple[RemainingFinding, ...] = ()
    before: Score | None = None
    after: Score | None = None
    """Like `before`, in the vendor's runtime, on the held-out samples."""
    reference_cost: Cost | None = None
    cost_before: Cost | None = None
    cost_after: Cost | None = None
    candidates: tuple[Candidate, ...] = ()
    """The original, and then each repair that was verified. Empty if nothing was scored."""
    search_samples: int = 0
    held_out_samples: int = 0
    runtime: str | None = None
    budget_used: int = 0
    """How many activation quantizers were widened or removed."""
    shortfall: str | None = None
    """How far the result stays from the goal, if it was not reached."""
    acceptable: bool = True
    """False if the user's own goal or a limit is missed, or the outputs are still far from the float model's.

    Where `fix` was free to rebuild the model and the user set no goal, they must be close.
    """
    interface_changes: tuple[str, ...] = ()
    """A sentence for each change that callers must follow: an integer input's or output's parameters, or the opset."""
    notes: tuple[str, ...] = ()
    advice: dict[str, object] = {}
    """The same changes, as settings for the vendor's own quantizer."""

    @property
    def passed(self) -> bool:
        return (
            self.output is not None and self.acceptable and all(left.finding.severity != "error" for left in self.left)
        )
