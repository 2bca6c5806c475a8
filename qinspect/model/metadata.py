"""What a model's files say about it, besides its tensors and layers."""

from typing import Literal

from msgspec import Struct


class Setting(Struct, frozen=True):
    """One setting that a model should share with its reference."""

    key: str
    """Its name in the file."""
    value: float | str | tuple[int, ...]
    """A tuple holds alternatives, such as the tokens that may end a text."""
    is_decisive: bool = False
    """Whether a wrong value spoils the outputs. Publishers change the other settings on purpose."""


class Conflict(Struct, frozen=True):
    """A place where a checkpoint's metadata contradicts its tensors, or itself."""

    kind: Literal["vocabulary", "missing", "blocks", "shape", "setting", "cache"]
    tensor: str
    """The tensor at fault, which may be absent. Empty if there is none."""
    message: str
    is_certain: bool = True
    """Whether the model is sure to be refused, or to compute something else."""


class Metadata(Struct, frozen=True):
    values: dict[str, str] = {}
    """The settings that affect what the model computes, by name. A long list is given as its length and a hash."""
    settings: dict[str, Setting] = {}
    """What can be compared with a reference. A setting that means the same in two formats has the same name here."""
    conflicts: tuple[Conflict, ...] = ()
    fuses_projections: bool = False
    """Whether the servers that load this checkpoint join q, k and v into one matrix, and gate and up into another."""
    mix: str | None = None
    """The mix of types that a GGUF file says it was quantized to, such as Q4_K_M."""
    is_remixed: bool = False
    """Whether the file says that qinspect chose each tensor's type, so that no stock mix describes it."""
