"""How a constant relates to its twin in the reference."""

from msgspec import Struct


class TwinFit(Struct, frozen=True, kw_only=True):
    name: str
    """The twin's name in the reference."""
