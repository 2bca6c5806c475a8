"""What a rule reports."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Finding(Struct, frozen=True):
    """One cause, with every tensor that it hits."""

    rule: str
    severity: Severity
    tensors: tuple[str, ...]
    """Worst first."""
    channels: tuple[int, ...]
    """The first tensor's affected channels; empty if the whole tensor is meant."""
    message: str
    """The values and the cause."""
    help: str
    """The remedy."""
    known: bool = False
    """It is in the baseline, so it does not fail the check."""
    channel_counts: dict[str, int] = {}
    """How many channels are affected in each tensor, unless the whole tensor is meant."""
    needs_new_export: bool = False
    """The fault lies in the operators or the format, which `fix` does not change."""

    def fails(self, strict: bool) -> bool:
        return not self.known and (self.severity == "error" or (strict and self.severity == "warning"))
